"""What a run takes over from the run that it continues."""

from conceptserve_runtime._common import InvalidInputError
from conceptserve_runtime._inputs import input_column
from conceptserve_train._config import TrainConfig
from conceptserve_train._runs import Network, Run

# These describe the model itself, so they cannot change.
_FIXED = (
    "family",
    "backbone",
    "hidden_layers",
    "freeze_backbone",
    "image_size",
    "max_tokens",
    "resize",
    "task",
    "grades",
    "measured",
    "concepts",
    "features",
)
_KEPT = (
    "augment",
    "class_weights",
    "concept_weights",
    "fill_concepts",
    "feature_dropout",
    "encoding",
)
# The full rate would undo what the run has learned before it learned it again.
_RATE_SHARE = 0.25


def continued_config(config: TrainConfig, start: Run) -> TrainConfig:
    """Fills the settings that the user left open from `start`. Raises if one cannot differ."""
    earlier, given = start._record.config, config.model_fields_set
    if (
        {*start._record.task.origins.values()} - {"rules"}
        or config.concept_texts
        or config.discover
    ):
        raise InvalidInputError(
            "Concepts from phrases or discovery are fitted anew in each run, so --from does not go "
            "with them. Train on all the data without --from.",
            reason="INVALID_SETTING",
        )
    for name in given.intersection(_FIXED):
        if (asked := getattr(config, name)) != (was := getattr(earlier, name)):
            raise InvalidInputError(
                f"`{name}` cannot be {asked!r}: {start.path} was trained with {was!r}, and --from "
                "continues that model. Leave the setting out, or train without --from.",
                reason="INVALID_SETTING",
            )
    if config.input not in (None, column := input_column(start._record)):
        raise InvalidInputError(
            f"`input` cannot be {config.input!r}: {start.path} was trained on "
            f"{column or 'features alone'}, and --from continues that model.",
            reason="INVALID_SETTING",
        )
    if str(config.options.get("edition", was := earlier.options.get("edition"))) != str(was):
        raise InvalidInputError(
            f"--from continues the model of {start.path}, so its `edition` cannot change.",
            reason="INVALID_SETTING",
        )
    inherited = {name: getattr(earlier, name) for name in (*_FIXED, *_KEPT)}
    for name in ("learning_rate", "backbone_learning_rate"):
        rate = getattr(earlier, name)
        inherited[name] = rate and rate * (1 if earlier.start_from else _RATE_SHARE)
    update = {name: value for name, value in inherited.items() if name not in given}
    return config.model_copy(update={**update, "options": {**earlier.options, **config.options}})


def uncalibrate(network: Network) -> None:
    """Takes the earlier calibration off: the losses are of the raw outputs, and it is refitted."""
    network.family.platt_scale.fill_(1)
    network.family.platt_bias.zero_()
    network.family.temperature.fill_(1)
