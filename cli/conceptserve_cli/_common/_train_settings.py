"""Builds a TrainConfig from a settings file and the flags that override it."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from conceptserve_train import TrainConfig

_LISTS = ("features", "ignore", "grades", "measured")


def train_config(
    from_file: Mapping[str, Any], flags: Mapping[str, Any], options: Mapping[str, Any]
) -> "TrainConfig":
    """Merges a file's settings with the verb's flags of the same names, unless those are None."""
    from pydantic import ValidationError

    from conceptserve_runtime._common import describe_invalid
    from conceptserve_train import TrainConfig

    settings = dict(from_file)
    for name in TrainConfig.model_fields:
        if (value := flags.get(name)) is not None:
            settings[name] = names(value) if name in _LISTS else value
    try:
        config = TrainConfig.model_validate(settings)
    except ValidationError as error:
        raise typer.BadParameter(describe_invalid(error)) from None
    return config.model_copy(update={"options": {**config.options, **options}})


def read_settings_file(path: Path) -> dict[str, Any]:
    """Reads a TOML or JSON file. A run's own `config.json` gives the settings that made it."""
    from conceptserve_runtime._common import read_file

    content = read_file(path)
    try:
        text = content.decode(json.detect_encoding(content))
        settings = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except ValueError as error:
        raise typer.BadParameter(f"{path} is neither TOML nor JSON: {error}") from None
    return dict(settings.get("config", settings) if "format_version" in settings else settings)


def names(text: str | None) -> tuple[str, ...] | None:
    """Splits `A,B` into a tuple."""
    return None if text is None else tuple(filter(None, map(str.strip, text.split(","))))


def assignments(pairs: Sequence[str] | None) -> dict[str, str]:
    """Splits each `--option NAME=VALUE`. The family's own options convert the values."""
    parsed = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"--option takes NAME=VALUE, not {pair!r}.")
        parsed[name.strip().replace("-", "_")] = value.strip()
    return parsed
