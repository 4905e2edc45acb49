"""The review page, in a real Chromium, in front of a real server."""

import http.client
import io
import re
import socket
import subprocess
from contextlib import closing

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from conceptserve import Client
from conceptserve_cli._review._api import ReviewApi
from conceptserve_cli._review._http import PageServer
from conceptserve_runtime import Schema
from tests.support.bundles import make_bundle, picture
from tests.support.digits import CLEAN, NOISY, ROWS
from tests.support.servers import COMMAND, PATIENCE_S, server_process
from tests.support.tools import require_tool

pytestmark = pytest.mark.slow

expect.set_options(timeout=PATIENCE_S * 250)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_tool("chromium"))


@pytest.fixture
def page(browser):
    """Fails the test on a script error, or on a request to anywhere but the page's server."""
    with browser.new_page() as page:
        errors, addresses = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: addresses.append(request.url))
        yield page
        assert not errors
        assert all(address.startswith((page.url, "data:")) for address in addresses)


def page_server(client, model=None):
    return PageServer("127.0.0.1", 0, ReviewApi(client, model))


@pytest.fixture
def digits_page(page, guarded_client):
    with page_server(guarded_client) as server:
        page.goto(server.url)
        expect(page.locator("#model")).to_have_text("digit_sum")
        yield page


def choose(page, content):
    page.set_input_files("#file", {"name": "input", "mimeType": "image/png", "buffer": content})


def choice(page, name):
    return page.get_by_role("button", name=re.compile(f"^{name},"))


