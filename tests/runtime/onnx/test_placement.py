"""Where an encoder runs, and what the self-test lets through. The CPU stands in for the GPU."""

import io
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from conceptserve_cli._demo._bundle import DEMO_BUNDLE
from conceptserve_runtime import ConceptError
from conceptserve_runtime._bundle._folder import Bundle, read_bundle
from conceptserve_runtime._common._errors import DeviceError
from conceptserve_runtime._decision._engine import Engine
from conceptserve_runtime._onnx._gpu import GpuOptions, Tuning
from conceptserve_runtime._onnx._sessions import cpu_session
from tests.support.pretend_gpu import pretend_gpu

BOTH = GpuOptions(tunings=frozenset(Tuning), max_batch_size=8)


def miscomputed(graph, output, error="Constant<value_float = 0.5>()"):
    """The graph, with `error` added to one output. `right` names that output as it should be."""
    model = onnx.load_from_string(graph)
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["right" if name == output else name for name in names]
    *before, last = error.split("; ")
    texts = [*before, f"error = {last}", f"{output} = Add(right, error)"]
    model.graph.node.extend(map(onnx.parser.parse_node, texts))
    return cpu_session(model.SerializeToString(), 1)


def with_selftest(bundle, change):
    stored = dict(np.load(io.BytesIO(bundle.files["selftest.npz"])))
    np.savez(file := io.BytesIO(), **change(stored))
    return Bundle.seal(bundle.manifest, {**bundle.files, "selftest.npz": file.getvalue()})


@pytest.mark.parametrize("output", ["concept_probs", "context", "shift_score"])
@pytest.mark.parametrize(
    "error", ["Constant<value_float = 9.0>()", "z = Sub(right, right); Div(z, z)"]
)
def test_a_wrong_output_stops_cuda_and_sends_auto_to_the_cpu(ward_bundle, output, error):
    with pretend_gpu(lambda graph, tuning: miscomputed(graph, output, error)):
        with pytest.raises(ConceptError, match=f"on cuda: `{output}` from the encoder is off"):
            Engine(ward_bundle, "cuda")
        engine = Engine(ward_bundle, "auto")
    assert engine.graphs.device == "cpu"
    assert f"fails its self-test on cuda: `{output}`" in str(engine.placement)


def test_a_released_bundle_stored_no_shift_score_and_is_held_to_the_cpus():
    bundle = with_selftest(
        read_bundle(DEMO_BUNDLE),
        lambda stored: {name: value for name, value in stored.items() if name != "shift_score"},
    )
    with pretend_gpu():
        assert Engine(bundle, "cuda").graphs.device == "cuda"
    wrong = pretend_gpu(lambda graph, tuning: miscomputed(graph, "shift_score"))
    with wrong, pytest.raises(ConceptError, match="`shift_score` from the encoder"):
        Engine(bundle, "cuda")


def test_logits_count_even_where_their_probabilities_agree(image_bundle):
    bundle = with_selftest(read_bundle(image_bundle), lambda s: s | {"logits": s["logits"] + 9})
    with pytest.raises(ConceptError, match="`logits` from the encoder is off"):
        Engine(bundle, "cpu")


def test_a_kernel_that_is_wrong_at_one_batch_size_is_found(image_bundle):
    at_eight = (
        "size = Shape<end = 1>(right); eight = Constant<value_int = 8>(); "
        "is_eight = Equal(size, eight); Cast<to = 1>(is_eight)"
    )
    with pretend_gpu(lambda graph, tuning: miscomputed(graph, "concept_probs", at_eight)):
        assert Engine(image_bundle, gpu=GpuOptions(max_batch_size=4)).graphs.device == "cuda"
        assert Engine(image_bundle, gpu=GpuOptions(max_batch_size=16)).graphs.device == "cpu"


