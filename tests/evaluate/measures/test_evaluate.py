import pytest

from conceptserve_evaluate import evaluate
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._onnx._graphs import Graphs
from tests.support.bundles import SCHEMA, picture

SAMPLES = 70
COLUMNS = ("colour::blue", "cell_size", "granularity", "colour::red")


def truth_of(row):
    cells = (row % 2, ("small", "medium", "big")[row // 2 % 3], ("yes", "no", "")[row % 3], 0)
    return dict(zip(COLUMNS, cells, strict=True))


@pytest.fixture(scope="module")
def answers(image_bundle):
    """Each picture's label before and after its corrections, asked one at a time."""
    model = ConceptModel(image_bundle, device="cpu")
    pairs = []
    for row in range(SAMPLES):
        first = model.predict(picture(row))
        known = {name: value for name, value in truth_of(row).items() if value != ""}
        pairs.append((first.label, model.intervene(first, known).label))
    return pairs


@pytest.fixture(scope="module")
def data(tmp_path_factory, answers):
    """Labelled with the fully corrected answers, so that the curve has to end at 1."""
    folder = tmp_path_factory.mktemp("data")
    lines = [",".join(["image", "label", "split", *COLUMNS])]
    for row, (_, label) in enumerate(answers):
        (folder / f"{row}.png").write_bytes(picture(row))
        lines.append(",".join(map(str, [f"{row}.png", label, "test", *truth_of(row).values()])))
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def test_the_curves_ends_are_what_single_requests_give(image_bundle, data, answers):
    result = evaluate(image_bundle, data, device="cpu")

    uncorrected = sum(before == after for before, after in answers) / SAMPLES
    assert result.samples == SAMPLES
    assert result.task_accuracy == result.curve[0].accuracy == uncorrected < 1
    assert result.curve[-1].accuracy == 1
    assert [point.fraction for point in result.curve] == [0, 1 / 3, 2 / 3, 1]


def test_each_input_is_encoded_once(image_bundle, data, monkeypatch):
    seen, encode = [], Graphs.encode

    def watched(graphs, inputs):
        seen.extend(item.tobytes() for item in inputs)
        return encode(graphs, inputs)

    monkeypatch.setattr(Graphs, "encode", watched)
    evaluate(image_bundle, data, device="cpu")
    assert len(seen) == len(set(seen)) >= SAMPLES


def test_the_seed_moves_only_the_curves_middle(image_bundle, data):
    first, again, other = (evaluate(image_bundle, data, seed=s, device="cpu") for s in (0, 0, 1))
    assert first == again
    assert first.curve != other.curve
    assert first.curve[::3] == other.curve[::3]


def test_an_input_that_overflows_the_model_is_refused(table_bundle, tmp_path):
    header = ",".join(["label", "age", "weight", "ward", *COLUMNS])
    rows = [f"{SCHEMA.classes[0]},{size},{size},north,1,big,1,1" for size in (1, 3e38)]
    (tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(ConceptError, match="Sample 2 of the split"):
        evaluate(table_bundle, tmp_path, split="all", device="cpu")
