"""Reviewing the rows of a table."""

import onnx
import pytest
from playwright.sync_api import expect

from conceptserve_runtime._bundle import Bundle, FeatureRange, read_bundle, write_bundle
from tests.support.bundles import FEATURES, make_bundle
from tests.support.clinic import clinic_bundle
from tests.support.servers import http_rpc, server_process

pytestmark = pytest.mark.slow


def imputing_bundle(folder):
    """Takes a missing value as 0."""
    bundle = read_bundle(make_bundle(folder, features=FEATURES))
    encoder = onnx.load_from_string(bundle.files["encoder.onnx"])
    nodes = encoder.graph.node
    nodes[0].input[0] = "filled"
    nodes.insert(0, onnx.helper.make_node("Where", ["gaps", "centre", "features"], ["filled"]))
    nodes.insert(0, onnx.helper.make_node("IsNaN", ["features"], ["gaps"]))
    manifest = bundle.manifest.model_copy(update={"allow_missing": True})
    files = {**bundle.files, "encoder.onnx": encoder.SerializeToString()}
    write_bundle(Bundle.seal(manifest, files), folder)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    limits = {"refer_below": -2, "refer_above": 2, "min": -5, "max": 5}
    age = FeatureRange(lowest=-1, highest=1, unit="years", **limits)
    clinic_bundle(folder / "clinic", feature_ranges={"age": age})
    imputing_bundle(folder / "gaps")
    with server_process(folder, "--cases", f"sqlite:///{folder}/.cases.db", http_port=0) as running:
        yield running


@pytest.fixture
def desk(desk, served):
    return desk.open(served.http_url)


def field(desk, name):
    return desk["row"].get_by_label(name)


def stored_row(served, case_id):
    (case,) = http_rpc(served, "ListCases", {"caseId": case_id}).json["cases"]
    stored = http_rpc(served, "GetCase", {"key": case["key"], "withInput": True}).json
    return stored["input"]["features"]


def test_a_table_is_read_as_people_save_it(desk, served):
    tables = {
        "Zoë;1": '\ufeffID;Age;weight;ward\r\n"Zoë;1";0,6;-1.234,5;south\r\n'.encode(),
        "Zoë 2": "Ward list\n\nid,age,weight,ward,\nZoë 2,0.6,-1234.5,south,\n".encode("cp1252"),
        "003": 'case\tage\tweight\tward\n="003"\t,6\t-1 234,5\tsouth'.encode("utf-16"),
        "t.csv, row 2": b'sep=|\nward|age|weight\nsouth|6e-1|"-1,234.5"\n',
    }
    for case_id, content in tables.items():
        desk.add({"t.csv": content})
        desk.wait_for(case_id)
        assert stored_row(served, case_id) == {"age": 0.6, "weight": -1234.5, "ward": "south"}


def test_a_table_that_cannot_be_read_says_why(desk):
    for content, problem in [
        (b"age,height\n1,2\n", "t.csv: It has no column weight and ward."),
        (b'age,weight,ward\n1,2,"north\n1,2,south\n', "Row 2 has a quotation mark that is not"),
        (b"PK\x03\x04\0\0", "It is not a text file. Save the table as CSV."),
        (b"age,weight,ward\n", "It has no rows below its header."),
        (b"age,weight,ward\n0,5,1,north\n", "Left out row 2, with more or fewer cells"),
    ]:
        desk.add({"t.csv": content})
        expect(desk["intake-problems"]).to_contain_text(problem)
    expect(desk.ids).to_have_count(0)


def test_a_bad_row_fails_alone_and_can_be_mended(desk, served):
    rows = "id;age;weight;ward\n<b>a</b>;0,5;1,5;north\nb;0,5;1.234;north\nc;0,5;1,5;@west\n"
    desk.add({"t.csv": rows.encode()})
    desk.wait_for("<b>a</b>")
    expect(desk.ids).to_have_text(["<b>a</b>", "b", "c"])
    exported = [(row["status"], row["weight"], row["ward"]) for row in desk.export()]
    assert exported == [
        ("open", "1.5", "north"),
        ("problem", "1.234", "north"),
        ("problem", "1.5", "'@west"),
    ]

    desk.press("j")
    expect(field(desk, "weight")).to_have_accessible_description(
        "Is 1.234 a decimal fraction, or thousands? The table does not tell. Type it again."
    )
    field(desk, "weight").fill("1234")
    desk.press("Enter")
    desk.wait_for("b")
    assert stored_row(served, "b")["weight"] == 1234
    desk.press("j")
    expect(field(desk, "ward")).to_have_attribute("aria-invalid", "true")


def test_the_form_shows_ranges_and_never_an_old_answer(desk, client):
    desk["add-row"].click()
    age = field(desk, "age (years)")
    expect(age).to_have_accessible_description("Seen -1 to 1; allowed from -5 up to 5")
    age.fill("3,5")
    field(desk, "weight").fill("-1,5")
    field(desk, "ward").select_option("south")
    desk["predict"].click()
    answer = client.predict(features={"age": 3.5, "weight": -1.5, "ward": "south"}, model="clinic")
    expect(desk["decision"]).to_have_text(answer.decision)
    expect(desk["sureness"]).to_have_text(f"{answer.probabilities[answer.decision]:.0%}")
    expect(desk["refer"]).to_contain_text("age is far outside what the model has seen")
    desk.check_accessibility()

    age.fill("9")
    expect(desk["decision"]).to_be_hidden()
    for part in ("cases", "judgement"):
        expect(desk[part]).not_to_contain_text("%", use_inner_text=True)
    expect(desk["confirm"]).to_have_attribute("aria-disabled", "true")
    desk.page.reload()
    expect(age).to_have_value("9")
    age.press("Enter")

    expect(desk["row"].get_by_role("alert")).to_contain_text("at most 5 years, not 9")
    expect(age).to_be_focused()
    desk.check_accessibility()


def test_a_threshold_is_told_in_words(desk, client):
    rows = [{"age": at / 10, "weight": 0, "ward": "north"} for at in range(-20, 20)]
    answers = [client.predict(features=row, model="clinic") for row in rows]
    at = next(at for at, each in enumerate(answers) if each.decision != each.label)
    desk.add({"t.csv": f"age,weight,ward\n{rows[at]['age']},0,north\n".encode()})

    expect(desk["decision"]).to_have_text(answers[at].decision)
    expect(desk["remarks"]).to_contain_text(
        f"finds {answers[at].label} more probable, but it says died"
    )


def test_an_empty_row_has_no_answer_and_gaps_are_named(desk):
    desk["models"].select_option("gaps")
    desk.page.wait_for_url("**/?model=gaps")
    desk["add-row"].click()
    desk["predict"].click()
    expect(desk["no-answer"]).to_contain_text("the row has no values")
    for part in ("cases", "judgement"):
        expect(desk[part]).not_to_contain_text("%", use_inner_text=True)

    field(desk, "age").fill("0,5")
    desk.press("Enter")

    expect(desk["remarks"]).to_contain_text("The model filled in weight and ward.")