def test_drop_correct_and_undo(digits_page, guarded_client):
    page, first = digits_page, guarded_client.predict(CLEAN[0], suggest=True)
    (other,) = set(first.probabilities) - {first.label}
    found = guarded_client.counterfactual(first, other)
    files = page.evaluate_handle(
        "bytes => { const t = new DataTransfer();"
        "t.items.add(new File([new Uint8Array(bytes)], 'a.png', {type: 'image/png'})); return t }",
        list(CLEAN[0]),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": files})
    expect(page.locator("#label")).to_have_text(first.label)
    expect(page.locator("#next button")).to_have_text([each.group for each in first.suggestions])
    expect(page.locator("#shifted")).to_be_hidden()

    for concept in found.corrections:
        choice(page, concept.replace("::", ": ")).click()
    expect(page.locator("#label")).to_have_text(other)
    expect(page.locator("#summary")).to_contain_text(f"Before your corrections: {first.label}")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#label")).to_have_text(first.label)


def test_a_review_by_keyboard_alone(digits_page):
    page, pressed = digits_page, digits_page.locator("[aria-pressed=true]")
    with page.expect_file_chooser() as chooser:
        while not page.evaluate("document.activeElement.id === 'file'"):
            page.keyboard.press("Tab")
        page.keyboard.press("Space")
    chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": NOISY[0]})
    expect(page.locator("#shifted")).to_be_visible()
    group = page.locator("#next button").first.inner_text()

    for key in ("n", "Tab", "Space"):
        page.keyboard.press(key)
    expect(pressed).to_have_attribute("aria-label", f"{group}: 1, 100%")
    expect(pressed).to_be_focused()
    for key in ("Shift+Tab", "Shift+Tab", "Space"):
        page.keyboard.press(key)
    expect(pressed).to_have_attribute("aria-label", f"{group}: cannot judge")
    expect(page.locator("#next")).not_to_contain_text(group)
    page.keyboard.press("Control+z")
    expect(pressed).to_have_attribute("aria-label", f"{group}: 1, 100%")


def test_what_is_remembered_is_offered_and_applied_only_on_a_click(digits_page):
    page = digits_page
    choose(page, CLEAN[0])
    choice(page, "first: 7").click()
    page.get_by_role("button", name="Remember").click()
    expect(page.locator("#status")).to_contain_text("Remembered")

    tiff = io.BytesIO()  # Which Chromium cannot draw by itself.
    Image.fromarray(ROWS[0].pixels).save(tiff, "TIFF")
    choose(page, tiff.getvalue())
    expect(choice(page, "first: 7")).to_have_attribute("aria-pressed", "false")
    expect(page.locator("#picture")).to_have_js_property("naturalWidth", 448)
    page.get_by_role("button", name="Apply").click()
    expect(choice(page, "first: 7")).to_have_attribute("aria-pressed", "true")


def test_a_bad_file_shows_its_error_and_not_the_last_answer(digits_page):
    choose(digits_page, CLEAN[0])
    expect(digits_page.locator("#label")).to_be_visible()
    choose(digits_page, b"not an image")
    expect(digits_page.get_by_role("alert")).to_be_visible()
    expect(digits_page.locator("#label")).to_be_hidden()


def test_a_table_model_gets_a_form(page, folder_server):
    with Client(folder_server.address) as client, page_server(client, "patients") as server:
        page.goto(server.url)
        page.get_by_label("age", exact=True).fill("0.6")
        page.get_by_label("weight").fill("-1.5")
        page.get_by_role("button", name="Predict").click()
        first = client.predict(
            features={"age": 0.6, "weight": -1.5, "ward": "north"}, model="patients"
        )
        expect(page.locator("#label")).to_have_text(first.label)
        choice(page, "colour: red: no").click()
        expect(choice(page, "colour: red: yes")).to_contain_text("yes0%")


def test_an_empty_field_is_missing_and_the_page_says_so(page, ward_bundle):
    with (
        server_process(ward_bundle) as serving,
        Client(serving.address) as client,
        page_server(client) as server,
    ):
        page.goto(server.url)
        page.get_by_label("creatinine").fill("1.2")
        page.get_by_label("pressure").fill("80")
        page.get_by_role("button", name="Predict").click()
        expect(page.locator("#missing")).to_contain_text("imputed by the model: lactate, ward.")


def test_the_command_shows_a_bundles_names_as_text(page, tmp_path):
    markup = "<b id=marked>bold</b>"
    schema = Schema.from_names([markup + "1", markup + "2"], ["__proto__", f"{markup}::{markup}"])
    bundle = make_bundle(tmp_path / "odd", name=markup, schema=schema)
    command = [*COMMAND, "review", "--bundle", bundle, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            page.goto(re.search(r"http://127\.0\.0\.1:\d+/", process.stderr.readline())[0])
            expect(page.locator("#model")).to_have_text(markup)
            choose(page, picture())
            choice(page, "__proto__: yes").click()
            expect(choice(page, "__proto__: yes")).to_contain_text("100%")
            expect(page.locator("#label")).to_contain_text(markup)
            expect(page.locator("#marked")).to_have_count(0)
        finally:
            process.terminate()
    assert process.returncode == 0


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
def test_only_the_pages_own_requests_are_answered(client, headers, status):
    with (
        page_server(client) as server,
        closing(http.client.HTTPConnection(*server.server_address)) as connection,
    ):
        connection.request(
            "POST", "/api/describe", "{}", {"Content-Type": "application/json"} | headers
        )
        assert connection.getresponse().status == status


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", "/?from=bookmark", {}, 200),
        ("GET", "/api/describe", {}, 404),
        ("GET", "/view.js/", {}, 404),
        ("POST", "/", {}, 404),
        ("PUT", "/", {}, 501),
        ("POST", "/api/describe", {"Content-Length": "0"}, 400),
        ("POST", "/api/describe", {"Content-Length": "2", "Transfer-Encoding": "chunked"}, 413),
    ],
)
def test_every_reply_has_its_status_and_the_policy(client, method, path, headers, status):
    with (
        page_server(client) as server,
        closing(http.client.HTTPConnection(*server.server_address)) as connection,
    ):
        connection.request(method, path, None, {"Content-Type": "application/json"} | headers)
        reply = connection.getresponse()
        assert reply.status == status
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'self'")


@pytest.mark.parametrize("sent", [b"", b"GET / HT"])
def test_a_silent_peer_is_dropped(client, monkeypatch, sent):
    monkeypatch.setattr("conceptserve_cli._review._http._IDLE_SECONDS", 0.1)
    with (
        page_server(client) as server,
        socket.create_connection(server.server_address, PATIENCE_S) as peer,
    ):
        peer.sendall(sent)
        assert peer.recv(1) == b""
