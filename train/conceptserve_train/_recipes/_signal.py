"""The recipe for signals: fixed random kernels, or the user's own module."""

from collections.abc import Mapping
from typing import Any, cast

from torch import nn

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import SignalFile, usual_format
from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_runtime._inputs import InputKind, SignalInput
from conceptserve_train._backbones import Rocket, SignalBackbone
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Samples
from ._recipe import Recipe, named_for

# Enough recordings for the quantiles of each feature, and for that many components.
_MOST_FITTED, _MOST_COMPONENTS = 512, 256


class SignalRecipe(Recipe):
    """Reads the channels, rate and length that most of the training recordings have."""

    fine_tunes = False

    def settle(self, config: TrainConfig) -> TrainConfig:
        config = named_for(config, SignalInput)
        if config.backbone != SignalInput.default_backbone or config.weights:
            raise InvalidInputError(
                f"A signal's backbone is {SignalInput.default_backbone!r}, or your own module from "
                f"Python, and not {quoted(str(config.weights or config.backbone))}.",
                reason="UNKNOWN_BACKBONE",
            )
        if self.own is None:  # It has nothing to train.
            config = config.model_copy(update={"freeze_backbone": True})
        return super().settle(config)

    def start(
        self, config: TrainConfig, data: LabelledData | Datasets
    ) -> tuple[InputKind, nn.Module]:
        sources = cast(LabelledData, data).split("train")._sources
        kind = SignalInput(usual_format(cast(list[SignalFile], sources)))
        width = max(min(len(sources) - 1, _MOST_COMPONENTS), 1)
        return kind, self.rebuild(config, kind, {"width": width})

    def rebuild(
        self, config: TrainConfig, kind: InputKind, architecture: Mapping[str, Any]
    ) -> nn.Module:
        channels, samples = kind.shape
        net = Rocket(channels, samples, architecture["width"]) if self.own is None else self.own
        return SignalBackbone(net, channels)

    def architecture(self, backbone: nn.Module) -> dict[str, Any]:
        net = cast(SignalBackbone, backbone).net
        return {"width": len(net.components)} if isinstance(net, Rocket) else {}

    def fit(self, backbone: nn.Module, train: Samples) -> None:
        drawn = train.sample(_MOST_FITTED)
        cast(SignalBackbone, backbone).fit(drawn.stack(range(len(drawn))))
