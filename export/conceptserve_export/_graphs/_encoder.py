"""The encoder graph: the backbone in its precision, then concepts and shift score in float32."""

import hashlib
from collections.abc import Iterable
from functools import partial

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from conceptserve_export._guard import MistakeMemory, Novelty, Rejection, ShiftScore
from conceptserve_export._precision import require_precision, to_fp16, to_int8
from conceptserve_runtime._bundle import Manifest, Precision
from conceptserve_runtime._common import Floats, Inputs, PreconditionError, track, usable_cpus
from conceptserve_runtime._inputs import InputKind, RowInput, input_kind
from conceptserve_runtime._onnx import Session, cpu_session
from conceptserve_train._backbones import RowJoin, StatefulBackbone, WithRowBackbone, first_line
from conceptserve_train._data import (
    Samples,
    beside_rows,
    cached,
    embed,
    embed_cached,
    weights_digest,
)
from conceptserve_train._runs import Network, blank_inputs
from ._mixture import mixture_of
from ._onnx import FEATURES, MAIN_FEATURES, STATES, rename, to_onnx

_BATCH = 16
_CALIBRATION_SAMPLES = 256
_CALIBRATION_BATCH = 8


class Backbone:
    """The costly part of the encoder, and the only part that changes precision.

    A `frozen` one is shared by many runs, so its features are cached on disk. `graph` is for a
    module that is an ONNX graph already.
    """

    def __init__(
        self,
        module: nn.Module,
        manifest: Manifest,
        train: Samples | None,
        *,
        frozen: bool = False,
        graph: onnx.ModelProto | None = None,
    ) -> None:
        self._module, self._manifest, self.frozen = module.eval(), manifest, frozen
        self.precision = manifest.precision
        self._main = main = input_kind(manifest).parts[0]
        require_precision(main, manifest.precision)
        costly = module.main if isinstance(module, WithRowBackbone) else module
        example = blank_inputs(manifest)
        self.graph = graph or _traced(costly, main, example)
        batches = []
        if manifest.precision == "int8":
            assert train is not None, "int8 is calibrated on training inputs."
            drawn = train.sample(_CALIBRATION_SAMPLES)
            batches = [batch.numpy() for batch in drawn.batches(_CALIBRATION_BATCH)]
        try:
            if manifest.precision == "fp16":
                self.graph = to_fp16(self.graph)
            elif manifest.precision == "int8":
                self.graph = to_int8(self.graph, batches)
            #: The graph without that of any row beside the input.
            self.costly_part = content = self.graph.SerializeToString()
            self._session = cpu_session(content, usable_cpus())
        except (OSError, MemoryError):
            raise
        except Exception as error:  # ONNX's and ONNX Runtime's errors share no base class.
            advice = "" if manifest.precision == "fp32" else " Export it in fp32."
            raise PreconditionError(
                f"The backbone cannot be made to run in {manifest.precision}.{advice} "
                f"{type(error).__name__}: {first_line(error)}",
                reason="MODEL_NOT_EXPORTABLE",
            ) from error
        self._graph_digest = hashlib.sha256(content).hexdigest()
        self._weights_digest = weights_digest(module)
        if isinstance(module, WithRowBackbone):
            with torch.no_grad():
                self.graph = _with_join(self.graph, module.join, costly(example))

    def lowered(self, precision: Precision, train: Samples) -> "Backbone":
        """Returns this fp32 backbone in a lower precision, without tracing it again."""
        manifest = self._manifest.model_copy(update={"precision": precision})
        traced = onnx.load_from_string(self.costly_part)
        return Backbone(self._module, manifest, train, frozen=self.frozen, graph=traced)

    def is_of(self, module: nn.Module, manifest: Manifest) -> bool:
        """Whether `module` is this very backbone, and so needs no export."""
        is_prepared_alike = input_kind(manifest).fields == input_kind(self._manifest).fields
        return weights_digest(module) == self._weights_digest and is_prepared_alike

    def in_pytorch(self, samples: Samples) -> Tensor:
        """Returns the features that training saw."""
        if self.frozen:
            return embed_cached(self._module, samples)
        return embed(self._module, samples)

    def as_exported(self, samples: Samples) -> Tensor:
        """Returns the features that a server will see."""

        def run() -> Tensor:
            batches = (batch.numpy() for batch in samples.batches(_BATCH))
            return run_backbone(self._session, batches, -(-len(samples) // _BATCH), self._main)

        is_kept = self.frozen and samples.inputs_key is not None
        h = cached(repr((samples.inputs_key, self._graph_digest)), run) if is_kept else run()
        return beside_rows(self._module, samples, lambda main: h)

    def for_statistics(self, samples: Samples) -> Tensor:
        """Returns the exported features, or in fp32 a frozen backbone's equal, cached ones."""
        is_cached = self.frozen and self._manifest.precision == "fp32"
        return self.in_pytorch(samples) if is_cached else self.as_exported(samples)


def _traced(backbone: nn.Module, kind: InputKind, example: Tensor) -> onnx.ModelProto:
    varying = [axis + 1 for axis, size in enumerate(kind.graph_shape) if size is None]
    if not isinstance(backbone, StatefulBackbone):
        return to_onnx(backbone, {kind.name: example}, [FEATURES], varying)
    model = to_onnx(_WithStates(backbone), {kind.name: example}, [FEATURES, STATES], varying)
    del model.graph.output[1]  # It keeps its name, by which `states_graph` finds it.
    return model


def states_graph(backbone: bytes) -> bytes | None:
    """Cuts a backbone off at its state for each node or step. None if it has no such states."""
    model = onnx.load_from_string(backbone)
    if not any(STATES in node.output for node in model.graph.node):
        return None
    graph = model.graph
    graph.value_info.append(
        onnx.helper.make_tensor_value_info(STATES, onnx.TensorProto.FLOAT, None)
    )
    cut = onnx.utils.Extractor(model).extract_model([graph.input[0].name], [STATES])
    content: bytes = cut.SerializeToString()
    return content


def run_backbone(
    session: Session, batches: Iterable[Inputs], count: int, kind: InputKind
) -> Tensor:
    """A backbone graph's features for `count` batches of that `kind`."""
    run = partial(session.run, None)
    tracked = track(batches, "Exported backbone", count)
    outputs = (kind.run(run, batch) for batch in tracked)
    return torch.cat([torch.tensor(each[0]) for each in outputs])


def _with_join(main: onnx.ModelProto, join: RowJoin, h: Tensor) -> onnx.ModelProto:
    """Adds the row's part to a backbone. It stays in float32, since its values can be large."""
    inputs = {MAIN_FEATURES: h, RowInput.name: torch.zeros(len(h), join.width // 2)}
    joining = onnx.compose.add_prefix(
        to_onnx(join, inputs, [FEATURES]), "row/", rename_inputs=False, rename_outputs=False
    )
    rename(main.graph, {FEATURES: MAIN_FEATURES})
    del main.graph.value_info[:]
    main.graph.node.extend(joining.graph.node)
    main.graph.initializer.extend(joining.graph.initializer)
    main.graph.input.append(joining.graph.input[1])
    main.graph.output[0].CopyFrom(joining.graph.output[0])
    return main


def top_graph(
    network: Network,
    shift: ShiftScore | None,
    novelty: Novelty | None = None,
    rejection: Rejection | None = None,
    mistakes: MistakeMemory | None = None,
) -> onnx.ModelProto:
    """Exports the layers from the backbone's features to every output of the encoder."""
    outputs = ["concept_probs", "context", *(["shift_score", "embedding"] if shift else [])]
    outputs += ["novelty"] if novelty or rejection else []
    outputs += ["mistake_score"] if mistakes else []
    top = _Top(network, shift, novelty, rejection, mistakes)
    return to_onnx(top, {FEATURES: torch.zeros(2, network.width)}, outputs)


def encoder_graph(backbone: onnx.ModelProto, top: onnx.ModelProto) -> onnx.ModelProto:
    """Joins the backbone and the top into the encoder."""
    renamed = onnx.compose.add_prefix(top, "top/", rename_outputs=False)
    renamed.ir_version = backbone.ir_version
    # PyTorch names a value after its operator, and a text's `embedding` is not the encoder's.
    rename(backbone.graph, {each.name: f"backbone/{each.name}" for each in top.graph.output})
    return onnx.compose.merge_models(
        backbone,
        renamed,
        [(FEATURES, f"top/{FEATURES}")],
        name="encoder",
        doc_string="",
        producer_name="conceptserve",
    )


def split_encoder(content: bytes) -> tuple[bytes, bytes]:
    """Cuts an encoder that `encoder_graph` joined back into its backbone and its top."""
    model = onnx.load_from_string(content)
    graph = model.graph
    graph.value_info.append(
        onnx.helper.make_tensor_value_info(FEATURES, onnx.TensorProto.FLOAT, None)
    )
    parts, outputs = onnx.utils.Extractor(model), [output.name for output in graph.output]
    backbone = parts.extract_model([each.name for each in graph.input], [FEATURES])
    top = parts.extract_model([FEATURES], outputs)
    return backbone.SerializeToString(), top.SerializeToString()


def run_top(top: Session, h: Tensor) -> dict[str, Floats]:
    """Computes the encoder's outputs from its backbone's features."""
    names = [output.name for output in top.get_outputs()]
    parts = [top.run(None, {FEATURES: rows.numpy()}) for rows in h.split(64)]
    return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))


class _WithStates(nn.Module):
    """A backbone that also gives its states."""

    def __init__(self, backbone: StatefulBackbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.backbone.with_states(inputs)


class _Top(nn.Module):
    """The encoder's layers after the backbone."""

    def __init__(
        self,
        network: Network,
        shift: ShiftScore | None,
        novelty: Novelty | None,
        rejection: Rejection | None,
        mistakes: MistakeMemory | None,
    ) -> None:
        super().__init__()
        self.neck, self.shift, self.novelty = network.neck, shift, novelty
        self.rejection, self.mistakes = rejection, mistakes
        self.family = mixture_of(network.family) or network.family

    def forward(self, h: Tensor) -> tuple[Tensor, ...]:
        """Returns the concepts, the context and, with a guard, its scores and the embedding."""
        encoded = self.family.encode(self.neck(h))
        if not self.shift:
            return encoded
        score, embedding = self.shift(h)
        outputs = [*encoded, score, embedding]
        if self.novelty or self.rejection:
            novelty = self.novelty(h, score) if self.novelty else score
            outputs.append(novelty.maximum(self.rejection(h)) if self.rejection else novelty)
        return (*outputs, *([self.mistakes(embedding)] if self.mistakes else ()))
