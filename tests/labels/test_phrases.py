"""Concepts from phrases: the file, the three families, and the checks against random words."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import snapshot_download

from conceptserve import Client
from conceptserve_dataio import read_data
from conceptserve_evaluate import evaluate
from conceptserve_runtime import ConceptError, Schema
from conceptserve_train import Batch, Fitted, Objective, TrainConfig, load_run, train
from conceptserve_train._data import read_phrases
from conceptserve_train._families import ScoredPhrases, family_options, find_family
from tests.support.inputs import write_labels
from tests.support.servers import http_rpc, server_process
from tests.support.training import FEATURES, TINY_BACKBONE, image_folder
from tests.support.unlabelled import UNLABELLED, phrase_config, tiny_clip, unlabelled_model

CLASSES = ("Blue_Jay", "wren")


def phrases_in(tmp_path, content):
    (path := tmp_path / "phrases.txt").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return [(each.name, each.text, each.classes) for each in read_phrases(path, CLASSES, None)]


@pytest.mark.parametrize(
    "content",
    [
        "a crest\nlong, grey café legs",
        "\ufeffa crest\r\n\r\n  long,  grey café legs \r\n",
        'phrase\n"a crest"\n"long, grey café legs",,\n',
        "# For birds\n- a crest\n2. long, grey cafe\u0301 legs\nA Crest\n",
        "a crest\rlong,\u00a0grey café legs\r".encode("cp1252"),
        "a crest\r\nlong, grey café legs\r\n".encode("utf-16"),
    ],
)
def test_a_list_as_people_save_it_gives_the_same_phrases(tmp_path, content):
    assert [name for name, *_ in phrases_in(tmp_path, content)] == [
        "a crest",
        "long, grey café legs",
    ]


def test_a_phrase_can_have_a_name_and_belong_to_classes(tmp_path, caplog):
    text = "wing::dark_brown\n[blue jay]\ncrest = a tall crest\n"
    text += "[wren]\ncrest = a tall crest\n[all]\nwren-like"
    assert phrases_in(tmp_path, text) == [
        ("wing::dark_brown", "wing dark brown", []),
        ("crest", "a tall crest", [0, 1]),
        ("wren-like", "wren-like", []),
    ]
    assert "1 phrase(s) name a class, such as 'wren-like'" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# nothing\n", "holds no phrase"),
        ("a\n[wern]\nb", "line 2: the data has no class 'wern'. Did you mean 'wren'"),
        ("a = b\na = c", "line 2: 'a' has another phrase"),
        ("a\ncrest =", "line 2: 'crest =' is not PHRASE"),
        ("a\nb\0", "line 2 has the control character"),
        pytest.param("word " * 100, "line 1 has over 400 characters", id="long"),
        pytest.param("\n".join(f"p{n}" for n in range(5001)), "more than 5,000", id="many"),
    ],
)
def test_a_slip_in_the_list_is_named(tmp_path, content, message):
    with pytest.raises(ConceptError, match=message):
        phrases_in(tmp_path, content)


def test_a_phrase_finds_its_labels_by_name_or_by_its_words(tmp_path):
    rows = [
        {"x": 1, "label": k, "has_wing": w, "Crest": c}
        for k, w, c in [("a", "brown", 1), ("b", "grey", 0)]
    ]
    data = read_data(write_labels(tmp_path, rows), features=["x"])
    found = data._with_unsupervised(
        ["crest", "a grey wing", "has_wing::brown", "has_wing"], "phrase"
    )
    np.testing.assert_array_equal(found.concepts, [[1, 0, 1, np.nan], [0, 1, 0, np.nan]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"family": "mixcem"},
            "'mixcem' does not take --concept-texts FILE.* label-free, labo",
        ),
        ({"family": "labo", "concept_texts": None}, "'labo' needs --concept-texts"),
        ({"family": "labo", "backbone": "timm/resnet50"}, "Leave out --backbone"),
        ({"discover": 2}, "not both"),
        ({"task": "grade", "grades": ("none", "one", "both")}, "cannot train with --task grade"),
        ({"features": ("red",)}, "scores its phrases on pictures"),
    ],
)
def test_settings_that_do_not_go_with_phrases_are_refused(image_data, tmp_path, settings, message):
    with pytest.raises(ConceptError, match=message):
        train(
            image_data,
            tmp_path / "run",
            TrainConfig(**{"concept_texts": some_phrases(tmp_path)} | settings),
        )
    assert not (tmp_path / "run").exists()


def some_phrases(folder, text="red\n"):
    (folder / "phrases.txt").write_text(text)
    return folder / "phrases.txt"


def fitted_family(name, scores, labels, owners=None, **options):
    """A family on given scores [N, K], of which the first half trains."""
    count, classes = scores.shape[1], int(labels.max()) + 1
    schema = Schema.from_names(map(str, range(classes)), map(str, range(count)))
    blank = torch.full_like(scores, torch.nan)
    train, val = map(Batch.of, scores.chunk(2), blank.chunk(2), labels.chunk(2))
    fitted = Fitted(lambda: train, val, Objective(TrainConfig(), blank, labels, classes))
    owners = torch.zeros(count, classes) if owners is None else owners
    phrases = ScoredPhrases(torch.eye(count), owners, train.h, val.h)
    family = find_family(name)(schema, count, family_options(name, options)).eval()
    family.fit_phrases(phrases, phrases.vectors, fitted)
    return family.requires_grad_(False), phrases, fitted


@pytest.mark.parametrize("name", ["pcbm", "label-free"])
def test_the_label_layer_gives_idle_phrases_exactly_no_weight(name):
    torch.manual_seed(0)
    scores = torch.randn(1200, 12)
    weights = fitted_family(name, scores, (scores[:, 0] > 0).long())[0].label_layer.weight
    assert weights[1, 0] > 0.5
    assert (weights[:, 1:] == 0).float().mean() > 0.8


def test_labo_learns_from_one_picture_a_class_by_whose_phrases_are_whose():
    torch.manual_seed(0)
    owners, labels = torch.eye(8).repeat(3, 1), torch.arange(816) % 8
    scores = owners.T[labels] + 0.8 * torch.randn(816, 24)

    def accuracy(given):
        family = fitted_family("labo", scores[:16], labels[:16], given)[0]
        return (family.uncorrected_logits(scores[16:]).argmax(dim=1) == labels[16:]).float().mean()

    assert accuracy(owners) > accuracy(0 * owners) + 0.15 > accuracy(owners.roll(1, 1)) + 0.15


def test_labo_keeps_a_classs_telling_phrases_and_all_that_have_no_class():
    torch.manual_seed(0)
    labels, scores = torch.arange(400) % 2, torch.randn(400, 7)
    scores[:, 1] += 3 * (labels == 0)
    scores[:, 5] += 3 * (labels == 1)
    owners = torch.tensor([[1.0, 0]] * 3 + [[0, 1]] * 3 + [[0, 0]])
    family, phrases, fitted = fitted_family("labo", scores, labels, owners, phrases_per_class=1)
    assert {*family.leave_out(phrases, phrases, phrases.val, fitted, family.options)} == {
        0,
        2,
        3,
        4,
    }


def test_label_free_drops_what_no_picture_shows_and_what_the_backbone_cannot_see():
    torch.manual_seed(0)
    h = torch.randn(600, 4)
    family, _, fitted = fitted_family("label-free", h, (h[:, 0] > 0).long())
    scores = torch.stack([h[:, 0] + h[:, 1], torch.randn(600), h[:, 2] - 9], dim=1)
    phrases, random = (
        ScoredPhrases(None, None, *s.chunk(2)) for s in (scores, 0.5 * torch.randn(600, 50))
    )
    projected = fitted.val.h @ family.directions(phrases, fitted).T
    dropped = family.leave_out(phrases, random, projected, fitted, family.options)
    assert {at: why.split()[-1] for at, why in dropped.items()} == {
        1: "(least_similarity)",
        2: "(least_presence)",
    }


@pytest.mark.slow
def test_the_command_reports_random_words_and_each_auc_and_is_not_run_twice(
    run_command, image_data, tmp_path
):
    texts = some_phrases(tmp_path, "red\n[one]\nstone\nriver\napple\n")
    command = (
        "train",
        image_data,
        "--out",
        tmp_path / "run",
        "--concept-texts",
        texts,
        "--family",
        "labo",
    )
    command += ("--vision-language-model", tiny_clip(), "--option", "phrases_per_class=2")
    first = run_command(*command)
    assert re.search(r"on random words has an accuracy of [01]\.\d+, against", first.out), first.err
    assert re.search(r"\n  (1.000|0.99\d)  red\n2 concept\(s\) have no labels", first.out)
    kept = load_run(tmp_path / "run")._record.task.concepts
    assert len(kept) == 3

    written = (tmp_path / "run/weights.safetensors").stat().st_mtime_ns
    assert run_command(*command).out == first.out
    assert (tmp_path / "run/weights.safetensors").stat().st_mtime_ns == written
    texts.write_text("red\n" + "a " * 9)
    assert "different phrases" in run_command(*command).err
    assert "has 10 tokens" in run_command(*command, "--overwrite").err


@pytest.mark.slow
def test_the_concepts_labels_change_no_weight(image_data, tmp_path):
    bare = shutil.copytree(image_data, tmp_path / "bare")
    lines = (bare / "labels.csv").read_text().splitlines()
    (bare / "labels.csv").write_text("\n".join(line.rsplit(",", 2)[0] for line in lines))
    runs = [
        train(data, tmp_path / f"run-{data.name}", phrase_config(**TINY_BACKBONE))
        for data in (image_data, bare)
    ]
    torch.testing.assert_close(*(run._network.state_dict() for run in runs))
    aucs = [run.metrics["without_labels"]["concept_aucs"]["red"] for run in runs]
    assert aucs == [pytest.approx(1, abs=0.02), None]


@pytest.mark.slow
def test_a_bundle_holds_no_text_encoder_and_a_run_opens_without_the_model(tmp_path):
    model = unlabelled_model("labo")
    names = [each.name for each in onnx.load(model.bundle / "encoder.onnx").graph.initializer]
    assert any("vision_model" in name for name in names)
    assert not any("text" in name for name in names)
    run = shutil.copytree(model.run, tmp_path / "run")
    (run / "config.json").write_text(
        (run / "config.json").read_text().replace(str(tiny_clip()), "gone")
    )
    assert not any("text" in name for name in load_run(run)._network.state_dict())


@pytest.mark.slow
def test_a_concept_that_nobody_checked_is_marked_wherever_it_is_shown(run_command, tmp_path):
    for way in UNLABELLED:
        shutil.copytree(unlabelled_model(way).bundle, tmp_path / "models" / way)
    model, row = unlabelled_model("labo"), dict.fromkeys(FEATURES, 1.0)
    picture = model.data / "images/0.png"
    with (
        server_process(tmp_path / "models", http_port=0) as served,
        Client(served.address) as client,
    ):
        info = client.get_model("labo")
        assert info.unchecked_concepts == ("a blue square", "the grain")
        assert info.concept_checks == {"red": pytest.approx(1, abs=0.02)}
        described = http_rpc(served, "GetModel", {"name": "senn"}).json["model"]
        assert described["uncheckedConcepts"] == described["concepts"]
        for way, settings in UNLABELLED.items():
            given = {"features": row} if "discover" in settings else {"image": picture}
            first = client.predict(**given, model=way)
            opposite = {name: p < 0.5 for name, p in first.concepts.items()}
            assert client.intervene(first, opposite).probabilities != first.probabilities

    printed = run_command("predict", picture, "--bundle", model.bundle).out
    assert re.findall(r"\d  (.*)  \(unchecked\)", printed) == ["a blue square", "the grain"]
    result = evaluate(model.bundle, model.data, report=tmp_path / "card.html")
    report = json.loads((model.run / "metrics.json").read_text())["without_labels"]
    assert result.control == {key: report[key] for key in ("random", "accuracy", "random_accuracy")}
    card = " ".join((tmp_path / "card.html").read_text().split())
    assert "Nobody has checked 2 of the 3 concepts" in card
    assert "with random words" in card


@pytest.mark.slow
def test_siglip_itself_tells_red_from_blue(tmp_path):
    try:
        snapshot_download(TrainConfig().vision_language_model)
    except Exception as error:  # The hub's client raises many kinds.
        pytest.skip(f"SigLIP cannot be downloaded here: {error!r}")
    texts = some_phrases(
        tmp_path, "red = an orange or pink colour\nblue = a blue or purple colour\n"
    )
    config = TrainConfig(concept_texts=texts, family="pcbm")
    report = train(image_folder(tmp_path / "data", 25), tmp_path / "run", config).metrics[
        "without_labels"
    ]
    assert min(report["concept_aucs"].values()) > 0.9
