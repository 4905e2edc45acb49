"""An existing classifier's trunk, with its input scaling in front, as a backbone."""

from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from conceptserve_export._graphs import blank_inputs
from conceptserve_export._onnx import strip_notes, to_onnx
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import usable_cpus
from conceptserve_runtime._inputs import input_kind
from conceptserve_runtime._onnx import cpu_session
from ._classifier import Classifier, refusal


class Trunk(nn.Module):
    """Runs the graph with ONNX Runtime, so that the probe can be fitted as for any backbone."""

    def __init__(
        self,
        classifier: Classifier,
        manifest: Manifest,
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        super().__init__()
        self._input, example = input_kind(manifest).name, blank_inputs(manifest)
        scale = _Scale(mean, std, example.shape[-1], is_channels_last(classifier))
        front = to_onnx(scale, {self._input: example}, ["scaled"])
        trunk = classifier.trunk
        trunk.ir_version = front.ir_version
        self.graph = onnx.compose.merge_models(
            front, trunk, [("scaled", trunk.graph.input[0].name)]
        )
        strip_notes(self.graph)
        try:
            self._session = cpu_session(self.graph.SerializeToString(), usable_cpus())
            rows = len(self(example))
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise refusal(
                f"it fails on a batch of the shape {list(example.shape)}: {error}"
            ) from error
        if rows != len(example):
            raise refusal("its graph fixes the batch size. Export it with a dynamic batch")

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.tensor(self._session.run(None, {self._input: inputs.numpy()})[0])


def is_channels_last(classifier: Classifier) -> bool:
    """As Keras has its images."""
    shape = classifier.input_shape
    return len(shape) == 3 and shape[2] == 3 != shape[0]


class _Scale(nn.Module):
    def __init__(
        self, mean: Sequence[float], std: Sequence[float], channels: int, channels_last: bool
    ) -> None:
        super().__init__()
        if {len(mean), len(std)} - {1, channels} or not all(value > 0 for value in std):
            raise refusal(f"--mean and --std take 1 or {channels} numbers, and --std positive ones")
        self.mean, self.std = (torch.tensor(x, dtype=torch.float32) for x in (mean, std))
        self.channels_last = channels_last

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return (x - self.mean) / self.std
        scaled = (x.float() - 255 * self.mean) / (255 * self.std)
        return scaled if self.channels_last else scaled.permute(0, 3, 1, 2)
