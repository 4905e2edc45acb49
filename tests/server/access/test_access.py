import asyncio
import json

import pytest
import trustme

from conceptserve import AsyncClient, Client, ConceptServeError
from conceptserve_runtime import ConceptError
from conceptserve_runtime._decision._engine import Engine
from conceptserve_server import Settings
from conceptserve_server._process._ports import Endpoint
from conceptserve_server._process._settings import read_settings
from conceptserve_server._serve import _check_exposure
from tests.support.bundles import picture
from tests.support.certificates import issue
from tests.support.servers import server_in_loop, server_process, wait_until

OLD, NEW = "the-old-key-of-the-ward", "the-new-key-of-the-ward"


def reason(call, *arguments):
    try:
        call(*arguments)
    except ConceptServeError as error:
        return error.reason
    return "OK"


def replace(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def test_keys_change_while_the_server_runs(image_bundle, tmp_path, run_command):
    api, states = tmp_path / "api", tmp_path / "states"
    api.write_text(f"# Callers\nward {OLD}\n")
    states.write_text(OLD)
    files = {"api_keys_file": api, "state_keys_file": states, "poll_seconds": 0.05}
    with (
        server_process(image_bundle, **files) as server,
        Client(server.address, api_key=OLD) as old,
        Client(server.address, api_key=NEW) as new,
        old.stream() as stream,
    ):
        first = stream.predict(picture()).result()
        replace(api, "ward short")
        wait_until(lambda: server.metric("conceptserve_unusable_files"))
        assert (reason(old.get_model), reason(new.get_model)) == ("OK", "API_KEY_INVALID")

        replace(api, f"ward {NEW}")
        replace(states, f"{NEW}\n{OLD}")
        server.wait_for_log(r"Reloaded \S+api\.")
        server.wait_for_log(r"Reloaded \S+states\.")
        assert reason(stream.intervene(first, {}).result) == "API_KEY_INVALID"
        assert reason(new.intervene, first, {}) == "OK"
        second = new.predict(picture())

        replace(states, NEW)
        wait_until(lambda: reason(new.intervene, first, {}) == "STATE_SIGNATURE_INVALID")
        assert reason(new.intervene, second, {}) == "OK"
        assert not any(secret in server.log for secret in (OLD, NEW, "short"))

        (tmp_path / "cell.png").write_bytes(picture())
        command = ("predict", tmp_path / "cell.png", "--address", server.address)
        assert "needs an API key" in run_command(*command).err
        assert run_command(*command, "--api-key-file", states).code == 0


def test_certificates_change_and_name_the_caller(image_bundle, tmp_path, run_command):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    clients = trustme.CA()
    ward = issue(clients, tmp_path, "ward.test")
    old, new = (issue(trustme.CA(), tmp_path / name, "127.0.0.1") for name in ("old", "new"))
    flags = ["--tls-cert", old["tls_cert"], "--tls-key", old["tls_key"], "--tls-client-ca"]
    flags += [ward["tls_ca"], "--audit-log", tmp_path / "log", "--memory", tmp_path / "memory"]
    with server_process(image_bundle, *flags, poll_seconds=0.05) as server:

        def connect(trusting):
            return Client(server.address, retries=0, **ward | {"tls_ca": trusting["tls_ca"]})

        with connect(old) as before:
            before.predict(picture())
            old["tls_cert"].write_bytes(new["tls_cert"].read_bytes())
            server.wait_for_log("matching, unencrypted key")
            assert reason(connect(old).get_model) == "OK"

            old["tls_key"].write_bytes(new["tls_key"].read_bytes())
            server.wait_for_log("Reloaded")
            assert reason(connect(new).get_model) == reason(before.get_model) == "OK"
            assert reason(connect(old).get_model) == "SERVER_UNREACHABLE"
        own = ["--tls-cert", ward["tls_cert"], "--tls-key", ward["tls_key"]]
        listing = ["memory", "list", "--address", server.address, "--tls-ca", new["tls_ca"], *own]
        assert run_command(*listing).code == 0
    assert json.loads((tmp_path / "log").read_text().splitlines()[1])["caller"] == "ward.test"


def test_each_caller_has_its_own_rate_and_a_batch_counts_by_item(image_bundle, tmp_path):
    (tmp_path / "keys").write_text(f"ward {OLD}\nlab {NEW}")
    settings = {"api_keys_file": tmp_path / "keys", "rate_limit": 0.001}

    async def scenario():
        async with (
            server_in_loop(Engine(image_bundle), **settings) as (anyone, _),
            AsyncClient(anyone._address, api_key=OLD) as ward,
            AsyncClient(anyone._address, api_key=NEW) as lab,
        ):
            await ward.predict_batch([picture()] * 3)
            await lab.get_model()
            async with anyone.stream() as stream:
                with pytest.raises(ConceptServeError, match="needs an API key"):
                    await stream.predict(picture(side=1000))
            await ward.get_model()

    with pytest.raises(ConceptServeError, match="'ward' is over its limit") as raised:
        asyncio.run(scenario())
    assert 3000 < raised.value.retry_delay < 4000


def test_beyond_loopback_takes_authentication_or_the_flag(tmp_path):
    everywhere = Endpoint("0.0.0.0", 0)  # Judged only: nothing binds it.
    with pytest.raises(ConceptError, match="--allow-unauthenticated"):
        _check_exposure(everywhere, Settings(tls_cert=tmp_path, tls_key=tmp_path))
    _check_exposure(everywhere, Settings(allow_unauthenticated=True))
    _check_exposure(everywhere, Settings(api_keys_file=tmp_path))


def test_flags_override_the_environment_which_overrides_the_file(tmp_path, monkeypatch):
    (tmp_path / "c.toml").write_text(
        'port = 1\nmetrics_port = 1\nmax_versions = 1\nworkers = "auto"'
    )
    monkeypatch.setenv("CONCEPTSERVE_SERVE_PORT", "2")
    monkeypatch.setenv("CONCEPTSERVE_SERVE_METRICS_PORT", "2")
    monkeypatch.setattr(
        "conceptserve_server._process._settings.automatic_workers", lambda device: 7
    )
    settings = read_settings(tmp_path / "c.toml", port=3)
    assert (settings.port, settings.metrics_port, settings.max_versions) == (3, 2, 1)
    assert settings.workers == 7


@pytest.mark.parametrize(
    ("config", "flags", "words"),
    [
        ("rate_limits = 5", [], "Did you mean 'rate_limit'?"),
        ("", ["--set", "audit-logs=x"], "Did you mean 'audit_log'?"),
        ('http_origins = "lab.example.org"', [], "https://NAME"),
        ("case_retention_days = 9", [], "needs `cases`"),
        ("port = ", [], "not valid TOML"),
        ('tls_cert = "cert.pem"', [], "go together"),
    ],
)
def test_a_wrong_setting_is_an_error(run_command, tmp_path, config, flags, words):
    (tmp_path / "c.toml").write_text(config)
    finished = run_command("serve", "--config", tmp_path / "c.toml", *flags)
    assert finished.code == 2
    assert words in finished.err