def test_a_failed_warm_up_stops_cuda_and_is_noted_by_auto(image_bundle):
    def out_of_memory(graph, tuning):
        session = cpu_session(graph, 1)
        session.run = lambda *arguments: (_ for _ in ()).throw(RuntimeError("arena is full"))
        return session

    with pretend_gpu(out_of_memory):
        with pytest.raises(ConceptError, match=r"up to 4 failed.*arena is full"):
            Engine(image_bundle, "cuda", gpu=GpuOptions(max_batch_size=4))
        placement = str(Engine(image_bundle, "auto").placement)
    assert placement.startswith("on cpu.")
    assert "arena is full" in placement


def test_no_tuning_is_on_by_default(image_bundle):
    with pretend_gpu():
        assert str(Engine(image_bundle).placement) == "on cuda."


def test_tensorrt_is_taken_before_cuda_graphs(image_bundle):
    with pretend_gpu():
        assert str(Engine(image_bundle, gpu=BOTH).placement) == (
            "on cuda with TensorRT. Dropped CUDA graphs: it does not go with TensorRT."
        )


@pytest.mark.parametrize("do_graphs_work", [True, False])
def test_a_tuning_that_fails_is_dropped_with_its_reason(image_bundle, do_graphs_work):
    def open_session(graph, tuning):
        if tuning is Tuning.TENSORRT:
            raise DeviceError("libnvinfer is absent.")
        is_sound = do_graphs_work or tuning is None
        return cpu_session(graph, 1) if is_sound else miscomputed(graph, "concept_probs")

    with pretend_gpu(open_session):
        placement = str(Engine(image_bundle, "cuda", gpu=BOTH).placement)
    way = "on cuda with CUDA graphs." if do_graphs_work else "on cuda."
    assert placement.startswith(f"{way} Dropped TensorRT: libnvinfer is absent.")
    assert ("Dropped CUDA graphs: 'cells' fails its self-test" in placement) != do_graphs_work


def test_tunings_on_the_cpu_are_dropped(image_bundle):
    assert Engine(image_bundle, "cpu", gpu=BOTH).placement.notes == [
        "Dropped TensorRT: it needs a GPU.",
        "Dropped CUDA graphs: it needs a GPU.",
    ]


def test_the_memory_limit_reaches_the_provider_in_bytes():
    options = GpuOptions(1, 512).for_cuda()
    assert (options["device_id"], options["gpu_mem_limit"]) == ("1", str(512 * 2**20))
    assert "gpu_mem_limit" not in GpuOptions().for_cuda()


def test_no_engine_is_shared_between_weights_cards_or_batch_sizes(image_bundle, tmp_path):
    manifest = read_bundle(image_bundle).manifest

    def folder(graph=b"a", card="L4", **choices):
        options = GpuOptions(tensorrt_cache=tmp_path, **choices).for_tensorrt(graph, manifest, card)
        return Path(options["trt_engine_cache_path"])

    folders = {folder(), folder(b"b"), folder(card="T4"), folder(max_batch_size=8), folder(index=1)}
    assert len(folders) == 5
    assert folder() in folders
    assert all(each.is_dir() and each.is_relative_to(tmp_path) for each in folders)


def test_onnx_runtime_knows_every_option_that_it_is_given(image_bundle, tmp_path):
    """It reads them only on a GPU, but their names stand in its providers' libraries."""
    libraries = Path(onnxruntime.__file__).parent / "capi"
    gpu = GpuOptions(memory_limit_mb=1, tensorrt_cache=tmp_path)
    for provider, options in {
        "cuda": gpu.for_cuda(),
        "tensorrt": gpu.for_tensorrt(b"", read_bundle(image_bundle).manifest, "L4"),
    }.items():
        if not (library := libraries / f"libonnxruntime_providers_{provider}.so").exists():
            pytest.skip("this build of ONNX Runtime has no GPU providers")
        content = library.read_bytes()
        assert [name for name in options if f"{name}\0".encode() not in content] == []
