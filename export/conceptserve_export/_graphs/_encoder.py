"""The encoder graph: the backbone in its precision, then concepts and shift score in float32."""

import hashlib
from collections.abc import Iterable

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from conceptserve_export._guard import Novelty, ShiftScore
from conceptserve_export._precision import to_fp16, to_int8
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import Floats, Inputs, PreconditionError, track, usable_cpus
from conceptserve_runtime._inputs import input_kind
from conceptserve_runtime._onnx import Session, cpu_session
from conceptserve_train._backbones import first_line
from conceptserve_train._data import Samples, cached, embed, embed_cached, weights_digest
from conceptserve_train._runs import Network, blank_inputs
from ._mixture import mixture_of
from ._onnx import FEATURES, to_onnx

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
        self.graph = graph or to_onnx(
            module, {input_kind(manifest).name: blank_inputs(manifest)}, [FEATURES]
        )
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
            content = self.graph.SerializeToString()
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

    def is_of(self, module: nn.Module, manifest: Manifest) -> bool:
        """Whether `module` is this very backbone, and so needs no export."""
        is_prepared_alike = manifest.preprocessing == self._manifest.preprocessing
        return weights_digest(module) == self._weights_digest and is_prepared_alike

    def in_pytorch(self, samples: Samples) -> Tensor:
        """Returns the features that training saw."""
        if self.frozen:
            return embed_cached(self._module, samples, self._manifest.preprocessing)
        return embed(self._module, samples)

    def as_exported(self, samples: Samples) -> Tensor:
        """Returns the features that a server will see."""

        def run() -> Tensor:
            batches = (batch.numpy() for batch in samples.batches(_BATCH))
            return run_backbone(self._session, batches, -(-len(samples) // _BATCH))

        if not self.frozen or samples.inputs_key is None:
            return run()
        key = (samples.inputs_key, self._manifest.preprocessing, self._graph_digest)
        return cached(repr(key), run)

    def for_statistics(self, samples: Samples) -> Tensor:
        """Returns the exported features, or in fp32 a frozen backbone's equal, cached ones."""
        is_cached = self.frozen and self._manifest.precision == "fp32"
        return self.in_pytorch(samples) if is_cached else self.as_exported(samples)


def run_backbone(session: Session, batches: Iterable[Inputs], count: int) -> Tensor:
    """A backbone graph's features for `count` batches."""
    name = session.get_inputs()[0].name
    tracked = track(batches, "Exported backbone", count)
    return torch.cat([torch.tensor(session.run(None, {name: batch})[0]) for batch in tracked])


def top_graph(
    network: Network, shift: ShiftScore | None, novelty: Novelty | None = None
) -> onnx.ModelProto:
    """Exports the layers from the backbone's features to every output of the encoder."""
    outputs = ["concept_probs", "context", *(["shift_score", "embedding"] if shift else [])]
    outputs += ["novelty"] if novelty else []
    return to_onnx(
        _Top(network, shift, novelty), {FEATURES: torch.zeros(2, network.width)}, outputs
    )


def encoder_graph(backbone: onnx.ModelProto, top: onnx.ModelProto) -> onnx.ModelProto:
    """Joins the backbone and the top into the encoder."""
    renamed = onnx.compose.add_prefix(top, "top/", rename_outputs=False)
    renamed.ir_version = backbone.ir_version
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
    backbone = parts.extract_model([graph.input[0].name], [FEATURES])
    top = parts.extract_model([FEATURES], outputs)
    return backbone.SerializeToString(), top.SerializeToString()


def run_top(top: Session, h: Tensor) -> dict[str, Floats]:
    """Computes the encoder's outputs from its backbone's features."""
    names = [output.name for output in top.get_outputs()]
    parts = [top.run(None, {FEATURES: rows.numpy()}) for rows in h.split(64)]
    return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))


class _Top(nn.Module):
    """The encoder's layers after the backbone."""

    def __init__(self, network: Network, shift: ShiftScore | None, novelty: Novelty | None) -> None:
        super().__init__()
        self.neck, self.shift, self.novelty = network.neck, shift, novelty
        self.family = mixture_of(network.family) or network.family

    def forward(self, h: Tensor) -> tuple[Tensor, ...]:
        """Returns the concepts, the context and, with a guard, its scores and the embedding."""
        encoded = self.family.encode(self.neck(h))
        if not self.shift:
            return encoded
        score, embedding = self.shift(h)
        return (*encoded, score, embedding, *([self.novelty(h, score)] if self.novelty else ()))
