"""`train --teacher RUN`."""

import copy
import csv
import shutil

import pytest
import torch

from conceptserve_export import export
from conceptserve_runtime import ConceptError, ConceptModel, Schema
from conceptserve_train import TrainConfig, load_run, train
from conceptserve_train._families import Batch
from conceptserve_train._runs import build_network
from conceptserve_train._training._distillation import DistillationLoss
from conceptserve_train._training._module import SaveCheckpoint
from tests.support.families import VARIANTS
from tests.support.inputs import image_row_folder
from tests.support.training import SHAPES, TINY_BACKBONE

pytestmark = pytest.mark.slow

LIGHT = {"backbone": "timm/test_efficientnet", "pretrained": False, "batch_size": 16}


def student_of(teacher, **settings):
    return TrainConfig(**{"teacher": teacher.path, **LIGHT, "epochs": 1, **settings})


@pytest.fixture(scope="module")
def student(image_run, image_data, tmp_path_factory):
    """Its data has labels and no concepts, and its teacher is gone."""
    folder = tmp_path_factory.mktemp("student")
    data = shutil.copytree(image_data, folder / "data")
    with (image_data / "labels.csv").open() as file:
        rows = [row[:3] for row in csv.reader(file)]
    (data / "labels.csv").write_text("\n".join(map(",".join, rows)))
    teacher = load_run(shutil.copytree(image_run.path, folder / "teacher"))
    train(data, folder / "run", student_of(teacher, epochs=16, learning_rate=0.005))
    shutil.rmtree(teacher.path)
    return load_run(folder / "run")


@torch.no_grad()
def test_a_student_gives_its_teachers_concepts_context_and_corrected_logits(student, image_run):
    colours = torch.tensor([[30, 110, 30], [180, 110, 30], [30, 110, 180], [180, 110, 180]])
    noise = torch.randint(-20, 20, (4, 32, 32, 3), generator=torch.Generator().manual_seed(0))
    pictures = (colours[:, None, None] + noise).to(torch.uint8)

    def answers(run):
        p, context = run._network(pictures)
        red_is_said = torch.tensor([[1.0, 0]] * 4)
        logits = run._network.family.head(p, context, red_is_said, red_is_said)["logits"]
        return p, context, logits

    (p, *ours), (teachers_p, *theirs) = answers(student), answers(image_run)
    assert (p > 0.5).tolist() == (teachers_p > 0.5).tolist()
    for own, wanted in zip(ours, theirs, strict=True):
        assert torch.cosine_similarity(own.flatten(), wanted.flatten(), dim=0) > 0.9


def test_a_student_is_exported_guarded_corrected_and_explained(student, image_data, tmp_path):
    exported = export(student, tmp_path / "bundle", data=image_data)
    model = ConceptModel(exported.path)
    first = model.predict(image_data / "images/4.png")
    assert exported.parity.scores["concept AUC"][1] > 0.95
    assert model.intervene(first, {"red": True, "blue": True}).label == "both"
    assert model.intervene(first, {"red": False, "blue": False}).label == "none"
    assert {"heat_maps", "shift_score"} <= {*model.schema.extras}


def test_a_student_is_continued_without_its_teacher(student, image_data, tmp_path):
    run = train(image_data, tmp_path, TrainConfig(start_from=student.path, epochs=1))
    assert run._record.config.backbone == LIGHT["backbone"]
    assert load_run(tmp_path).metrics["validation"]["task_accuracy"] > 0.9


def test_an_interrupted_student_with_growing_pictures_resumes_to_the_same_weights(
    image_run, image_data, tmp_path, monkeypatch
):
    config = student_of(image_run, epochs=3, early_image_size=16)
    whole, save = train(image_data, tmp_path / "whole", config), SaveCheckpoint.on_train_epoch_end

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(SaveCheckpoint, "on_train_epoch_end", save_and_stop)
        for _ in range(2):  # After an early epoch, and after one with the first layers held.
            with pytest.raises(KeyboardInterrupt):
                train(image_data, tmp_path / "stopped", config)
    resumed = train(image_data, tmp_path / "stopped", config)
    torch.testing.assert_close(resumed._network.state_dict(), whole._network.state_dict())


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_teacher_may_read_a_row_too_or_be_frozen(tmp_path, is_frozen):
    data = image_row_folder(tmp_path / "data", 80)
    settings = {"input": "image", "features": ("age", "ward"), "freeze_backbone": is_frozen}
    teacher = train(data, tmp_path / "teacher", TrainConfig(**TINY_BACKBONE, **settings, epochs=1))
    train(data, tmp_path / "student", student_of(teacher))
    again = load_run(tmp_path / "student")
    assert again._network.width == teacher._network.width
    assert again._record.feature_names == teacher._record.feature_names
    assert not again._record.config.freeze_backbone


@pytest.mark.parametrize("variant", VARIANTS)
def test_in_every_family_the_loss_is_least_at_the_teachers_features(variant):
    torch.manual_seed(0)
    schema = Schema.from_names("abc", ["big", "dark", *(f"shape::{each}" for each in SHAPES)])
    (family, options), h = VARIANTS[variant], torch.randn(16, 8)
    config = TrainConfig(family=family, options=options)
    teacher = build_network(config, schema, torch.nn.Identity(), h).family
    distillation, student = DistillationLoss(teacher, h), copy.deepcopy(teacher)
    concepts, labels = torch.eye(5)[2 + torch.arange(16) % 3], torch.arange(16) % 3

    def loss(features):
        return distillation(student, Batch.of(features, concepts, labels), h)

    off = (h + torch.randn_like(h)).requires_grad_()
    loss(off).backward()
    assert loss(h) < loss(h + 0.3 * (off - h)) < loss(off)
    assert (off.grad * (off - h)).sum() > 0
    assert all(each.grad is None for each in distillation.parameters())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--family", "cbm"], "`family` cannot be 'cbm'"),
        (["--freeze-backbone"], "leave out --freeze-backbone"),
        (["--from", "TEACHER"], "--from or --teacher, not both"),
        (["--out", "TEACHER", "--overwrite"], "is the teacher, and is kept as it is"),
        (["--teacher", "TABLE"], "needs a model of pictures"),
        (["--teacher", "nowhere"], "nowhere"),
    ],
)
def test_what_cannot_be_distilled_is_refused(
    image_run, table_run, image_data, run_command, tmp_path, flags, message
):
    runs = {"TEACHER": image_run.path, "TABLE": table_run.path}
    given = [runs.get(flag, flag) for flag in ("--teacher", "TEACHER", *flags)]
    result = run_command("train", image_data, "--out", tmp_path / "run", *given)
    assert (result.code, (tmp_path / "run").exists()) == (1, False)
    assert message in result.err


def test_a_teacher_that_was_trained_again_is_not_taken_for_the_old_one(image_data, tmp_path):
    def teacher(seed):
        config = TrainConfig(**TINY_BACKBONE, epochs=1, seed=seed)
        return train(image_data, tmp_path / "teacher", config, overwrite=True)

    train(image_data, tmp_path / "student", student_of(teacher(0)))
    with pytest.raises(ConceptError, match="weights of the teacher"):
        train(image_data, tmp_path / "student", student_of(teacher(1)))
