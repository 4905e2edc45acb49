"""The recipe for graphs: message passing, trained from random weights."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import nn

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import GraphFile, usual_graph_format
from conceptserve_runtime._inputs import GraphInput, InputKind
from conceptserve_train._backbones import GRAPH_BACKBONES, GraphBackbone
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Samples
from ._recipe import DecodedOnce, from_scratch, invalid_setting, named_for, require_backbone

_LAYERS = (64, 64, 64)
_MOST_FITTED = 2000


class GraphRecipe(DecodedOnce):
    """Reads the features that most of the training graphs have."""

    def settle(self, config: TrainConfig) -> TrainConfig:
        if self.own is not None:
            raise invalid_setting("A graph's backbone cannot be your own module.")
        config = named_for(config, GraphInput)
        require_backbone(config, GraphInput, list(GRAPH_BACKBONES))
        return super().settle(from_scratch(config, _LAYERS))

    def start(
        self, config: TrainConfig, data: LabelledData | Datasets
    ) -> tuple[InputKind, nn.Module]:
        sources = cast(LabelledData, data).split("train")._sources
        kind = GraphInput(usual_graph_format(cast(list[GraphFile], sources)))
        return kind, self.rebuild(config, kind, {})

    def rebuild(
        self, config: TrainConfig, kind: InputKind, architecture: Mapping[str, Any]
    ) -> nn.Module:
        reduction = GRAPH_BACKBONES[config.backbone]
        return GraphBackbone(cast(GraphInput, kind).format, config.hidden_layers, reduction)

    def fit(self, backbone: nn.Module, train: Samples) -> None:
        drawn = train.sample(_MOST_FITTED)
        graphs = [torch.from_numpy(drawn.read(at)) for at in range(len(drawn))]
        cast(GraphBackbone, backbone).fit(graphs)
