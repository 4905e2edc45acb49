"""The recipe for signals: fixed random kernels, a recurrent network, or the user's own module."""

from collections.abc import Mapping
from typing import Any, cast

from torch import nn

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import SignalFile, usual_format
from conceptserve_runtime._inputs import InputKind, SignalInput
from conceptserve_train._backbones import RecurrentBackbone, Rocket, SignalBackbone
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Samples
from ._recipe import DecodedOnce, from_scratch, invalid_setting, named_for, require_backbone

# Enough recordings for the quantiles of each feature, and for that many components.
_MOST_FITTED, _MOST_COMPONENTS = 512, 256
_RECURRENT, _RECURRENT_LAYERS = "gru", (32,)


class SignalRecipe(DecodedOnce):
    """Reads the channels, rate and length that most of the training recordings have."""

    def settle(self, config: TrainConfig) -> TrainConfig:
        config = named_for(config, SignalInput)
        require_backbone(config, SignalInput, (SignalInput.default_backbone, _RECURRENT))
        if self._is_recurrent(config):
            config = from_scratch(config, _RECURRENT_LAYERS)
            if len(config.hidden_layers) > 1:
                raise invalid_setting("A GRU has one layer, so give `hidden_layers` one width.")
        elif self.own is None:  # It has nothing to train.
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
        if self._is_recurrent(config):
            return RecurrentBackbone(channels, samples, *config.hidden_layers)
        net = Rocket(channels, samples, architecture["width"]) if self.own is None else self.own
        return SignalBackbone(net, channels)

    def architecture(self, backbone: nn.Module) -> dict[str, Any]:
        net = backbone.net
        return {"width": len(net.components)} if isinstance(net, Rocket) else {}

    def fit(self, backbone: nn.Module, train: Samples) -> None:
        drawn = train.sample(_MOST_FITTED)
        cast(SignalBackbone | RecurrentBackbone, backbone).fit(drawn.stack(range(len(drawn))))

    def _is_recurrent(self, config: TrainConfig) -> bool:
        return self.own is None and config.backbone == _RECURRENT
