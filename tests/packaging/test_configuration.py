"""The files that other programs read, checked by those programs."""

import json
import re

from conceptserve_cli._demo._bundle import DEMO_BUNDLE
from conceptserve_server import Settings
from tests.support.environments import run
from tests.support.tools import ROOT, require_tool


def test_the_proto_passes_buf():
    buf = require_tool("buf")
    assert run(buf, "lint", ROOT / "proto") == ""
    assert run(buf, "format", "--diff", ROOT / "proto") == ""


def test_compose_is_valid_and_publishes_on_loopback_only(monkeypatch):
    monkeypatch.delenv("MODELS", raising=False)
    command = [require_tool("docker-compose"), "--profile", "*", "config", "--format", "json"]
    services = json.loads(run(*command, cwd=ROOT))["services"]

    assert services.keys() == {"server", "server-gpu", "server-cases", "postgres", "prometheus"}
    database, given = services.pop("postgres"), services["server-cases"]["environment"]
    user, name, password = (
        database["environment"][f"POSTGRES_{n}"] for n in ("USER", "DB", "PASSWORD")
    )
    assert given["CONCEPTSERVE_SERVE_CASES"] == f"postgresql://{user}@postgres/{name}"
    assert (given["PGPASSWORD"], "ports" in database) == (password, False)
    assert {p["host_ip"] for each in services.values() for p in each["ports"]} == {"127.0.0.1"}
    stages = re.findall(r"^FROM .* AS (\S+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    for name in ("server", "server-gpu", "server-cases"):
        assert services[name]["build"]["target"] in stages
        assert DEMO_BUNDLE.samefile(services[name]["volumes"][0]["source"])
    assert f"port: {Settings().metrics_port}" in (ROOT / "deploy/prometheus.yml").read_text()
