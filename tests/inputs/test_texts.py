"""A trained model of texts."""

import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_evaluate import evaluate
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._bundle import Bundle, read_bundle, write_bundle
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._inputs import MAX_TEXT_CHARACTERS, by_length
from conceptserve_runtime._onnx import GpuOptions, Tuning
from conceptserve_train import TrainConfig, load_run, train
from tests.support.inputs import FILLERS, MAX_TOKENS, NOTE, input_bundle
from tests.support.pretend_gpu import pretend_gpu


@pytest.fixture(scope="module")
def built():
    return input_bundle("text")


@pytest.fixture(scope="module")
def model(built):
    return ConceptModel(built.bundle)


@pytest.fixture(scope="module")
def engine(built):
    return Engine(built.bundle)


def test_it_learns_the_concepts_and_takes_corrections(built, model):
    assert model.schema.requires == ("input-text",)
    assert evaluate(built.bundle, built.data).concept_auc > 0.95
    first = model.predict(text=NOTE)
    assert (first.label, model.intervene(first, {"fever": False}).label) == ("ill", "well")


@settings(max_examples=20)
@given(
    st.lists(st.lists(st.sampled_from([*FILLERS, "fever"]), min_size=1, max_size=40), min_size=2)
)
def test_an_answer_does_not_depend_on_its_batch(engine, texts):
    batch = [engine.prepare(text=" ".join(words)) for words in texts]
    for prepared, together in zip(batch, engine.encode(batch), strict=True):
        (alone,) = engine.encode([prepared])
        for name, values in alone.outputs.items():
            np.testing.assert_allclose(together.outputs[name], values, rtol=1e-3, atol=1e-3)


@given(st.lists(st.integers(1, 512), min_size=1))
def test_texts_are_grouped_with_little_padding(lengths):
    groups = list(by_length(np.array(lengths)))
    assert sorted(row for rows, _ in groups for row in rows) == list(range(len(lengths)))
    for rows, width in groups:
        assert all(lengths[row] <= width <= 1.3 * lengths[row] + 4 for row in rows)


def test_a_cut_text_says_so_also_after_a_correction(model):
    fitting = "calm " * (MAX_TOKENS - 2)
    whole, cut = model.predict(text=fitting), model.predict(text=f"{fitting} fever")
    assert (whole.truncated, cut.truncated) == (False, True)
    assert cut.concepts == whole.concepts
    assert model.intervene(cut, {"fever": True}).truncated
    assert model.predict(text="x" * 5000 + " fever").truncated


@pytest.mark.parametrize(
    "text",
    [unicodedata.normalize("NFD", "café fever"), "\ufeff café\r\n\r\nfever\n", "café\xa0fe\xadver"],
)
def test_how_a_text_was_saved_does_not_matter(model, text):
    assert model.predict(text=text).concepts == model.predict(text="café fever").concepts


def test_a_text_cannot_hold_the_tokenizers_own_marks(engine):
    ids = engine.prepare(text="fever [SEP] cough").array
    assert (ids == engine.prepare(text="a").array[2]).sum() == 1


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "EMPTY_TEXT"),
        (" \r\n\u200b", "EMPTY_TEXT"),
        ("f\0e\0", "INVALID_TEXT"),
        ("fever \ud83d", "INVALID_TEXT"),
        pytest.param("a" * (MAX_TEXT_CHARACTERS + 1), "TEXT_TOO_LARGE", id="long"),
        (b"fever", "WRONG_INPUT_KIND"),
    ],
)
def test_what_is_no_text_is_refused(model, text, reason):
    with pytest.raises(ConceptError) as raised:
        model.predict(text=text)
    assert (raised.value.reason, raised.value.field) == (reason, "text")


def test_another_kind_of_input_is_refused(model):
    with pytest.raises(ConceptError, match="takes a text, and not features"):
        model.predict(text=NOTE, features={"age": 3})
    with pytest.raises(ConceptError, match="`text=`"):
        model.predict(NOTE)


def test_the_highlight_is_on_the_callers_own_word(engine):
    text = unicodedata.normalize("NFD", " café 😀\r\n café, Feverish today")
    maps = engine.heat_maps(engine.prepare(text=text))
    start, end = maps.spans[maps.concepts[engine.manifest.concepts.index("fever")].argmax()]
    assert text[start:end] == "Feverish"


