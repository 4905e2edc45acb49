"""What the models from Hugging Face share: how they are built, described and loaded."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from conceptserve_runtime._common import ConceptError, PreconditionError
from ._builders import first_line

# Plain attention exports alike for every architecture. A model's own code is never run.
BUILD: dict[str, Any] = {
    "attn_implementation": "eager",
    "dtype": torch.float32,
    "trust_remote_code": False,
}


def architecture_of(net: Any) -> dict[str, Any]:
    """Returns a model's configuration, without where and by which release it was loaded."""

    def without_origin(fields: dict[str, Any]) -> dict[str, Any]:
        return {
            k: v for k, v in fields.items() if k not in ("_name_or_path", "transformers_version")
        }

    fields: dict[str, Any] = json.loads(
        net.config.to_json_string(use_diff=False), object_hook=without_origin
    )
    return fields


@contextmanager
def quietly() -> Iterator[None]:
    """Silences the library's progress bars and its reports of unused weights."""
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


@contextmanager
def loading(noun: str, name: str, flag: str) -> Iterator[None]:
    """Loads quietly, and names what failed. `flag` is the one that takes the model's folder."""
    try:
        with quietly():
            yield
    except ConceptError:
        raise
    except Exception as error:  # The hub's client and the loaders raise many kinds.
        advice = "" if Path(name).is_dir() else f" Without a network, give {flag} its folder."
        raise PreconditionError(
            f"The {noun} {name!r} cannot be loaded: {first_line(error) or repr(error)}{advice}",
            reason="BACKBONE_UNAVAILABLE",
        ) from error
