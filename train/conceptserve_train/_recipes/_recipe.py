"""The interface of a recipe, which says how one kind of input is trained on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from conceptserve_dataio import LabelledData
from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_runtime._inputs import InputKind
from conceptserve_train._backbones import Standardise
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Samples

# Without it, cached features fit the training concepts perfectly, and MixCEM's residuals idle.
_FROZEN_FEATURE_DROPOUT = 0.4


class Recipe(ABC):
    """Builds the backbone for one kind of input, and chooses the settings that were left open.

    `own` is the user's own module, to use in place of a named backbone.
    """

    #: Whether its backbone, unless frozen, starts from weights that need few epochs.
    fine_tunes = True
    #: Whether its backbone gains from bf16.
    takes_bf16 = False
    #: How many of the backbone's last features are a row's. No other can stand in for one of
    #: them, so dropout spares them.
    of_row = 0

    def __init__(self, own: nn.Module | None) -> None:
        self.own = own

    def settle(self, config: TrainConfig) -> TrainConfig:
        """Fills in the kind's defaults, and refuses the settings that it has no use for."""
        if config.max_tokens:
            raise invalid_setting("--max-tokens goes with --input text.")
        return with_dropout(config)

    def early_image_size(
        self, config: TrainConfig, kind: InputKind, backbone: nn.Module, samples: int
    ) -> int | None:
        """The size from which pictures grow, or None if they do not. Raises if that cannot be."""
        if config.early_image_size:
            raise invalid_setting("--early-image-size goes with images.")
        return None

    def for_student(self, kind: InputKind, backbone: nn.Module, width: int) -> nn.Module:
        """Makes a new backbone give `width` features, as its teacher does."""
        raise NotImplementedError

    @abstractmethod
    def start(
        self, config: TrainConfig, data: LabelledData | Datasets
    ) -> tuple[InputKind, nn.Module]:
        """Returns the input that suits the data, and a backbone with its starting weights."""

    @abstractmethod
    def rebuild(
        self, config: TrainConfig, kind: InputKind, architecture: Mapping[str, Any]
    ) -> nn.Module:
        """Builds a run's backbone again, for its weights to be loaded into. Needs no network."""

    def architecture(self, backbone: nn.Module) -> dict[str, Any]:
        """Returns what `rebuild` needs besides the settings."""
        return {}

    def fit(self, backbone: nn.Module, train: Samples) -> None:
        """Takes any scales from the training data, before training starts."""
        return

    def fit_neck(self, neck: Standardise, h: Tensor) -> None:
        """Fits the scaling of a frozen backbone's features."""
        neck.fit(h, per_column=False)

    def backbone_rate(self, config: TrainConfig, backbone: nn.Module) -> float | None:
        """The learning rate that the backbone needs, if it is not that of the rest."""
        return None

    def for_validation(self, val: Samples) -> Samples:
        """Readies the samples that are read after every epoch."""
        return val

    def for_training(
        self,
        config: TrainConfig,
        kind: InputKind,
        backbone: nn.Module,
        train: Samples,
        reread: Callable[[InputKind], Samples],
    ) -> Samples:
        """Readies the backbone to be trained, and returns the samples with any augmentation."""
        return train


class DecodedOnce(Recipe):
    """For a backbone that is quicker than reading its files, and has no augmentation."""

    fine_tunes = False

    def for_validation(self, val: Samples) -> Samples:
        return val.remembered()

    def for_training(
        self,
        config: TrainConfig,
        kind: InputKind,
        backbone: nn.Module,
        train: Samples,
        reread: Callable[[InputKind], Samples],
    ) -> Samples:
        return train.remembered()


def with_dropout(config: TrainConfig) -> TrainConfig:
    """Settles the dropout on the backbone's features."""
    if config.feature_dropout is not None:
        return config
    rate = _FROZEN_FEATURE_DROPOUT * config.freeze_backbone
    return config.model_copy(update={"feature_dropout": rate})


def named_for(config: TrainConfig, kind: type[InputKind]) -> TrainConfig:
    """Gives another input its own default backbone, and refuses the settings of pictures."""
    if config.image_size or config.augment not in ("standard", "none"):
        raise invalid_setting(f"--image-size and --augment are for images, not for {kind.noun}.")
    is_open = config.backbone == TrainConfig().backbone
    return config.model_copy(update={"backbone": kind.default_backbone} if is_open else {})


def require_backbone(config: TrainConfig, kind: type[InputKind], known: Sequence[str]) -> None:
    """Refuses any backbone but the `known` ones, none of which has pretrained weights."""
    if config.backbone not in known or config.weights:
        raise InvalidInputError(
            f"The backbone for {kind.noun} is {' or '.join(map(repr, known))}, and not "
            f"{quoted(str(config.weights or config.backbone))}.",
            reason="UNKNOWN_BACKBONE",
        )


def from_scratch(config: TrainConfig, hidden_layers: tuple[int, ...]) -> TrainConfig:
    """Settles a backbone that starts from random weights, by default with these layers."""
    if config.freeze_backbone:
        raise invalid_setting(
            f"The backbone {config.backbone!r} starts from random weights, so it cannot be frozen."
        )
    is_open = "hidden_layers" not in config.model_fields_set
    return config.model_copy(update={"hidden_layers": hidden_layers} if is_open else {})


def invalid_setting(message: str) -> InvalidInputError:
    """Makes the error for a setting that does not go with the input."""
    return InvalidInputError(message, reason="INVALID_SETTING")


def parts_of(config: TrainConfig) -> int:
    """How many things of one kind an input shows, for a family that reads each alone."""
    return int(config.options.get("parts", 1)) if config.family == "logic" else 1
