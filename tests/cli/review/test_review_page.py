"""`conceptserve review`, in a real Chromium, in front of a real server."""

import base64
import http.client
import json
import os
import re
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

from conceptserve import Client
from conceptserve_cli._review._http import PageServer
from conceptserve_cli._review._relay import SERVICE, Relay
from conceptserve_runtime import Schema
from tests.support.browsers import KEYS, keys_file
from tests.support.bundles import make_bundle, picture
from tests.support.digits import CLEAN
from tests.support.releases import RELEASED, unpack_commit
from tests.support.servers import COMMAND, PATIENCE_S, background, server_process

pytestmark = pytest.mark.slow

GET_MODEL = f"/{SERVICE}/GetModel"


@contextmanager
def review(*arguments):
    """Runs the command, and yields its page's address."""
    command = [*COMMAND, "review", "--port", "0", *arguments]
    with background(*command, stderr=subprocess.PIPE, text=True) as process, process.stderr:
        yield re.fullmatch(r"Review page on (http://\S+/)\n", process.stderr.readline())[1]
    if "--bundle" in arguments:  # It takes SIGTERM as the cue to stop its server.
        assert process.returncode == 0


@contextmanager
def page_server(served, model=None):
    with Relay(served.address) as relay, PageServer("127.0.0.1", 0, relay) as page:
        relay.model = model
        yield page


def test_the_command_serves_a_bundle_and_shows_its_names_as_text(desk, tmp_path):
    markup = "<b id=marked>bold</b>"
    classes = [f"{markup}{number}" for number in range(12)]
    schema = Schema.from_names(classes, ["__proto__", f"{markup}::{markup}"])
    with review("--bundle", make_bundle(tmp_path / "odd", name=markup, schema=schema)) as url:
        desk.open(url).add({"a.png": picture()})
        desk.value("proto : yes").click()
        desk["other-label"].select_option(classes[11])
        desk["confirm"].click()

        expect(desk["standing"]).to_contain_text(f"You confirmed {classes[11]}")
        expect(desk["model"]).to_have_text(markup)
        expect(desk["decision"]).to_contain_text(markup)
        expect(desk["marked"]).to_have_count(0)
        assert desk.export()[0]["corrections"] == "__proto__=yes"


def test_it_confirms_with_the_commands_key(desk, image_bundle, tmp_path):
    (key := tmp_path / "key").write_text(KEYS["anna"])
    store = f"sqlite:///{tmp_path}/cases.db"
    with (
        server_process(image_bundle, "--cases", store, api_keys_file=keys_file(tmp_path)) as served,
        review("--address", served.address, "--api-key-file", key) as url,
        Client(served.address, api_key=KEYS["ben"]) as ben,
    ):
        desk.open(url).add({"p1": picture()})
        desk.wait_for()
        ben.confirm(ben.predict(picture(), case_id="p1"), label="basophil")
        desk.press("2", "c")
        desk.button("Replace it with my monocyte").click()

        expect(desk["progress-text"]).to_have_text("1 of 1 confirmed")
        confirmed = ben.list_cases()[0].confirmation
        assert (confirmed.label, confirmed.reviewer) == ("monocyte", "anna")


def test_only_the_chosen_model_is_offered(desk, folder_server):
    with page_server(folder_server, "patients") as page:
        desk.open(page.url).add({"t.csv": b"age,weight,ward\nold,1,north\n"})
        expect(desk["model"]).to_have_text("patients")
        expect(desk["models"]).to_be_hidden()
        age = desk["row"].get_by_label("age")
        expect(age).to_have_accessible_description(re.compile("must be a finite number"))


def test_a_wrong_model_is_told_in_the_terminal(run_command, server):
    finished = run_command("review", "--address", server.address, "--model", "cell", "--port", 0)
    assert finished.code == 1
    assert "Did you mean 'cells'?" in finished.err


def test_it_works_with_a_server_of_the_first_release(desk, tmp_path):
    try:
        source = unpack_commit(RELEASED, tmp_path)
    except LookupError as error:
        pytest.skip(str(error))
    packages = os.pathsep.join(
        str(source / each) for each in ("cli", "client", "runtime", "server")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", packages)
        with server_process() as served, page_server(served) as page:
            desk.open(page.url).add({"a.png": CLEAN[0]})
            desk.wait_for()
            expect(desk["caption"]).to_have_text("The whole picture")
            desk.value("first: 7").click()
            expect(desk["sentences"]).to_contain_text("first is 7: speaks")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Length": str(1 << 30)}, 413),
    ],
)
def test_only_the_pages_own_requests_are_answered(server, headers, status):
    with (
        page_server(server) as page,
        closing(http.client.HTTPConnection(*page.server_address)) as connection,
    ):
        connection.request("POST", GET_MODEL, "{}", {"Content-Type": "application/json"} | headers)
        assert connection.getresponse().status == status


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", "/?from=bookmark", {}, 200),
        ("GET", GET_MODEL, {}, 404),
        ("GET", "/desk/start.js/", {}, 404),
        ("POST", "/", {}, 404),
        ("POST", f"/{SERVICE}/EraseCase", {}, 404),
        ("PUT", "/", {}, 501),
        ("POST", GET_MODEL, {"Content-Length": "0"}, 400),
        ("POST", GET_MODEL, {"Content-Length": "2", "Transfer-Encoding": "chunked"}, 413),
    ],
)
def test_every_reply_has_its_status_and_the_policy(server, method, path, headers, status):
    with (
        page_server(server) as page,
        closing(http.client.HTTPConnection(*page.server_address)) as connection,
    ):
        connection.request(method, path, None, {"Content-Type": "application/json"} | headers)
        reply = connection.getresponse()
        assert reply.status == status
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")


@pytest.mark.parametrize("sent", [b"", b"GET / HT"])
def test_a_silent_peer_is_dropped(server, monkeypatch, sent):
    monkeypatch.setattr("conceptserve_cli._review._http._IDLE_SECONDS", 0.1)
    with (
        page_server(server) as page,
        socket.create_connection(page.server_address, PATIENCE_S) as peer,
    ):
        peer.sendall(sent)
        assert peer.recv(1) == b""


def test_the_first_releases_routes_still_answer(server, client):
    def post(page, name, **fields):
        with closing(http.client.HTTPConnection(*page.server_address)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", f"/api/{name}", json.dumps(fields), headers)
            reply = connection.getresponse()
            return reply.status, json.load(reply)

    image = base64.b64encode(picture()).decode()
    expected = client.predict(picture(), corrections={"granularity": True})
    with page_server(server) as page:
        assert post(page, "describe")[1]["name"] == "cells"
        assert base64.b64decode(post(page, "preview", image=image)[1]["png"]).startswith(b"\x89PNG")
        state = post(page, "predict", image=image)[1]["state"]
        _, answer = post(page, "intervene", state=state, corrections=[["granularity", True]])
        assert dict(answer["classes"]) == pytest.approx(expected.probabilities)
        status, refusal = post(page, "intervene", state=state, corrections=[["size", True]])
        assert (status, refusal["reason"]) == (422, "UNKNOWN_CONCEPT")
        assert post(page, "predict", picture=image)[0] == 400
