"""The files in deploy/, checked by the programs that read them. The scenarios run nginx.conf."""

import json
import re
import subprocess
import sys
from urllib.parse import urlencode

import kubernetes_validate
import pytest
import yaml

from conceptserve import Client
from conceptserve_cli._demo._bundle import DEMO_BUNDLE
from conceptserve_server import Settings
from conceptserve_server._process._settings import ENV_PREFIX
from tests.support.digits import NOISY
from tests.support.environments import run
from tests.support.servers import (
    background,
    fetch,
    free_port,
    is_listening,
    server_process,
    wait_until,
)
from tests.support.tools import ROOT, require_tool

DEPLOY = ROOT / "deploy"


@pytest.mark.parametrize("overlay", ["base", "gpu"])
def test_the_manifests_fit_the_schema_and_the_server(overlay):
    built = run(require_tool("kustomize"), "build", DEPLOY / "kubernetes" / overlay)
    resources = {each["kind"]: each for each in yaml.safe_load_all(built)}
    assert len(resources) == 4
    for resource in resources.values():
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)

    pod = resources["StatefulSet"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    settings = Settings(
        **{e["name"].removeprefix(ENV_PREFIX).lower(): e.get("value") for e in container["env"]}
    )
    assert settings.authenticates
    assert pod["terminationGracePeriodSeconds"] > settings.drain_seconds + 5
    assert ("nvidia.com/gpu" in container["resources"]["limits"]) == (settings.device == "cuda")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="--workers needs Linux")
def test_prometheus_draws_every_panel_and_raises_the_alerts(tmp_path):
    program, port = require_tool("prometheus"), free_port()
    (tmp_path / "models/digits/2").mkdir(parents=True)
    (tmp_path / "models/digits/2/manifest.json").write_text("half")
    (tmp_path / "models/digits/1").symlink_to(DEMO_BUNDLE)

    def api(path, **parameters):
        return json.loads(fetch(f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(parameters)}"))

    with server_process(tmp_path / "models", workers=2) as server, Client(server.address) as client:
        config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "300ms", "evaluation_interval": "300ms"}
        config["rule_files"] = [str(DEPLOY / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [server.metrics_url.split("/")[2]]}]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        command = [program, f"--web.listen-address=127.0.0.1:{port}"]
        with background(*command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:

            def is_up():
                assert prometheus.poll() is None, "Prometheus refused its configuration."
                try:
                    return is_listening(port) and api("query", query="up == 1")["data"]["result"]
                except OSError:  # It answers 503 while it starts.
                    return False

            def alerts_under_shifted_inputs():
                client.intervene(client.predict_batch(NOISY[:10])[0], {"first": "9"})
                raised = {each["labels"]["alertname"] for each in api("alerts")["data"]["alerts"]}
                rates = api("query", query="conceptserve:correction_rate:6h > 0")["data"]["result"]
                return rates and raised == {
                    "ConceptserveInputsShifted",
                    "ConceptserveVersionBroken",
                }

            wait_until(is_up)
            wait_until(alerts_under_shifted_inputs)
            assert {rule["health"] for rule in api("rules")["data"]["groups"][0]["rules"]} == {"ok"}
            for query in _queries():
                assert api("query", query=query)["data"]["result"], query
            used = set(re.findall(r"conceptserve_\w+", (DEPLOY / "alerts.yml").read_text()))
            assert used <= {sample.name for sample in server.samples()}


def _queries():
    """Each panel's query, and the autoscaler's, with their variables filled in."""
    for panel in json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]:
        yield panel["targets"][0]["expr"].replace("$model", ".*").replace("$__rate_interval", "1m")
    adapter = yaml.safe_load((DEPLOY / "kubernetes/prometheus-adapter-values.yaml").read_text())
    query = adapter["rules"]["custom"][0]["metricsQuery"]
    yield query.replace("<<.GroupBy>>", "instance").replace("<<.LabelMatchers>>", 'job!=""')
