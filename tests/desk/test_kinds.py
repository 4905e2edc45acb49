"""Reviewing grades, numbers, several labels, measured concepts, texts, signals and graphs."""

import base64
import io
import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from conceptserve import Client
from tests.support.captioner import captioned
from tests.support.inputs import NOTE, graph_of, signal_of, write_wfdb
from tests.support.kinds import every_kind, given  # noqa: F401
from tests.support.servers import server_process

pytestmark = pytest.mark.slow
PREVIEWED_NODES = (
    "async (sent) => (await (await import('/desk/work/api.js')).call('Preview', sent)).nodes"
)
OPACITY_AT = """(canvas, nodes) => nodes.map(({ x, y }) =>
    canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data[3])"""


@pytest.fixture(scope="module")
def served(every_kind):  # noqa: F811
    return every_kind


@pytest.fixture
def open_model(desk, served):
    """Opens the desk of a model, and for one of rows a case of that id too."""

    def run(name, case_id=None):
        desk.open(f"{served.http_url}/?model={name}")
        if case_id:
            desk.add({"t.csv": f"id,x0,x1,x2\n{case_id},0.9,0.1,0.3".encode()})
            desk.wait_for(case_id)

    return run


def confirm(desk, client, case_id):
    desk.wait_for()
    desk["confirm"].click()
    expect(desk["standing"]).to_contain_text("It is in the case store.")
    return client.list_cases(case_id=case_id)[0].confirmation


def test_a_digit_chooses_the_grade_of_that_number(desk, open_model, client):
    open_model("grade", "graded")
    expect(desk["sureness"]).to_contain_text("on a scale of 2 to 10")
    for digit, grade in (("3", "3"), ("4", "4a"), ("4", "4b"), ("4", "4a")):
        desk.press(digit)
        expect(desk["confirm-text"]).to_have_text(f"Confirm {grade}")
    assert confirm(desk, client, "graded").label == "4a"


def test_a_number_and_a_measured_concept_are_typed_and_a_slip_is_not_stored(
    desk, open_model, client
):
    open_model("number", "stay")
    first = client.list_cases(case_id="stay")[0].prediction
    expect(desk["decision"]).to_have_text(first.label)
    expect(desk["sureness"]).to_contain_text(f"90% interval: {first.interval[0]:.3g} to")
    pressure = desk["groups"].get_by_label("pressure, in mmHg")
    expect(desk["groups"]).to_contain_text(f"The model: {first.concepts['pressure']:.0f}.")

    for slip, problem in (("7l", "is not a number"), ("301", "at most 300")):
        pressure.fill(slip)
        desk.press("Enter")
        expect(desk["groups"]).to_contain_text(problem)
        expect(desk["confirm"]).to_have_attribute("aria-disabled", "true")
    pressure.fill("71,5 mmHg")
    desk.press("Enter", "Escape")
    expect(desk["sentences"]).to_contain_text("pressure is 71.5 mmHg: takes off")
    desk.press("Control+z")
    expect(pressure).to_have_value("")
    pressure.fill("71,5")
    desk.press("Enter", "Escape", "l", "-", "2", "x")
    expect(desk["number-problem"]).to_have_text("“-2x” is not a number.")
    expect(desk["confirm"]).to_have_attribute("aria-disabled", "true")
    desk.check_accessibility()
    desk.press("Backspace", ",", "5", "Enter")
    expect(desk["found"]).to_contain_text("below -2.5")

    stored = confirm(desk, client, "stay")
    assert (stored.label, stored.corrections) == ("-2.5", {"pressure": 71.5})
    (row,) = desk.export()
    assert (row["label"], row["corrections"]) == ("-2.5", "pressure=71.5")
    assert float(row["interval_high"]) == pytest.approx(first.interval[1], abs=1e-3)


def test_several_labels_are_chosen_and_a_dispute_over_them_is_settled(desk, open_model, client):
    open_model("multi-label", "findings")
    (case,), model = client.list_cases(case_id="findings"), client.get_model("multi-label")
    mass = desk["labels"].get_by_role("button", name="mass")
    expect(mass).to_contain_text(f"from {model.thresholds['mass']:.0%}")
    expect(desk["decision"]).to_have_text(" and ".join(case.prediction.labels))
    for name in case.prediction.labels:
        desk["labels"].get_by_role("button", name=name).click()
    expect(desk["confirm-text"]).to_have_text("Confirm none")
    desk.press("3", "2")
    expect(mass).to_have_attribute("aria-pressed", "true")

    client.confirm(case, [])
    desk.press("c")
    expect(desk["dispute"]).to_contain_text("Someone confirmed none")
    desk.check_accessibility()
    desk.button("Replace it with my mass and scar").click()
    expect(desk["standing"]).to_contain_text("You confirmed mass and scar")
    assert client.get_case(case.key).confirmation.label == "mass;scar"


