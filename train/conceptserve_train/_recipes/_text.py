"""The recipe for texts: a Hugging Face encoder, frozen or fine-tuned at a rate of its own."""

import logging
from collections.abc import Mapping
from typing import Any, cast

from torch import nn

from conceptserve_dataio import LabelledData
from conceptserve_runtime._inputs import InputKind, TextInput
from conceptserve_train._backbones import TextBackbone, named_text_backbone
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets
from ._recipe import Recipe, invalid_setting, named_for, with_dropout

_log = logging.getLogger(__name__)
# An encoder of this width does well at this rate. BERT's usual 3e-5 follows at twice the width.
_WIDTH, _RATE = 384, 1.2e-4


class TextRecipe(Recipe):
    """Takes the encoder and its tokenizer from a hub or a folder."""

    takes_bf16 = True

    def settle(self, config: TrainConfig) -> TrainConfig:
        if self.own is not None:
            raise invalid_setting(
                "A text needs a tokenizer, so it cannot use your own module. Save the encoder and "
                "its tokenizer with `save_pretrained`, and name that folder as the backbone."
            )
        return with_dropout(named_for(config, TextInput))

    def start(
        self, config: TrainConfig, data: LabelledData | Datasets
    ) -> tuple[InputKind, nn.Module]:
        kind, backbone = named_text_backbone(config)
        sources = cast(LabelledData, data)._sources
        if cut := sum(source.prepare(kind).truncated for source in sources):
            _log.warning(
                "Notice: %d of %d texts are cut to their first %d tokens.",
                *(cut, len(sources), kind.shape[0]),
            )
        return kind, backbone

    def rebuild(
        self, config: TrainConfig, kind: InputKind, architecture: Mapping[str, Any]
    ) -> nn.Module:
        return TextBackbone.of(architecture, frozen=config.freeze_backbone)

    def architecture(self, backbone: nn.Module) -> dict[str, Any]:
        return cast(TextBackbone, backbone).architecture

    def backbone_rate(self, config: TrainConfig, backbone: nn.Module) -> float | None:
        if config.freeze_backbone or not config.pretrained:
            return None
        width: int = cast(TextBackbone, backbone).net.config.hidden_size
        return min(max(_RATE * (_WIDTH / width) ** 2, 2e-5), config.learning_rate)
