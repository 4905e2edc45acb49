import json

import pytest

from conceptserve_cli._demo._bundle import DEMO_BUNDLE
from conceptserve_runtime import ConceptModel, Schema
from tests.support.bundles import ROW, make_bundle, picture
from tests.support.digits import NOISY
from tests.support.servers import dead_address


def lines(finished):
    return [json.loads(line) for line in finished.out.splitlines()]


@pytest.fixture
def image(tmp_path):
    path = tmp_path / "[bold]cell.png"
    path.write_bytes(picture())
    return path


@pytest.fixture(params=["server", "bundle"])
def source(request, server, image_bundle):
    return (
        ("--address", server.address) if request.param == "server" else ("--bundle", image_bundle)
    )


def test_json_has_the_corrected_answer(run_command, source, image, image_bundle):
    flags = ("--set", "granularity=no", "--set", "cell_size=big", "--set", "colour::red=0.25")
    finished = run_command("predict", image, *source, *flags, "--json")

    model = ConceptModel(image_bundle)
    corrections = {"granularity": False, "cell_size": "big", "colour::red": 0.25}
    expected = model.intervene(model.predict(image), corrections)
    assert finished.code == 0
    assert lines(finished) == [
        {
            "file": str(image),
            "label": expected.label,
            "probabilities": pytest.approx(expected.probabilities),
            "concepts": pytest.approx(expected.concepts),
            "mode": "as-trained",
            "trust": 1,
            "shift_score": None,
            "shifted": False,
            "low_confidence": False,
            "overruled": False,
            "missing": [],
            "decision": expected.label,
            "refer": False,
            "refer_reasons": [],
            "out_of_range": [],
        }
    ]


def test_a_bad_file_fails_alone_and_order_is_kept(run_command, source, image, tmp_path):
    (tmp_path / "text.png").write_text("Not a picture.")
    (tmp_path / "empty").mkdir()
    files = [tmp_path / "absent.png", tmp_path / "text.png", *[image] * 10, tmp_path / "empty"]
    finished = run_command("predict", *files, *source, "--json")

    assert finished.code == 1
    assert [line["file"] for line in lines(finished)] == list(map(str, files))
    codes = [line.get("error", {}).get("code") for line in lines(finished)]
    assert codes == ["NOT_FOUND", "INVALID_ARGUMENT", *[None] * 10, "INVALID_ARGUMENT"]


def test_text_shows_the_label_and_the_concepts(run_command, source, image, image_bundle):
    finished = run_command("predict", image, *source, "--set", "granularity=yes")
    assert finished.out.startswith(f"{image}: ")
    assert "  1.00  granularity\n" in finished.out


def test_an_unknown_concept_gets_a_suggestion(run_command, source, image):
    finished = run_command("predict", image, *source, "--set", "granularty=yes")
    assert (finished.code, finished.out) == (1, "")
    assert "Did you mean 'granularity'?" in finished.err


def test_with_no_server_every_file_gets_an_error(run_command, image):
    with dead_address() as address:
        finished = run_command("predict", image, image, "--address", address, "--json")
    assert finished.code == 1
    assert [line["error"]["code"] for line in lines(finished)] == ["UNAVAILABLE"] * 2


def test_rows_come_from_csv_json_or_flags(run_command, folder_server, table_bundle, tmp_path):
    (tmp_path / "rows.csv").write_text("label,age,weight,ward\nx,0.6,-1.5,south\nx,,1,north\n")
    (tmp_path / "row.json").write_text(json.dumps(ROW))
    (tmp_path / "cell.png").write_bytes(picture())
    source = ("--address", folder_server.address, "--model", "patients", "--json")
    files = [tmp_path / name for name in ("rows.csv", "row.json", "cell.png")]
    flags = [f"--feature={name}={value}" for name, value in ROW.items()]

    from_csv, blank, from_json, not_table = lines(run_command("predict", *files, *source))
    (from_flags,) = lines(run_command("predict", *flags, *source))

    expected = ConceptModel(table_bundle).predict(features=ROW).probabilities
    for line in (from_csv, from_json, from_flags):
        assert line["probabilities"] == pytest.approx(expected, abs=1e-6)
    assert (blank["row"], blank["error"]["reason"]) == (2, "INVALID_FEATURE_VALUE")
    assert not_table["error"]["reason"] == "TABLE_UNREADABLE"


def test_names_and_members_may_hold_an_equals_sign(run_command, image, tmp_path):
    schema = Schema.from_names("ab", ["age>=50", "size::<5", "size::>=5"], exclusive=["size"])
    bundle = make_bundle(tmp_path / "bundle", schema=schema)
    flags = ("--set", "age>=50=yes", "--set", "size=>=5")
    (line,) = lines(run_command("predict", image, "--bundle", bundle, *flags, "--json"))
    assert line["concepts"] == {"age>=50": 1, "size::<5": 0, "size::>=5": 1}


@pytest.mark.parametrize(
    "flags", [("--set", "granularity"), ("--set", "a=1", "--set", "a=0"), ("--address", "a:1")]
)
def test_wrong_usage(run_command, image, image_bundle, flags):
    assert run_command("predict", image, "--bundle", image_bundle, *flags).code == 2


def test_mode_suggest_and_explain(run_command, guarded_server, tmp_path):
    (image := tmp_path / "digits.png").write_bytes(NOISY[0])
    flags = (image, "--mode", "as-trained", "--suggest", "--explain", "--set", "first=cannot-judge")
    for source in (("--address", guarded_server.address), ("--bundle", DEMO_BUNDLE)):
        (line,) = lines(run_command("predict", *flags, *source, "--json"))
        assert (line["mode"], line["shifted"]) == ("as-trained", True)
        assert {each["group"] for each in line["suggestions"]} == {"second", "third"}
        assert list(line["explanation"]["classes"]) == [line["label"]]

    text = run_command("predict", *flags, *source, "--cost", "second=1").out
    assert "unlike the training data" in text
    assert "bypassed" in text
    assert "Check next (coop): third, second" in text
