"""A bundle that answers in the caller's own process."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from conceptserve_runtime._answer import Answer
from conceptserve_runtime._corrections import Corrections
from conceptserve_runtime._engine import Engine
from conceptserve_runtime._errors import InvalidInputError, NotFoundError
from conceptserve_runtime._features import FeatureValue
from conceptserve_runtime._schema import Schema
from conceptserve_runtime._sessions import Device
from conceptserve_runtime._state import pack_state, unpack_state


class ConceptModel:
    """Loads a bundle, and gives the answers that a server would, with states that one accepts."""

    def __init__(
        self, bundle: str | os.PathLike[str], *, device: Device = "auto", threads: int | None = None
    ) -> None:
        self._engine = Engine(Path(bundle), device, threads)

    @property
    def name(self) -> str:
        """The name in the bundle's manifest."""
        return self._engine.manifest.name

    @property
    def schema(self) -> Schema:
        """The model's classes, concepts and groups."""
        return self._engine.manifest

    @property
    def device(self) -> str:
        """Where the encoder runs: "cpu" or "cuda"."""
        return self._engine.graphs.device

    def predict(
        self,
        image: str | os.PathLike[str] | bytes | np.ndarray | None = None,
        *,
        frame: int | None = None,
        features: Mapping[str, FeatureValue] | None = None,
    ) -> Answer:
        """Answers for an image, as a path, bytes or an array, or for a row of named features."""
        engine = self._engine
        content = read_file(Path(image)) if isinstance(image, str | os.PathLike) else image
        (encoded,) = engine.encode([engine.prepare(content, features, frame=frame)])
        (outcome,) = engine.decide([engine.review(encoded)])
        return outcome.named(engine.manifest, pack_state(encoded))

    def intervene(self, previous: Answer | bytes, corrections: Corrections) -> Answer:
        """Answers again, without the encoder. `corrections` is the whole set so far."""
        engine = self._engine
        state = previous.state if isinstance(previous, Answer) else bytes(previous)
        (outcome,) = engine.decide([engine.review(unpack_state(state), corrections)])
        return outcome.named(engine.manifest, state)


def read_file(path: Path) -> bytes:
    """A user's file, or an error that says why not."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {path}.", reason="FILE_NOT_FOUND") from None
    except OSError as error:
        raise InvalidInputError(
            f"{path} cannot be read: {error.strerror}.", reason="FILE_UNREADABLE"
        ) from None
