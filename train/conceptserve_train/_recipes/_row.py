"""The recipes for a row of features: alone, or together with another input."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from torch import Tensor, nn
from torch.nn import functional

from conceptserve_dataio import LabelledData
from conceptserve_runtime._inputs import InputKind, RowInput, WithRow
from conceptserve_train._backbones import (
    BinnedBackbone,
    FillingBackbone,
    FlaggingBackbone,
    Standardise,
    TableBackbone,
    WithRowBackbone,
    mlp,
)
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Samples
from conceptserve_train._families import find_family
from ._recipe import Recipe, invalid_setting, parts_of

# Both were chosen on the validation split of `benchmarks.tasks`.
_BINS, _NUMBER_DECAY = 6, 0.5


class RowRecipe(Recipe):
    """Trains an MLP on the standardised columns."""

    fine_tunes = False

    def __init__(self, own: nn.Module | None, row: RowInput) -> None:
        super().__init__(own)
        self._row = row

    def settle(self, config: TrainConfig) -> TrainConfig:
        if config.freeze_backbone and self.own is None:
            raise invalid_setting(
                "A table's MLP starts from random weights, so it cannot be frozen."
            )
        if config.task == "number" and "weight_decay" not in config.model_fields_set:
            config = config.model_copy(update={"weight_decay": _NUMBER_DECAY})
        return super().settle(config)

    def start(
        self, config: TrainConfig, data: LabelledData | Datasets
    ) -> tuple[InputKind, nn.Module]:
        # Yes-or-no concepts already teach an MLP where its columns bend.
        has_numbers = data.schema.task == "number" or data.schema.measured
        return self._row, self.rebuild(config, self._row, {"bins": _BINS} if has_numbers else {})

    def rebuild(
        self, config: TrainConfig, kind: InputKind, architecture: Mapping[str, Any]
    ) -> nn.Module:
        layers = () if find_family(config.family).reads_columns else config.hidden_layers
        if (parts := parts_of(config)) > 1 and self.own is None:
            if kind.row_width % parts:
                raise invalid_setting(f"{kind.row_width} features do not make {parts} equal parts.")
            return FillingBackbone(_EachPart(kind.row_width // parts, layers), kind.row_width)
        if kind.allows_missing and self.own is None and layers:
            if bins := architecture.get("bins"):
                return BinnedBackbone(kind.row_width, layers, bins)
            return FlaggingBackbone(kind.row_width, layers)
        net = mlp([kind.row_width, *layers]) if self.own is None else self.own
        return (FillingBackbone if kind.allows_missing else TableBackbone)(net, kind.row_width)

    def architecture(self, backbone: nn.Module) -> dict[str, Any]:
        return {"bins": backbone.bins} if isinstance(backbone, BinnedBackbone) else {}

    def fit(self, backbone: nn.Module, train: Samples) -> None:
        cast(TableBackbone, backbone).fit(train.stack(range(len(train))))


class _EachPart(nn.Module):
    """One MLP that reads each run of `width` columns in turn."""

    def __init__(self, width: int, layers: Sequence[int]) -> None:
        super().__init__()
        self.width, self.net = width, mlp([width, *layers])

    def forward(self, rows: Tensor) -> Tensor:
        h: Tensor = self.net(rows.unflatten(1, (-1, self.width)))
        return h.flatten(1)


class WithRowRecipe(Recipe):
    """Follows the `main` input's recipe, and adds the row's columns to its features."""

    def __init__(self, main: Recipe, row: RowInput) -> None:
        super().__init__(main.own)
        self._main, self._row = main, row
        self.fine_tunes, self.takes_bf16 = main.fine_tunes, main.takes_bf16
        self.of_row = 2 * row.row_width

    def settle(self, config: TrainConfig) -> TrainConfig:
        return self._main.settle(config)

    def start(
        self, config: TrainConfig, data: LabelledData | Datasets
    ) -> tuple[InputKind, nn.Module]:
        kind, backbone = self._main.start(config, data)
        return WithRow(kind, self._row), WithRowBackbone(backbone, self._row.row_width)

    def rebuild(
        self, config: TrainConfig, kind: InputKind, architecture: Mapping[str, Any]
    ) -> nn.Module:
        main = self._main.rebuild(config, kind.parts[0], architecture)
        return WithRowBackbone(main, self._row.row_width)

    def early_image_size(
        self, config: TrainConfig, kind: InputKind, backbone: nn.Module, samples: int
    ) -> int | None:
        return self._main.early_image_size(config, kind.parts[0], _main_of(backbone), samples)

    def for_student(self, kind: InputKind, backbone: nn.Module, width: int) -> nn.Module:
        main = self._main.for_student(kind.parts[0], _main_of(backbone), width - self.of_row)
        return WithRowBackbone(main, self._row.row_width)

    def for_validation(self, val: Samples) -> Samples:
        return self._main.for_validation(val)

    def architecture(self, backbone: nn.Module) -> dict[str, Any]:
        return self._main.architecture(_main_of(backbone))

    def fit(self, backbone: nn.Module, train: Samples) -> None:
        assert train.rows is not None
        self._main.fit(_main_of(backbone), train)
        cast(WithRowBackbone, backbone).join.columns.fit(train.rows)

    def fit_neck(self, neck: Standardise, h: Tensor) -> None:
        self._main.fit_neck(neck, h[:, : -self.of_row])  # The row's have their scale already.
        neck.mean = functional.pad(neck.mean, (0, self.of_row))
        neck.std = functional.pad(neck.std, (0, self.of_row), value=1)

    def backbone_rate(self, config: TrainConfig, backbone: nn.Module) -> float | None:
        return self._main.backbone_rate(config, _main_of(backbone))

    def for_training(
        self,
        config: TrainConfig,
        kind: InputKind,
        backbone: nn.Module,
        train: Samples,
        reread: Callable[[InputKind], Samples],
    ) -> Samples:
        def with_rows(main: InputKind) -> Samples:
            return reread(WithRow(main, self._row))

        return self._main.for_training(config, kind.parts[0], _main_of(backbone), train, with_rows)


def _main_of(backbone: nn.Module) -> nn.Module:
    return cast(WithRowBackbone, backbone).main
