"""Roles, and the keys and certificates of the HTTP port."""

import ssl

import pytest
import trustme

from conceptserve import Client, ConceptServeError
from conceptserve.v1 import concept_service_pb2 as pb
from tests.support.bundles import picture
from tests.support.certificates import issue
from tests.support.servers import http_rpc, server_process

EVERY_RPC = set(pb.DESCRIPTOR.services_by_name["ConceptService"].methods_by_name)
CALLER = {"Predict", "Intervene", "Counterfactual", "BatchPredict", "Review", "Preview"}
CALLER |= {"GetModel", "ListModels", "GetCaller"}
REVIEWER = CALLER | {"ConfirmCase", "GetCase", "ListCases", "Remember", "ListMemoryEntries"}
ADMINISTRATOR = REVIEWER | {"EraseCase", "DeleteMemoryEntry"}
RIGHTS = {"caller": CALLER, "reviewer": REVIEWER, "administrator": ADMINISTRATOR}
RIGHTS[""] = EVERY_RPC - {"ListCases", "EraseCase"}


def key_of(role):
    return f"the-key-of-the-role-{role}"


@pytest.fixture(scope="module")
def keyed(image_bundle, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text("".join(f"dr-{role} {key_of(role)} {role}\n" for role in RIGHTS))
    with server_process(image_bundle, "--api-keys-file", keys, http_port=0) as server:
        yield server


@pytest.mark.parametrize("role", RIGHTS)
def test_a_key_may_call_what_it_is_told_that_it_may(keyed, role):
    told = http_rpc(keyed, "GetCaller", key=key_of(role)).json
    assert (told["name"], told["role"], set(told["rpcs"])) == (f"dr-{role}", role, RIGHTS[role])

    denied = {rpc for rpc in EVERY_RPC if http_rpc(keyed, rpc, key=key_of(role)).status == 403}
    assert denied == EVERY_RPC - RIGHTS[role]


def test_grpc_holds_a_key_to_its_role(keyed):
    with Client(keyed.address, api_key=key_of("caller")) as client:
        first = client.predict(picture())
        with pytest.raises(ConceptServeError, match="needs the role reviewer") as raised:
            client.remember(first, {"granularity": True})
    assert (raised.value.code.name, raised.value.reason) == ("PERMISSION_DENIED", "ROLE_TOO_LOW")


def test_http_needs_a_key_and_takes_any_name_for_the_server(keyed):
    missing, wrong = http_rpc(keyed, "GetModel"), http_rpc(keyed, "GetModel", key="é" * 20)
    assert (missing.status, missing.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert (missing.reason, wrong.reason) == ("API_KEY_MISSING", "API_KEY_INVALID")
    named = {"Host": "models.example.org"}
    assert http_rpc(keyed, "GetModel", key=key_of("caller"), headers=named).status == 200


def test_a_misspelt_role_stops_the_start(run_command, image_bundle, tmp_path):
    (tmp_path / "keys").write_text(f"ward {key_of('x')} reviewr")
    flags = "--port", 0, "--metrics-port", 0, "--api-keys-file", tmp_path / "keys"
    assert "line 1 has a third word that is not a role" in run_command("serve", *flags).err


def test_https_names_the_caller_limits_its_rate_and_takes_new_certificates(image_bundle, tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    ward, stranger = (issue(trustme.CA(), tmp_path, name) for name in ("ward.test", "other.test"))
    old, new = (issue(trustme.CA(), tmp_path / name, "localhost") for name in ("old", "new"))
    files = {
        "tls_cert": old["tls_cert"],
        "tls_key": old["tls_key"],
        "tls_client_ca": ward["tls_ca"],
    }
    settings = {"http_port": 0, "poll_seconds": 0.05, "rate_limit": 0.001}
    with server_process(image_bundle, **files, **settings) as server:

        def ask(trusting, caller):
            context = ssl.create_default_context(cafile=trusting["tls_ca"])
            if caller:
                context.load_cert_chain(caller["tls_cert"], caller["tls_key"])
            return http_rpc(server, "GetCaller", tls=context)

        assert ask(old, ward).json["name"] == "ward.test"
        for kind in ("tls_cert", "tls_key"):
            old[kind].write_bytes(new[kind].read_bytes())
        server.wait_for_log("Reloaded")
        limited = ask(new, ward)
        assert (limited.status, limited.reason) == (429, "RATE_LIMITED")
        assert int(limited.headers["Retry-After"]) > 1000
        for trusting, caller in ((old, ward), (new, None), (new, stranger)):
            with pytest.raises((ssl.SSLError, ConnectionError)):
                ask(trusting, caller)
