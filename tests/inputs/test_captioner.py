"""The Explanation Bottleneck: a label that is read from a captioner's sentence alone."""

import json
import shutil

import numpy as np
import onnx
import pandas
import pytest
from PIL import Image

from conceptserve import Client, ConceptServeError
from conceptserve_dataio import read_data
from conceptserve_dataio._datasets import read_captioning
from conceptserve_export import export
from conceptserve_export._captioner import _graphs, _tuning
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_studies._label import caption_folder
from conceptserve_train import TrainConfig, train
from tests.support.captioner import PROMPT, SENTENCES, captioned, picture_of
from tests.support.inputs import text_encoder, write_labels
from tests.support.servers import http_request, server_process

pytestmark = pytest.mark.slow
ILL, WELL = SENTENCES[1, 1], SENTENCES[1, 0]


@pytest.fixture(scope="module")
def built():
    return captioned()


@pytest.fixture(scope="module")
def model(built):
    return ConceptModel(built.bundle)


def test_the_copy_has_each_pictures_sentence_and_all_else_of_its_row(built):
    pictures, sentences = read_data(built.pictures), read_data(built.sentences)
    assert list(sentences.texts) == [SENTENCES[tuple(each)] for each in pictures.concepts]
    assert (sentences.schema, len(sentences.split("val"))) == (pictures.schema, 20)
    assert (sentences.labels == pictures.labels).all()


def test_the_bundle_writes_those_sentences_and_reads_nothing_else(built, model):
    for colours, sentence in SENTENCES.items():
        seen = model.predict(picture_of(*colours, seed=99, side=40))
        assert (seen.sentence, seen.label) == (sentence, "ill" if all(colours) else "well")
        assert seen.probabilities == model.predict(text=sentence).probabilities
    assert model.schema.requires == ("input-text", "captioner")
    assert str(built.captioner) not in (built.bundle / "manifest.json").read_text()


def test_many_pictures_or_many_texts_give_a_table_with_their_sentences(built, model):
    files = [built.pictures / name for name in ("3.png", "1.png", "absent.png")]
    for given in ([str(each) for each in files], pandas.DataFrame({"image": files})):
        found = model.predict(given)
        assert (list(found["sentence"][:2]), list(found["label"][:2])) == (
            [ILL, WELL],
            ["ill", "well"],
        )
        assert "absent.png" in found["error"][2]
    assert model.predict(pandas.DataFrame({"Text": [ILL], "image": files[1]}))["label"][0] == "ill"


def test_the_command_takes_pictures_texts_and_tables_of_either(built, run_command, tmp_path):
    (tmp_path / "edited.txt").write_text(WELL)
    given = built.pictures / "3.png", tmp_path / "edited.txt", built.pictures, built.sentences
    lines = run_command("predict", *given, "--bundle", built.bundle, "--json").out.splitlines()
    said = [json.loads(line)["sentence"] for line in lines]
    assert said == [ILL, WELL, *read_data(built.sentences).texts * 2]
    assert f"Read from: {ILL}" in run_command("predict", given[0], "--bundle", built.bundle).out


def test_served_an_edit_changes_the_label_and_the_sentence_is_the_case(built, tmp_path):
    picture, text = built.pictures / "3.png", {"Content-Type": "text/plain"}
    with (
        server_process(built.bundle, http_port=0, cases=tmp_path / "cases.db") as server,
        Client(server.address) as client,
    ):
        first = client.predict(picture, heat_maps=True, case_id="a")
        edited = client.predict(text=first.sentence.removesuffix(" and a cough"), case_id="a")
        assert [(each.sentence, each.label) for each in (first, edited)] == [
            (ILL, "ill"),
            (WELL, "well"),
        ]
        assert len(first.heat_maps.spans) == len(ILL.split())
        assert client.intervene(first, {"cough": False}).label == "well"
        assert client.confirm(edited).key != client.confirm(first).key
        for body, headers, sentence in (
            (picture.read_bytes(), {}, ILL),
            (WELL.encode(), text, WELL),
        ):
            reply = http_request(server, "POST", "/v1/predict", body, headers)
            assert reply.json["prediction"]["sentence"] == sentence
        with pytest.raises(ConceptServeError, match="image"):
            client.predict(b"no picture")


def test_a_run_that_continues_on_edited_texts_keeps_its_captioner(built, tmp_path):
    edits = [{"text": text, "label": label} for text, label in ((ILL, "ill"), (WELL, "well"))]
    rows = [row | {"split": split} for row in edits for split in ("train", "train", "val")]
    config = TrainConfig(start_from=built.run, epochs=1)
    run = train(write_labels(tmp_path / "edited", rows), tmp_path / "run", config)
    assert run._record.captioner.prompt == PROMPT