def test_a_text_stays_text_and_the_words_behind_a_concept_are_marked(desk, open_model, client):
    text = "=😷😷 <img src=x> patient has fever\ntoday"
    open_model("text")
    desk.add({"marked.txt": text.encode("utf-16"), "huge.txt": b"a " * 201_000})
    desk.wait_for("marked.txt")
    expect(desk["intake-problems"]).to_contain_text("huge.txt: It has over 100000 characters.")
    desk.press("h")
    desk["heat-of"].select_option(label="fever")
    strongest = desk["text"].locator('mark[style*="100%"]')
    expect(strongest).to_have_text("fever")
    assert (desk["text"].text_content(), desk["text"].locator("img").count()) == (text, 0)
    expect(desk["cut"]).to_be_hidden()
    desk.check_accessibility()

    desk["edit-text"].click()
    expect(desk["text-entry"]).to_be_focused()
    desk["text-entry"].fill(f"{text} {NOTE * 9}")
    desk.press("c", "Control+Enter")  # While typing, C is a letter.
    expect(desk["cut"]).to_contain_text("only its first 32 tokens")
    expect(desk["text"].locator(".unread")).to_contain_text("night.c")
    confirm(desk, client, "marked.txt")
    (row,) = desk.export()
    assert (row["text"][: len(text) + 1], row["truncated"]) == (f"'{text}", "true")


def test_texts_come_typed_from_a_table_or_from_the_store(desk, open_model, client):
    client.predict(text="seen in clinic, café", model="text", case_id="stored note")
    open_model("text")
    desk["add-row"].click()
    expect(desk["text-entry"]).to_be_focused()
    desk.page.keyboard.type("has a cough")
    desk["predict"].click()
    desk.wait_for()
    desk.add({"t.csv": b'id;text\nlisted;"fever; and\n""cough"""\nblank;\n'})
    desk["fetch"].click()
    for case_id, text in (
        ("listed", 'fever; and\n"cough"'),
        ("stored note", "seen in clinic, café"),
    ):
        desk.ids.filter(has_text=case_id).click()
        desk.wait_for(case_id)
        assert desk["text"].text_content() == text
    desk.ids.filter(has_text="blank").click()
    expect(desk["input-problem"]).to_have_text("The text is empty.")


def test_a_records_files_are_paired_and_its_stretch_is_highlighted(
    desk, open_model, client, tmp_path
):
    for name in ("paired", "lone", "bare"):
        write_wfdb(tmp_path / name, signal_of(1, 0))
    names = "paired.dat", "paired.hea", "lone.hea", "bare.dat"
    open_model("signal")
    desk.add({name: (tmp_path / name).read_bytes() for name in names})
    desk.wait_for("paired.hea")
    for problem in ("lone.hea: Its file lone.dat did not", "bare.dat: Its header (.hea) did not"):
        expect(desk["intake-problems"]).to_contain_text(problem)
    desk.press("h")
    desk["heat-of"].select_option(label="burst")
    expect(desk["caption"]).to_have_text(re.compile(r"speaks for burst, most at 3\.\d+ s"))
    assert desk["heat"].bounding_box() == desk["picture"].bounding_box()
    desk.check_accessibility()
    desk.page.reload()
    confirm(desk, client, "paired.hea")

    # One CSV file lists the cases, and the other is a recording.
    samples = "\n".join(",".join(map(str, each)) for each in signal_of(0, 1))
    desk.add({"a.csv": f"I,II,V1\n{samples}".encode(), "t.csv": b"id,signal\nfrom csv,a.csv"})
    desk.wait_for("from csv")
    expect(desk.value("drift: yes")).to_have_class(re.compile("likeliest"))


def test_a_recording_that_says_nothing_is_described_in_fields_or_in_a_table(
    desk, open_model, client
):
    samples = 1000 * signal_of(1, 1, seed=7, rate=250)[:, ::-1]
    np.save(file := io.BytesIO(), samples)
    said = {"rate": 250, "unit": "uV", "channels": "V1, II, I"}
    expected = client.predict(signal=samples, model="signal", **said)
    open_model("signal")
    desk.add({"bare.npy": file.getvalue()})
    expect(desk["input-problem"]).to_contain_text("If its rate is another, say which")
    expect(desk["recording-note"]).to_contain_text("the model's: 100 Hz; mV; the order I, II, V1.")
    desk["recording-rate"].fill("fast")
    desk.press("Tab")
    expect(desk["input-problem"]).to_contain_text("“fast” is not one")
    for part in ("unit", "channels", "rate"):
        desk[f"recording-{part}"].fill(str(said[part]))
    desk.press("Enter")
    desk.wait_for("bare.npy")
    expect(desk["picture"]).to_be_visible()
    desk.check_accessibility()

    table = b"id,signal,signal_rate,signal_unit,signal_channels\nlisted npy,a.npy,250,uV,V1;II;I"
    desk.add({"a.npy": file.getvalue(), "t.csv": table})
    desk.wait_for("listed npy")
    expect(desk["recording-channels"]).to_have_value("V1;II;I")
    for case_id in ("bare.npy", "listed npy"):
        (case,) = client.list_cases(case_id=case_id)
        assert case.prediction.concepts == pytest.approx(expected.concepts, abs=1e-5)


