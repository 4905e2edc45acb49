"""Settles where a run's concepts come from: the data's labels, phrases, or discovery."""

from typing import Any

from conceptserve_runtime._common import InvalidInputError
from conceptserve_runtime._inputs import ImageInput
from conceptserve_train._backbones import TOWER_PREFIX
from conceptserve_train._config import TrainConfig
from conceptserve_train._families import ProjectingFamily, families_for, find_family

_FLAGS = {"phrase": "--concept-texts FILE", "discovery": "--discover N"}
_DEFAULT_FAMILIES = {"phrase": "label-free", "discovery": "discovery"}


def with_concept_source(config: TrainConfig, *, own_backbone: bool = False) -> TrainConfig:
    """Chooses the family and backbone that the source needs, and refuses those that do not suit."""
    if config.concept_texts and config.discover:
        raise _invalid("Give --concept-texts or --discover, not both.")
    config = _with_family_for_files(config)
    source = "phrase" if config.concept_texts else "discovery" if config.discover else "labels"
    is_open = source != "labels" and "family" not in config.model_fields_set
    name = _DEFAULT_FAMILIES[source] if is_open else config.family
    family, update = find_family(name), dict[str, Any](family=name)
    if config.discover and "discover" in family.Options.model_fields:
        # TabCBM finds them beside the labelled ones.
        options = {**config.options, "discover": config.discover}
        return config.model_copy(update={"options": options, "discover": 0})
    if source not in family._concepts_from:
        if source == "labels":
            raise _invalid(f"The family {name!r} needs {_FLAGS[min(family._concepts_from)]}.")
        able = ", ".join(families_for(source))
        raise _invalid(f"The family {name!r} does not take {_FLAGS[source]}. Choose one of {able}.")
    if source != "labels" and (config.concepts or config.measured):
        raise _invalid(
            f"{_FLAGS[source]} gives the concepts, so leave out --concepts and --measured."
        )
    if source == "phrase":
        assert issubclass(family, ProjectingFamily)
        update["freeze_backbone"] = True
        if family.reads_tower:
            update["backbone"] = tower = TOWER_PREFIX + config.vision_language_model
            if own_backbone or config.backbone not in (ImageInput.default_backbone, tower):
                raise _invalid(
                    f"With phrases, the backbone of {name!r} is that of --vision-language-model. "
                    "Leave out --backbone, or use the family label-free, which takes any."
                )
    return config.model_copy(update=update)


def _with_family_for_files(config: TrainConfig) -> TrainConfig:
    if config.logic and config.graph:
        raise _invalid("Give --logic or --graph, not both.")
    if config.logic or config.graph:
        flag, able = ("--logic", ("logic", "cmr")) if config.logic else ("--graph", ("causal",))
        if config.concept_texts or config.discover:
            raise _invalid(f"{flag} does not go with --concept-texts or --discover.")
        if "family" not in config.model_fields_set:
            config = config.model_copy(update={"family": able[0]})
        if config.family not in able:
            raise _invalid(
                f"The family {config.family!r} does not take {flag}. Choose {' or '.join(able)}."
            )
    # The rules teach the rows that have no concept labels, and an estimate could contradict them.
    is_open = config.family == "logic" and "fill_concepts" not in config.model_fields_set
    return config.model_copy(update={"fill_concepts": False} if is_open else {})


def for_input(config: TrainConfig, column: str | None, *, has_row: bool) -> TrainConfig:
    """Refuses phrases for any input but pictures alone, and lets discovery do without places."""
    if column == ImageInput.name and not has_row:
        return config
    if config.concept_texts:
        raise _invalid(
            "--concept-texts scores its phrases on pictures, with no --features beside them. For "
            "another input, use --discover N, or label a few rows."
        )
    has_places = config.discover and "places" in config.options
    return config.model_copy(
        update={"options": {**config.options, "places": False}} if has_places else {}
    )


def _invalid(message: str) -> InvalidInputError:
    return InvalidInputError(message, reason="INVALID_SETTING")
