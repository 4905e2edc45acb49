import numpy as np
import onnx
import pytest
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from conceptserve_dataio import read_data
from conceptserve_evaluate import evaluate
from conceptserve_export import wrap
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._decision._engine import Engine
from tests.support.training import FEATURES, table_folder

pytestmark = pytest.mark.slow

MEAN, STD = [1e5, 0, 0, 0, 0], [1e4, 1, 1, 1, 1]


def onnx_file(path, body, **constants):
    """As an older exporter writes it: opset 13, and a batch of one."""
    header = '<ir_version: 7, opset_import: ["" : 13]> net (float[1, 5] x) => (float[1, 3] y)'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    for name, values in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    onnx.save(model, path)
    return path


def test_an_onnx_classifier_keeps_its_answers_and_corrections_raise_its_accuracy(tmp_path):
    folder = table_folder(tmp_path / "data", noise=0.4)
    data = read_data(folder, features=FEATURES)
    rows = (data.features - MEAN) / STD
    black_box = LogisticRegression().fit(rows, 2 - data.labels)  # Its order is c, b, a.
    body = "h = Identity(x) z = MatMul(h, w) logits = Add(b, z) y = Softmax(logits)"
    file = onnx_file(tmp_path / "m.onnx", body, w=black_box.coef_.T, b=black_box.intercept_)

    out = tmp_path / "bundle"
    wrap(file, folder, out, classes="cba", features=FEATURES, mean=MEAN, std=STD)
    model, result = ConceptModel(out), evaluate(out, folder, mode="as-trained")

    for row, expected in zip(data.features[:20], black_box.predict_proba(rows[:20]), strict=True):
        answer = model.predict(features=dict(zip(FEATURES, row, strict=True)), mode="as-trained")
        assert answer.probabilities == pytest.approx(
            dict(zip("cba", expected, strict=True)), abs=1e-5
        )
    assert result.curve[-1].accuracy > result.task_accuracy + 0.05


def test_fine_tuning_replaces_a_last_layer_that_ignores_a_concept(
    run_command, table_data, tmp_path
):
    weights = np.zeros((5, 3))
    weights[4, 2] = 3  # It sees the shape, and not the size.
    body = "h = Identity(x) z = MatMul(h, w) y = Add(b, z)"
    file = onnx_file(tmp_path / "m.onnx", body, w=weights, b=[1, 1, 0])
    flags = ["--data", table_data, "--out", tmp_path / "b", "--features", ",".join(FEATURES)]
    scaling = ["--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))]
    result = run_command("wrap", file, *flags, *scaling, "--fine-tune")

    assert result.code == 0, result.err
    assert evaluate(tmp_path / "b", table_data, mode="as-trained").curve[-1].accuracy > 0.95


def test_the_command_wraps_pytorch_weights_with_their_normalisation(
    run_command, image_data, tmp_path
):
    torch.manual_seed(0)
    net = timm.create_model("test_resnet", num_classes=3).eval()
    torch.save(net.state_dict(), tmp_path / "net.pt")
    flags = ["--data", image_data, "--out", tmp_path / "b", "--backbone", "timm/test_resnet"]
    assert "normalisation" in run_command("wrap", tmp_path / "net.pt", *flags).err
    scaling = ["--image-size", 32, "--mean", "0.1,0.5,0.9", "--std", "0.02"]
    result = run_command("wrap", tmp_path / "net.pt", *flags, *scaling)
    assert result.code == 0, result.err

    pixels = np.array(Image.open(image_data / "images/0.png").resize((32, 32)))
    x = (torch.tensor(pixels)[None] / 255 - torch.tensor([0.1, 0.5, 0.9])) / 0.02
    engine = Engine(tmp_path / "b")
    (encoded,) = engine.encode([engine.prepare(pixels)])
    (outcome,) = engine.decide([engine.review(encoded, mode="as-trained")])
    expected = net(x.permute(0, 3, 1, 2)).softmax(dim=1)[0].detach()
    np.testing.assert_allclose(outcome.class_probs, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "classes", "message"),
    [
        ("z = MatMul(x, w) y = Relu(z)", None, "it ends in Relu"),
        ("y = MatMul(x, w)", "abcd", "it has 3 classes, and the data 4"),
        ("y = MatMul(x, w)", "abd", "the data's included"),
    ],
)
def test_a_classifier_that_does_not_fit_is_refused(table_data, tmp_path, body, classes, message):
    file = onnx_file(tmp_path / "m.onnx", body, w=np.ones((5, 3)))
    with pytest.raises(ConceptError, match=message):
        wrap(file, table_data, tmp_path / "bundle", features=FEATURES, classes=classes)


def test_classes_that_are_numbers_are_in_the_order_of_their_names_by_default(table_data, tmp_path):
    """As torchvision's ImageFolder, and so most classifiers, have them."""
    text = (table_data / "labels.csv").read_text()
    for letter, number in zip("abc", (1, 2, 10), strict=True):
        text = text.replace(f"\n{letter},", f"\n{number},")
    (tmp_path / "labels.csv").write_text(text)
    file = onnx_file(tmp_path / "m.onnx", "h = Identity(x) y = MatMul(h, w)", w=np.eye(5, 3))
    bundle = wrap(file, tmp_path, tmp_path / "bundle", features=FEATURES, mean=MEAN, std=STD).path
    assert ConceptModel(bundle).schema.classes == ("1", "10", "2")
