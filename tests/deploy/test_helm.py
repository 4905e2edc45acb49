"""The Helm chart, rendered by Helm, and checked against Kubernetes' schema and the server's."""

import subprocess

import kubernetes_validate
import pytest
import yaml

from conceptserve_server import Settings
from conceptserve_server._process._settings import ENV_PREFIX
from tests.support.tools import ROOT, require_tool

CHART = ROOT / "deploy/helm/conceptserve"
EVERYTHING = {
    "image": {"repository": "registry.example.org/conceptserve", "pullSecrets": ["pull"]},
    "casesSecret": "cases",
    "http": {"enabled": True, "port": 8443},
    "autoscaling": {"enabled": True},
    "audit": {"storageClass": "fast"},
    "gpu": True,
    "settings": {
        "shadow_share": 0.1,
        "drain_seconds": 60.5,
        "max_request_bytes": 100_000_000,
        "log_requests": True,
        "http_origins": "https://a.example.org,https://b.example.org",
    },
}
LEAST = {"tlsSecret": "", "audit": {"enabled": False}, "replicas": 1}


def helm(values):
    command = [require_tool("helm"), "template", "cells", CHART, "--values", "-"]
    return subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True)


def rendered(values):
    """The resources by kind and name, the pod, and the settings that its server would read."""
    done = helm(values)
    assert done.returncode == 0, done.stderr
    resources = {(r["kind"], r["metadata"]["name"]): r for r in yaml.safe_load_all(done.stdout)}
    pod = resources["StatefulSet", "cells"]["spec"]["template"]
    secrets = {"audit-key": "k" * 16, "url": "postgresql://cases@database/cases"}
    given = {
        each["name"].removeprefix(ENV_PREFIX).lower(): each.get("value")
        or secrets[each["valueFrom"]["secretKeyRef"]["key"]]
        for each in pod["spec"]["containers"][0]["env"]
    }
    return resources, pod, Settings(**given)


@pytest.mark.parametrize("values", [{}, EVERYTHING, LEAST])
def test_the_resources_fit_the_schema_and_each_other(values):
    resources, pod, settings = rendered(values)
    for resource in resources.values():
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    (container,) = pod["spec"]["containers"]
    assert settings.authenticates
    assert pod["spec"]["terminationGracePeriodSeconds"] > settings.drain_seconds + 5

    listening = {settings.port, settings.metrics_port, settings.http_port} - {None}
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    services = [each["spec"] for (kind, _), each in resources.items() if kind == "Service"]
    assert {ports[port["targetPort"]] for each in services for port in each["ports"]} == listening
    assert all(each["selector"] == pod["metadata"]["labels"] for each in services)

    claims = resources["StatefulSet", "cells"]["spec"].get("volumeClaimTemplates", [])
    volumes = [each["name"] for each in (*pod["spec"]["volumes"], *(c["metadata"] for c in claims))]
    mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    assert sorted(mounts.values()) == sorted(volumes)
    files = settings.tls_cert, settings.api_keys_file, settings.state_keys_file, settings.audit_log
    assert {str(file.parent) for file in files if file} <= mounts.keys()


def test_the_values_reach_the_server():
    resources, pod, settings = rendered(EVERYTHING)
    assert settings.model_dump(include=EVERYTHING["settings"].keys()) == EVERYTHING["settings"]
    assert (settings.device, settings.http_port, bool(settings.cases)) == ("cuda", 8443, True)
    (container,) = pod["spec"]["containers"]
    assert container["image"] == "registry.example.org/conceptserve:cuda"
    assert container["resources"]["limits"] == {"cpu": "2", "memory": "4Gi", "nvidia.com/gpu": 1}
    assert ("HorizontalPodAutoscaler", "cells") in resources
    assert "replicas" not in resources["StatefulSet", "cells"]["spec"]


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"replica": 3}, "replica"),
        ({"http": {"port": 80}}, "port"),
        ({"settings": {"cases": "postgresql://user:secret@host/cases"}}, "casesSecret"),
        ({"settings": {"port": 1}}, "would not match"),
        ({"autoscaling": {"enabled": True, "minReplicas": 11}}, "is above"),
    ],
)
def test_a_wrong_value_is_named(values, said):
    done = helm(values)
    assert done.returncode
    assert said in done.stderr
