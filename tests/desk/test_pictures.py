"""Reviewing pictures with the demo's model, on a server with no keys and no case store."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.digits import CLEAN, NOISY, ROWS
from tests.support.pictures import dicom, saved, tiff
from tests.support.servers import http_request, http_rpc, server_process

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    memory = tmp_path_factory.mktemp("memory") / "memory.db"
    with server_process("--memory", memory, "--min-confidence", 0.9, http_port=0) as running:
        yield running


@pytest.fixture
def desk(desk, served):
    return desk.open(served.http_url)


def test_a_folder_is_listed_with_referred_and_uncertain_cases_first(desk, client, tmp_path):
    pictures = {f"day/{at}.png": each for at, each in enumerate([*CLEAN[:4], *NOISY[:2]])}
    (tmp_path / "day").mkdir()
    for name, content in (pictures | {"day/notes.md": b"-", "day/.DS_Store": b"-"}).items():
        (tmp_path / name).write_bytes(content)
    answers = {name: client.predict(content) for name, content in pictures.items()}
    referred = {name for name, answer in answers.items() if answer.refer or answer.low_confidence}
    order = sorted(
        answers, key=lambda n: (n not in referred, max(answers[n].probabilities.values()))
    )
    assert 0 < len(referred) < len(order)
    desk.check_accessibility()

    desk["folder"].set_input_files(tmp_path / "day")

    desk.wait_for(order[0])
    expect(desk.ids).to_have_text(order)
    expect(desk.page.locator("#cases .referred")).to_have_count(len(referred))
    expect(desk["refer"]).to_contain_text("A person should decide, because this picture is unlike")
    expect(desk["intake-problems"]).to_contain_text("Left out 1 other file: day/notes.md.")
    desk.check_accessibility()
    for key, position in (("j", 1), ("ArrowRight", 2), ("k", 1)):
        desk.press(key)
        desk.wait_for(order[position])
        expect(desk["decision"]).to_have_text(answers[order[position]].decision)

    desk["folder"].set_input_files(tmp_path / "day")
    expect(desk["intake-problems"]).to_contain_text("Already in the worklist: 6 of 6.")
    for name in pictures:  # The browser has its own copies.
        (tmp_path / name).unlink()
    desk.page.reload()
    desk.wait_for(order[1])
    expect(desk["picture"]).to_be_visible()


def test_a_dropped_folder_takes_case_ids_from_its_table(desk, tmp_path):
    (folder := tmp_path / "day" / "images").mkdir(parents=True)
    for at in range(3):
        (folder / f"{at}.png").write_bytes(CLEAN[at])
    table = "image;Case ID\nimages/0.png;007\nimages\\1.png;008\nimages/9.png;009\n"
    (folder.parent / "list.csv").write_text(table)
    browser = desk.page.context.new_cdp_session(desk.page)
    data = {"items": [], "files": [str(folder.parent)], "dragOperationsMask": 1}

    for kind in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 300, "data": data})

    desk.wait_for()
    assert sorted(desk.ids.all_inner_texts()) == ["007", "008"]
    expect(desk["intake-problems"]).to_contain_text("1 picture did not come with it: images/9.png")
    expect(desk["intake-problems"]).to_contain_text("Left out 1 other file: day/images/2.png")


def test_work_outlives_a_reload_and_is_exported_without_a_store(desk, client):
    first = client.predict(CLEAN[0])
    (other,) = set(first.probabilities) - {first.label}
    desk.add({"a.png": CLEAN[0]})
    desk.wait_for("a.png")
    expect(desk["standing"]).to_contain_text("no case store, so confirmations stay in this browser")
    desk["case-id"].fill('=cmd|"x", Müller')
    desk.press("Enter", "Escape")
    desk.value("first: 7").click()
    desk.value("second: cannot judge").click()
    desk.press(str(list(first.probabilities).index(other) + 1))
    desk.wait_for()

    desk.page.reload()
    desk.wait_for('=cmd|"x", Müller')
    expect(desk.value("first: 7")).to_have_attribute("aria-pressed", "true")
    desk.press("c")
    expect(desk["progress-text"]).to_have_text("1 of 1 confirmed")
    desk.page.reload()
    desk.wait_for()

    (row,) = desk.export()
    assert row["case_id"] == '\'=cmd|"x", Müller'
    assert (row["label"], row["decision"]) == (other, first.decision)
    assert row["corrections"] == "first::7=yes; second=cannot-judge"
    assert (row["status"], row["kept_in"]) == ("confirmed", "browser")


def test_a_review_by_keyboard_alone(desk, client):
    group = client.predict(NOISY[0], suggest=True).suggestions[0].group
    pressed = desk["groups"].locator("[aria-pressed=true]")
    with desk.page.expect_file_chooser() as chooser:
        desk.press("Tab", "Tab", "Space")
    chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": NOISY[0]})
    desk.wait_for()

    desk.press("n", "Space")
    expect(pressed).to_have_attribute("aria-label", re.compile(rf"{group}: \d, 100%"))
    expect(pressed).to_be_focused()
    expect(desk["next"]).not_to_contain_text(group)
    desk.press("Control+z")
    expect(pressed).to_have_count(0)

    desk.press("?")
    desk.check_accessibility()
    desk["single-keys"].uncheck()
    desk.press("Escape", "c")
    desk.value("first: 1").click()
    desk.wait_for()
    expect(desk["progress-text"]).to_have_text("0 of 1 confirmed")


def test_why_names_the_values_and_a_counterfactual_takes_one_click(desk, client):
    first = client.predict(CLEAN[0], explain=True)
    (other,) = set(first.probabilities) - {first.label}
    added = first.explanation.classes[first.label].contributions
    sentences = {}
    for group in ("first", "second", "third"):
        members = [name for name in added if name.startswith(f"{group}::")]
        value, weight = max(members, key=first.concepts.get)[-1], sum(map(added.get, members))
        side = "for" if weight > 0 else "against"
        sentences[-abs(weight)] = f"{group} is {value}: speaks {side} {first.label}"
    desk.add({"a.png": CLEAN[0]})
    expect(desk["sentences"].locator("li")).to_have_text([sentences[w] for w in sorted(sentences)])

    desk["targets"].get_by_role("button", name=other).click()
    desk.button("Apply these changes").click()

    expect(desk["decision"]).to_have_text(other)
    expect(desk["remarks"]).to_contain_text(f"Before your corrections: {first.label}.")
    desk["undo"].click()
    expect(desk["decision"]).to_have_text(first.label)


def test_base_rates_are_not_shown_as_an_answer(desk, client):
    desk.add({"a.png": CLEAN[0]})
    desk.wait_for()
    desk["mode"].select_option(label="Corrections only")
    desk.value("second: cannot judge").click()

    expect(desk["no-answer"]).to_contain_text("only your corrections count")
    expect(desk["labels"]).not_to_contain_text("%")
    expect(desk["confirm"]).to_have_attribute("aria-disabled", "true")
    desk.value("first: 9").click()
    answer = client.predict(CLEAN[0], corrections={"first": "9"}, mode="corrections-only")
    expect(desk["decision"]).to_have_text(answer.label)


def test_what_is_remembered_is_offered_and_applied_only_on_a_click(desk, client):
    client.remember(client.predict(CLEAN[6]), {"second": "3"})
    desk.add({"a.png": CLEAN[6]})
    desk["recalled"].get_by_text("second is 3").wait_for()
    expect(desk.value("second: 3")).to_have_attribute("aria-pressed", "false")
    desk.button("Apply").click()
    expect(desk.value("second: 3")).to_have_attribute("aria-pressed", "true")

    desk.value("first: 7").click()
    desk.wait_for()
    desk["remember"].click()
    expect(desk["remembered"]).to_contain_text("Remembered")
    (entry,) = client.list_memory()
    client.forget(entry.id)
    assert entry.corrections == {"second::3": True, "first::7": True}


def test_a_rule_reads_as_a_sentence(desk):
    def with_rule(route):  # The demo's model has no rules.
        reply = route.fetch().json()
        literals = {"big": True, "dark_core": False, "edge::rough": False}
        reply["prediction"]["rule"] = [{"concept": n, "present": v} for n, v in literals.items()]
        route.fulfill(json=reply)

    desk.page.route("**/Intervene", with_rule)
    desk.add({"a.png": CLEAN[0]})
    expect(desk["rule"]).to_contain_text(": big present, no dark core and edge is not rough.")


def test_a_pasted_picture_is_opened(desk, client):
    paste = """bytes => {
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([new Uint8Array(bytes)], "image.png"));
        document.body.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}));
    }"""
    desk.page.evaluate(paste, list(CLEAN[1]))
    desk.wait_for(re.compile(r"^pasted \d{4}-"))
    expect(desk["decision"]).to_have_text(client.predict(CLEAN[1]).decision)


def shown_pixels(desk):
    expect(desk["picture"]).to_be_visible()
    encoded = desk["picture"].get_attribute("src").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))


def test_the_picture_is_what_the_model_saw(desk, served):
    grey = np.asarray(Image.fromarray(ROWS[0].pixels).convert("L"))
    files = {
        "12-bit.png": saved(grey.astype(np.uint16) * 16),
        "clear.png": saved(np.dstack([grey, grey, grey, 255 - grey])),
        "page.tif": tiff(grey),
        "scan": dicom([grey]),
    }
    for name, content in files.items():
        desk.add({name: content})
        desk.wait_for(name)
        seen = http_rpc(served, "Preview", {"image": base64.b64encode(content).decode()}).json
        expect(desk["picture"]).to_have_attribute("src", f"data:image/png;base64,{seen['png']}")
        expect(desk["picture"]).to_be_visible()

    desk.add({"large.png": saved(grey.repeat(3, 0).repeat(3, 1))})
    desk["original"].wait_for()
    desk.wait_for("large.png")
    desk["original"].click()
    expect(desk["picture"]).to_have_js_property("naturalWidth", 3 * grey.shape[1])
    width = desk["stage"].bounding_box()["width"]
    desk.press("+", "+")
    assert desk["stage"].bounding_box()["width"] == pytest.approx(2.25 * width, abs=1)
    desk.press("0")
    assert desk["stage"].bounding_box()["width"] == pytest.approx(width, abs=1)


def test_each_frame_of_a_file_is_a_case_of_its_own(desk):
    frames = [np.asarray(Image.fromarray(row.pixels).convert("L")) for row in ROWS[:3]]
    desk.add({"stack.tif": tiff(*frames)})
    expect(desk["input-problem"]).to_contain_text("3 frames or pages. Choose a frame, from 0 to 2.")

    desk["frame"].fill("1")
    desk.press("Enter")
    desk.wait_for()
    assert (shown_pixels(desk)[..., 0] == frames[1]).all()
    desk.value("first: 7").click()
    desk["frame"].fill("2")
    desk.press("Enter")

    expect(desk.ids).to_have_count(2)
    expect(desk.value("first: 7")).to_have_attribute("aria-pressed", "false")
    assert (shown_pixels(desk)[..., 0] == frames[2]).all()


def test_a_bad_file_shows_its_error_and_nothing_of_the_last_case(desk):
    desk.add({"good.png": CLEAN[0]})
    desk.wait_for()
    desk.add({"bad.png": b"not a picture"})

    expect(desk["input-problem"]).to_be_in_viewport()
    for part in ("decision", "picture", "why"):
        expect(desk[part]).to_be_hidden()
    expect(desk["groups"]).not_to_contain_text("%")
    desk.check_accessibility()
    desk["remove"].click()
    expect(desk.ids).to_have_text(["good.png"])


def test_a_slow_answer_shows_a_busy_sign_and_cannot_be_confirmed(desk):
    desk.add({"a.png": CLEAN[0]})
    desk.wait_for()
    held = []
    desk.page.route("**/Intervene", lambda route: held.append(route))

    desk.value("first: 7").click()
    expect(desk["busy"]).to_be_visible()
    desk.press("c")
    held[0].continue_()

    expect(desk["busy"]).to_be_hidden()
    expect(desk["progress-text"]).to_have_text("0 of 1 confirmed")


def test_a_phone_needs_no_sideways_scrolling(desk):
    desk.page.set_viewport_size({"width": 320, "height": 640})
    desk.page.emulate_media(color_scheme="dark")
    desk.add({f"{'long' * 20}.png": NOISY[0]})
    desk.wait_for()

    expect(desk["confirm"]).to_be_in_viewport(ratio=1)
    desk["fold"].click()
    expect(desk["export"]).to_be_visible()
    assert desk.page.evaluate("document.documentElement.scrollWidth") == 320
    desk.check_accessibility()


def test_a_second_tab_takes_the_worklist_over(desk, served):
    desk.add({"a.png": CLEAN[0]})
    desk.wait_for()
    second = type(desk)(desk.page.context.new_page()).open(served.http_url)

    second.wait_for("a.png")
    expect(desk["halt-message"]).to_have_text("This worklist is now open in another tab.")
    expect(desk["desk"]).to_be_hidden()


def test_the_page_may_load_nothing_from_elsewhere(served):
    page = http_request(served, "GET", "/")
    assert page.headers["Content-Security-Policy"].startswith(
        "default-src 'none'; script-src 'self';"
    )
    assert http_request(served, "GET", "/desk/../_files.py").status == 404