def test_a_picture_gets_its_row_from_the_reviewer_or_from_a_table(desk, open_model, client):
    picture = given("image-row")["image"]
    expected = client.predict(picture, features={"age": 71, "ward": "west"}, model="image-row")
    open_model("image-row")
    desk.add({"typed.png": picture.read_bytes()})
    expect(desk["picture"]).to_be_visible()
    expect(desk["row"].get_by_label("age")).to_be_focused()
    desk.page.keyboard.type("71", delay=50)
    desk["row"].get_by_label("ward").select_option("west")
    desk["predict"].click()
    desk.wait_for()
    desk.press("h")
    expect(desk["heat"]).to_be_visible()
    desk.check_accessibility()

    desk.add({"a.png": picture.read_bytes(), "t.csv": b"id,image,ward,age\nboth,a.png,west,71"})
    desk.wait_for("both")
    for case_id in ("typed.png", "both"):
        (case,) = client.list_cases(case_id=case_id)
        assert case.prediction.concepts == pytest.approx(expected.concepts, abs=1e-5)
    assert [row["age"] for row in desk.export()] == ["71", "71"]


def test_a_graph_is_drawn_and_the_nodes_behind_a_concept_are_marked(desk, open_model, client):
    graph = graph_of(1, 1, 500, size=8)
    graph["nodes"][0]["label"] = "<img src=x>"
    open_model("graph")
    files = {"a.json": json.dumps(graph).encode(), "cut.json": b'{"nodes": ['}
    desk.add(files | {"t.csv": b"id,graph\ndrawn,a.json\ncut off,cut.json"})
    desk.wait_for("drawn")
    expect(desk["caption"]).to_have_text("What the model saw: 11 nodes")
    desk.press("h")
    desk["heat-of"].select_option(label="red")
    expect(desk["caption"]).to_contain_text(re.compile("^Orange speaks for red: .*<img src=x>"))
    assert desk["heat"].bounding_box() == desk["picture"].bounding_box()
    sent = {"model": "graph", "graph": base64.b64encode(files["a.json"]).decode()}
    nodes = desk.page.evaluate(PREVIEWED_NODES, sent)
    strengths = desk["heat"].evaluate(OPACITY_AT, nodes)
    assert strengths[0] > 100 > max(strengths[8:])
    desk.check_accessibility()

    desk.value("triangle: no").click()
    expect(desk["decision"]).to_have_text("well")
    assert confirm(desk, client, "drawn").corrections == {"triangle": False}
    desk.ids.filter(has_text="cut off").click()
    expect(desk["input-problem"]).to_contain_text("The graph is not JSON")

    client.predict(graph=graph_of(0, 0, 501, size=5), model="graph", case_id="stored graph")
    desk["fetch"].click()
    desk.ids.filter(has_text="stored graph").click()
    desk.wait_for("stored graph")
    expect(desk["picture"]).to_be_visible()


def test_a_pictures_sentence_is_edited_beside_it(desk, tmp_path):
    built = captioned()
    picture = (built.pictures / "3.png").read_bytes()
    with (
        server_process(built.bundle, http_port=0, cases=tmp_path / "cases.db") as server,
        Client(server.address) as client,
    ):
        desk.open(server.http_url).add({"a.png": picture, "t.csv": b"id,image\nseen,a.png"})
        desk.wait_for("seen")
        expect(desk["text"]).to_have_text("patient has fever and a cough")
        expect(desk["decision"]).to_have_text("ill")
        desk["edit-text"].click()
        desk["text-entry"].fill("patient has fever")
        expect(desk["picture"]).to_be_visible()
        desk.press("Control+Enter")
        expect(desk["decision"]).to_have_text("well")
        desk.page.reload()
        desk.wait_for("seen")
        desk.press("h")
        desk["heat-of"].select_option(label="fever")
        expect(desk["text"].locator('mark[style*="100%"]')).to_have_text("fever")
        expect(desk["picture"]).to_be_visible()
        desk.check_accessibility()
        desk["confirm"].click()
        expect(desk["standing"]).to_contain_text("It is in the case store.")
        assert client.list_cases(status="confirmed")[0].confirmation.label == "well"

        desk.add({"b.png": picture, "typed.txt": b"patient was calm"})
        desk.ids.filter(has_text="typed.txt").click()
        desk.wait_for("typed.txt")
        expect(desk["viewport"]).to_be_hidden()
        assert [row["text"] for row in desk.export()].count("patient has fever") == 1