def test_export_refuses_a_captioner_that_no_longer_writes_what_it_did(built, tmp_path, monkeypatch):
    run = shutil.copytree(built.run, tmp_path / "run")
    record = json.loads((run / "config.json").read_text())
    record["captioner"]["test_sentence"] = "something else"
    (run / "config.json").write_text(json.dumps(record))
    # The very graphs that it would trace again.
    traced = iter(built.bundle / name for name in (_graphs.PICTURE_FILE, _graphs.WORDS_FILE))
    monkeypatch.setattr(_graphs, "to_onnx", lambda *_, **__: onnx.load(next(traced)))
    with pytest.raises(ConceptError, match="said 'something else'"):
        export(run, tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def test_class_folders_are_captioned_and_no_picture_is_looked_at_twice(
    built, run_command, tmp_path, monkeypatch
):
    for name, red in (("hot", 1), ("cold", 0)):
        (tmp_path / "in" / name).mkdir(parents=True)
        Image.fromarray(picture_of(red, 0, 500)).save(tmp_path / "in" / name / "a.png")
    monkeypatch.setenv("CONCEPTSERVE_CACHE", str(tmp_path / "cache"))
    command = "data", "caption", tmp_path / "in", "--captioner", built.captioner, "--prompt", PROMPT
    assert "2 sentences, of which 2 differ" in run_command(*command, "--out", tmp_path / "a").out
    one, other = (tmp_path / "cache/features").iterdir()
    swapped = other.read_bytes(), one.read_bytes()
    one.write_bytes(swapped[0])
    other.write_bytes(swapped[1])
    run_command(*command, "--out", tmp_path / "b")
    rows = (tmp_path / "b/labels.csv").read_text("utf-8-sig").splitlines()
    assert rows == ["text,label", f"{WELL},cold", f"{SENTENCES[0, 0]},hot"]
    assert "--tune needs a label" in run_command(*command, "--tune", "--out", tmp_path / "c").err


def test_the_most_telling_sentence_names_what_the_class_shares_and_not_what_is_rare():
    labels = np.arange(40) % 2
    telling = [f"a {('red', 'blue')[label]} bird" for label in labels]
    drawn = [["", f"bird number{at}", said] for at, said in enumerate(telling)]
    drawn[7][0] = "a red bird"
    assert _tuning.most_telling(np.array(drawn), labels) == telling


def test_a_captioner_learns_the_chosen_sentences_and_moves_with_its_folder(
    built, tmp_path, monkeypatch
):
    # This captioner draws only the sentence that it knows, so the test chooses another for it.
    monkeypatch.setattr(_tuning, "_RATE", 0.02)
    monkeypatch.setattr(_tuning, "_EPOCHS", 15)
    learned, learn = [], _tuning._learn

    def with_new_sentences(captioner, seen, drawn):
        learned.append(len(drawn))
        said = captioner.write(seen)
        learn(captioner, seen, ["a fever at night" if each == ILL else each for each in said])

    monkeypatch.setattr(_tuning, "_learn", with_new_sentences)
    out = tmp_path / "tuned"
    sentences = caption_folder(built.pictures, out, str(built.captioner), PROMPT, tune=True)
    assert learned == [len(read_data(out).split("train"))] == [40]
    assert sentences[:4] == [*list(SENTENCES.values())[:3], "a fever at night"]

    moved = read_captioning(out.rename(tmp_path / "moved"))
    assert (
        caption_folder(built.pictures, tmp_path / "again", moved.model, moved.prompt) == sentences
    )


def test_what_cannot_be_captioned_is_refused_by_name(built, run_command, tmp_path):
    def refusal(data, captioner=built.captioner, prompt=PROMPT):
        flags = "--captioner", captioner, "--prompt", prompt, "--out", tmp_path / "out"
        ended = run_command("data", "caption", data, *flags)
        assert (ended.code, (tmp_path / "out").exists()) == (1, False)
        return ended.err

    assert "has no column 'image'" in refusal(built.sentences)
    assert "is a bert model" in refusal(built.pictures, text_encoder(tmp_path / "bert"))
    assert "no mark such as <image>" in refusal(built.pictures, prompt="<image> and?")
    damaged = shutil.copytree(built.pictures, tmp_path / "damaged")
    (damaged / "59.png").write_bytes(b"no picture")
    assert "59.png" in refusal(damaged)
    both = write_labels(tmp_path / "both", [{"image": "a.png", "text": "x", "label": "a"}])
    assert "has a column `text` already" in refusal(both)
