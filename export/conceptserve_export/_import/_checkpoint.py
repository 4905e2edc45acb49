"""A checkpoint's tensors, with an account of those that were used."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_train._backbones import read_weights, require_tensor

_log = logging.getLogger(__name__)

_NEVER_READ = re.compile(
    r"(loss_concept|loss_task|concept_rank_model|global_c2y_model)\..+|.+\.num_batches_tracked"
    r"|global_concept_context_generators\..+"
    r"|horizon_limit|current_steps|concept_scales|ood_uncertainty_thresh"
)


class Checkpoint:
    """Hands out tensors by the authors' names, and names the one that is wrong."""

    def __init__(self, path: Path) -> None:
        self._path, self.tensors = path, read_weights(path)
        self._used: set[str] = set()

    def take(self, name: str, shape: Sequence[int]) -> Tensor:
        """As float32."""
        tensor = require_tensor(self.tensors, name, shape, str(self._path)).detach().float()
        if not tensor.isfinite().all():
            raise InvalidInputError(
                f"In {self._path}, {name!r} has values that are not finite numbers.",
                reason="TENSOR_NOT_FINITE",
            )
        self._used.add(name)
        return tensor

    def matrix_shape(self, name: str) -> tuple[int, int]:
        """The outputs and inputs of a linear layer."""
        found = self.tensors.get(name := f"{name}.weight")
        if found is not None and (found.ndim != 2 or not found.numel()):
            raise InvalidInputError(
                f"In {self._path}, {name!r} has the shape {list(found.shape)}, and the model "
                "needs a matrix.",
                reason="TENSOR_MISSHAPEN",
            )
        outputs, inputs = self.take(name, () if found is None else found.shape).shape
        return outputs, inputs

    def linear(self, names: Sequence[str], outputs: int, inputs: int) -> dict[str, Tensor]:
        """The `weight` and `bias` of linear layers that read the same inputs, as one layer."""
        return {
            part: torch.cat([self.take(f"{name}.{part}", shape) for name in names])
            for part, shape in (("weight", (outputs, inputs)), ("bias", (outputs,)))
        }

    def fill(self, module: nn.Module, prefix: str) -> None:
        """For a module that is laid out as the authors' is."""
        state = module.state_dict()
        for name, own in state.items():
            if own.is_floating_point():
                state[name] = self.take(f"{prefix}.{name}", own.shape)
        module.load_state_dict(state)

    def review_unused(self) -> None:
        """A tensor left over in a module that was read means that the config does not fit."""
        unused = [n for n in self.tensors if n not in self._used and not _NEVER_READ.fullmatch(n)]
        modules = {name.partition(".")[0] for name in self._used}
        for name in sorted(unused):
            if name.partition(".")[0] in modules:
                raise InvalidInputError(
                    f"{self._path} has the tensor {name!r}, for which the model in the config has "
                    "no place. Check its sizes, 'backbone', 'c2y_layers' and 'shared_prob_gen'.",
                    reason="TENSOR_UNEXPECTED",
                )
        if unused:
            _log.warning("These tensors are not used: %s.", quoted(unused, limit=400))
