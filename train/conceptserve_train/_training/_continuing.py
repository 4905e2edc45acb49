"""What a run takes over from an earlier one: the run that it continues, or its teacher."""

from collections.abc import Sequence
from pathlib import Path

from conceptserve_runtime._common import InvalidInputError
from conceptserve_runtime._inputs import ImageInput, input_column
from conceptserve_train._backbones import DEFAULT_STUDENT
from conceptserve_train._config import TrainConfig
from conceptserve_train._families import Family
from conceptserve_train._recipes import invalid_setting
from conceptserve_train._runs import Run, load_run, read_record

# These describe the model itself, so they cannot change. A student has a backbone of its own.
_OF_HEAD = ("family", "task", "grades", "measured", "concepts", "features")
_OF_BACKBONE = (
    "backbone",
    "hidden_layers",
    "freeze_backbone",
    "image_size",
    "max_tokens",
    "resize",
)
_KEPT = ("augment", "class_weights", "concept_weights", "encoding")
# The full rate would undo what the run has learned before it learned it again.
_RATE_SHARE = 0.25


def continued_config(config: TrainConfig, start: Run) -> TrainConfig:
    """Fills the settings that the user left open from `start`. Raises if one cannot differ."""
    if config.teacher:
        raise invalid_setting(
            "Give --from or --teacher, not both. Continue the teacher, then distil it."
        )
    kept = (*_KEPT, "fill_concepts", "feature_dropout")
    filled = _inherited(config, start, "--from", (*_OF_HEAD, *_OF_BACKBONE), kept)
    earlier, update = start._record.config, {}
    for name in {"learning_rate", "backbone_learning_rate"} - config.model_fields_set:
        rate = getattr(earlier, name)
        update[name] = rate and rate * (1 if earlier.start_from else _RATE_SHARE)
    return filled.model_copy(update=update)


def load_teacher(folder: Path) -> Run:
    """Opens the run that is to be distilled."""
    if read_record(folder).own_backbone:
        raise InvalidInputError(
            f"{folder} cannot be a teacher: it was trained with your own nn.Module, which only "
            "your code can build.",
            reason="BACKBONE_NEEDED",
        )
    return load_run(folder)


def student_config(config: TrainConfig, teacher: Run) -> TrainConfig:
    """Fills the open settings from `teacher`, but not the backbone. Raises if one is fixed."""
    if input_column(teacher._record) != ImageInput.name:
        raise invalid_setting(
            f"--teacher needs a model of pictures, and {teacher.path} reads {teacher._input.noun}."
        )
    if config.freeze_backbone:
        raise invalid_setting(
            "A student's backbone is what learns, so leave out --freeze-backbone."
        )
    filled = _inherited(config, teacher, "--teacher", _OF_HEAD, (*_KEPT, "image_size", "resize"))
    # The teacher gives the concepts of the rows that have no labels.
    defaults = {"backbone": DEFAULT_STUDENT, "fill_concepts": False}
    return filled.model_copy(
        update={name: defaults[name] for name in defaults.keys() - config.model_fields_set}
    )


def uncalibrate(family: Family) -> None:
    """Takes the earlier calibration off: the losses are of the raw outputs, and it is refitted."""
    family.platt_scale.fill_(1)
    family.platt_bias.zero_()
    family.temperature.fill_(1)


def _inherited(
    config: TrainConfig, run: Run, flag: str, fixed: Sequence[str], kept: Sequence[str]
) -> TrainConfig:
    """Takes the `fixed` settings from `run`, and those of the `kept` ones that were left open."""
    earlier, given = run._record.config, config.model_fields_set
    builds_on = "--from continues" if flag == "--from" else f"{flag} distils"
    if {*run._record.task.origins.values()} - {"rules"} or config.concept_texts or config.discover:
        raise invalid_setting(
            f"Concepts from phrases or discovery are fitted anew in each run, so {flag} does not "
            f"go with them. Train on all the data without {flag}."
        )
    for name in given.intersection(fixed):
        if (asked := getattr(config, name)) != (was := getattr(earlier, name)):
            raise invalid_setting(
                f"`{name}` cannot be {asked!r}: {run.path} was trained with {was!r}, and "
                f"{builds_on} that model. Leave the setting out, or train without {flag}."
            )
    if config.input not in (None, column := input_column(run._record)):
        raise invalid_setting(
            f"`input` cannot be {config.input!r}: {run.path} was trained on "
            f"{column or 'features alone'}, and {builds_on} that model."
        )
    if str(config.options.get("edition", was := earlier.options.get("edition"))) != str(was):
        raise invalid_setting(
            f"{builds_on} the model of {run.path}, so its `edition` cannot change."
        )
    update = {name: getattr(earlier, name) for name in (*fixed, *kept) if name not in given}
    return config.model_copy(update={**update, "options": {**earlier.options, **config.options}})