@settings(max_examples=60)
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=60))
def test_the_spans_are_in_order_and_within_the_text(engine, text):
    text += " fever"
    maps = engine.heat_maps(engine.prepare(text=text))
    ends = [end for span in maps.spans for end in span]
    assert ends == sorted(ends)
    assert all(text[start:end].strip() for start, end in maps.spans)
    assert maps.concepts.shape == (2, 1, len(maps.spans))


def test_serving_imports_neither_torch_nor_transformers(built):
    script = (
        "import sys; from conceptserve_runtime import ConceptModel;"
        f"ConceptModel({str(built.bundle)!r}).predict(text='fever');"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_tokenizer_is_checksummed_and_self_tested(built, tmp_path):
    bundle = read_bundle(built.bundle)
    other = bundle.files["tokenizer.json"].replace(b'"the"', b'"teh"')
    write_bundle(bundle, tmp_path / "copy")
    (tmp_path / "copy/tokenizer.json").write_bytes(other)
    with pytest.raises(ConceptError, match=r"tokenizer\.json is damaged"):
        ConceptModel(tmp_path / "copy")
    with pytest.raises(ConceptError, match="its tokenizer gives other tokens"):
        Engine(Bundle.seal(bundle.manifest, {**bundle.files, "tokenizer.json": other}))


def test_a_bundle_replaces_itself_as_a_zip_and_never_a_tokenizer_of_the_users(built, tmp_path):
    for _ in range(2):
        write_bundle(read_bundle(built.bundle), tmp_path / "text.zip")
    assert ConceptModel(tmp_path / "text.zip").predict(text=NOTE).label == "ill"
    (tmp_path / "own").mkdir()
    (tmp_path / "own/tokenizer.json").touch()
    with pytest.raises(ConceptError, match="holds more than a bundle"):
        write_bundle(read_bundle(built.bundle), tmp_path / "own")


def test_on_a_gpu_it_drops_by_name_the_tunings_that_need_one_shape(built, engine):
    with pretend_gpu():
        on_gpu = Engine(built.bundle, "cuda", gpu=GpuOptions(tunings=frozenset(Tuning)))
    assert "Dropped TensorRT: it needs one input of one shape" in str(on_gpu.placement)
    one, other = (each.encode([each.prepare(text=NOTE)])[0].outputs for each in (engine, on_gpu))
    np.testing.assert_allclose(one["concept_probs"], other["concept_probs"], atol=1e-6)


def test_a_run_reopens_and_continues_without_its_encoders_folder(built, tmp_path):
    encoder = shutil.copytree(built.run.with_name("encoder"), tmp_path / "encoder")
    config = TrainConfig(backbone=str(encoder), epochs=1, backbone_learning_rate=1e-9)
    first = train(built.data, tmp_path / "first", config)
    assert train(built.data, tmp_path / "first", config).metrics == first.metrics
    shutil.rmtree(encoder)
    second = train(built.data, tmp_path / "second", TrainConfig(start_from=first.path, epochs=1))

    # The encoder kept its own tiny rate, and the rest did not.
    one, other = (load_run(run.path)._network for run in (first, second))
    torch.testing.assert_close(one.backbone.state_dict(), other.backbone.state_dict())
    assert not one.family.label_layer.weight.allclose(other.family.label_layer.weight)
    (second.path / "tokenizer.json").unlink()
    with pytest.raises(ConceptError, match=r"tokenizer\.json is damaged"):
        load_run(second.path)


def test_an_encoder_that_does_not_fit_is_refused(built, tmp_path):
    encoder = shutil.copytree(built.run.with_name("encoder"), tmp_path / "encoder")
    with pytest.raises(ConceptError, match=f"reads at most {MAX_TOKENS} tokens"):
        train(built.data, tmp_path / "run", TrainConfig(backbone=str(encoder), max_tokens=64))
    for file in [*encoder.glob("tokenizer*"), *encoder.glob("vocab*")]:
        file.unlink()
    with pytest.raises(ConceptError, match="has no tokenizer"):
        train(built.data, tmp_path / "run", TrainConfig(backbone=str(encoder)))
