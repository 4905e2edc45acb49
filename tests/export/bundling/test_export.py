import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from conceptserve_export import export
from conceptserve_export._bundling._parity import Parity, require_parity
from conceptserve_export._graphs import _encoder
from conceptserve_export._graphs._encoder import split_encoder
from conceptserve_runtime import ConceptError, ConceptModel, Schema
from conceptserve_train import Datasets, TrainConfig, load_run, train
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

PRECISIONS = ("fp32", "fp16", "int8")


@pytest.fixture(scope="module")
def exported(image_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    return {p: export(image_run.path, folder / p, precision=p) for p in PRECISIONS}


def session(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("size", [1, 5])
def test_the_graphs_follow_the_contract_at_any_batch_size(exported, image_run, precision, size):
    encoder, head = (session(exported[precision].path / f"{g}.onnx") for g in ("encoder", "head"))
    images = np.random.default_rng(0).integers(0, 256, (size, 32, 32, 3), dtype=np.uint8)
    probs, context = encoder.run(["concept_probs", "context"], {"image": images})
    mask = np.tile(np.float32([1, 0]), (size, 1))
    feed = {"concept_probs": probs, "context": context, "mask": mask, "values": 0.25 + 0 * mask}
    logits, concepts = head.run(["logits", "concepts"], feed)

    assert [value.name for value in head.get_inputs()] == list(feed)
    assert (probs.dtype, context.ndim, logits.shape) == (np.float32, 2, (size, 3))
    np.testing.assert_array_equal(concepts, np.where(mask, 0.25, probs))
    backbone, _ = split_encoder((exported[precision].path / "encoder.onnx").read_bytes())
    (h,), network = session(backbone).run(None, {"image": images}), image_run._network
    encoded = network.family.encode(network.neck(torch.from_numpy(h)))
    corrections = (torch.from_numpy(feed[name]) for name in ("mask", "values"))
    expected = network.family.head(*encoded, *corrections)["logits"]
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-4)


def test_lower_precisions_really_store_their_weights_so(exported):
    def type_of_largest_weight(precision):
        graph = onnx.load(exported[precision].path / "encoder.onnx").graph
        return max(map(onnx.numpy_helper.to_array, graph.initializer), key=np.size).dtype

    assert list(map(type_of_largest_weight, PRECISIONS)) == [np.float32, np.float16, np.int8]


def test_every_precision_accepts_the_states_of_the_others(exported, image_data):
    first = ConceptModel(exported["int8"].path).predict(image_data / "images/4.png")
    again = ConceptModel(exported["fp16"].path).intervene(first, {})
    assert again.probabilities == first.probabilities


def test_a_bundle_is_four_files_with_no_local_path(exported):
    files = sorted(exported["int8"].path.iterdir())
    names = ["encoder.onnx", "head.onnx", "manifest.json", "selftest.npz"]
    assert [file.name for file in files] == names
    for place in (ROOT, Path(torch.__file__).parent, files[0].parent):
        assert not any(str(place).encode() in file.read_bytes() for file in files)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_command_exports_a_table_model(run_command, table_run, tmp_path, precision):
    out = tmp_path / "patients" / "2"
    result = run_command("export", table_run.path, "--out", out, "--precision", precision)
    assert result.code == 0, result.err
    assert "all concepts corrected" in result.out
    assert "Largest difference in a logit" in result.out

    model = ConceptModel(out)
    answer = model.predict(features={"x0": 110_000, "x1": 0, "x2": 1, "x3": 0, "x4": 0})
    assert (model.name, answer.label) == ("patients", "b")
    assert model.intervene(answer, {"shape": "tall", "big": False}).concepts["shape::flat"] == 0


def test_a_graph_that_differs_from_pytorch_is_refused_and_the_old_bundle_kept(
    table_run, tmp_path, monkeypatch
):
    export(table_run, tmp_path / "bundle")
    before = (tmp_path / "bundle/manifest.json").read_text()
    faithful = _encoder.to_onnx

    def slightly_wrong(*arguments):
        model = faithful(*arguments)
        weight = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
        changed = onnx.numpy_helper.to_array(weight) * np.float32(1.01)
        weight.CopyFrom(onnx.numpy_helper.from_array(changed, weight.name))
        return model

    monkeypatch.setattr(_encoder, "to_onnx", slightly_wrong)
    with pytest.raises(ConceptError, match="logits differ from PyTorch's"):
        export(table_run, tmp_path / "bundle")
    assert (tmp_path / "bundle/manifest.json").read_text() == before
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]


def test_a_lower_precision_may_lose_one_point_and_no_more():
    require_parity(Parity(100, 0.5, {"concept AUC": (0.97, 0.96)}), "int8")
    with pytest.raises(ConceptError, match=r"int8 loses 1\.10 points of concept AUC"):
        require_parity(Parity(100, 0.5, {"concept AUC": (0.97, 0.959)}), "int8")


def test_a_folder_with_other_files_is_never_replaced(table_run, tmp_path):
    (tmp_path / "thesis.txt").write_text("precious")
    with pytest.raises(ConceptError, match="left alone"):
        export(table_run, tmp_path)
    assert (tmp_path / "thesis.txt").read_text() == "precious"


def test_data_that_moved_is_asked_for(run_command, table_run, table_data, tmp_path):
    config = shutil.copytree(table_run.path, tmp_path / "run") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"data": str(tmp_path / "gone")}))
    command = ("export", config.parent, "--out", tmp_path / "bundle")

    assert "Give it with --data" in run_command(*command).err
    assert run_command(*command, "--data", table_data).code == 0


def own_module():
    layers = torch.nn
    return layers.Sequential(layers.AdaptiveAvgPool2d(1), layers.Conv2d(3, 16, 1), layers.Tanh())


def own_datasets(shift=0.0):
    torch.manual_seed(0)
    concepts = torch.randint(2, (200, 3)).float()
    images = 0.8 * concepts[:, :, None, None] + 0.2 * torch.rand(200, 3, 6, 9) + shift
    items = torch.utils.data.TensorDataset(images, concepts, concepts[:, 0].long())
    schema = Schema.from_names(["cold", "warm"], ["red", "green", "blue"])
    train_items, val_items = torch.utils.data.random_split(items, [150, 50])
    return Datasets(schema=schema, train=train_items, val=val_items)


def test_a_users_own_module_and_dataset_train_and_export(image_data, tmp_path):
    config = TrainConfig(epochs=20, learning_rate=0.02)
    train(own_datasets(), tmp_path / "run", config, backbone=own_module())
    with pytest.raises(ConceptError, match=r"your own nn\.Module"):
        load_run(tmp_path / "run")

    run = load_run(tmp_path / "run", backbone=own_module())
    parity = export(run, tmp_path / "bundle", data=own_datasets()).parity

    assert parity.scores["task accuracy, no concepts corrected"] == (1, 1)
    assert session(tmp_path / "bundle/encoder.onnx").get_inputs()[0].shape[1:] == [6, 9, 3]


def test_a_dataset_that_normalises_is_refused_because_the_server_would_not(tmp_path):
    with pytest.raises(ConceptError, match="Move the normalisation"):
        train(own_datasets(shift=-0.5), tmp_path, backbone=own_module())
