"""The stages of an answer. The server, the command and the evaluation all run these.

    prepare -> encode -> review -> decide

`prepare` and `review` take one request and raise what is wrong with it. `encode` and `decide`
take a batch of requests that passed, so one caller's mistake does not reach another's batch.
"""

import hashlib
import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, repeat
from pathlib import Path
from typing import cast

import numpy as np

from conceptserve_runtime._bundle import Bundle, read_bundle
from conceptserve_runtime._common import (
    Floats,
    Inputs,
    InvalidInputError,
    PreconditionError,
    quoted,
    stacked,
)
from conceptserve_runtime._inputs import (
    MAX_PIXELS,
    FeatureReader,
    FeatureValue,
    read_image,
    read_pixels,
)
from conceptserve_runtime._onnx import Device, GpuOptions, place
from ._corrections import Corrections, Resolved, mask_and_values, resolve
from ._modes import UNCORRECTED, Decider, Mode
from ._rules import rule_that_holds
from ._situation import Situation
from ._state import Encoded, damaged_state
from ._task import Outcome

# Kept in the state beside the encoder's outputs: 1 for each feature that had no value.
_MISSING = "missing"


@dataclass(frozen=True, slots=True)
class Prepared:
    """One input, ready for the encoder."""

    array: Inputs
    digest: str


@dataclass(slots=True)
class Review:
    """One encoded input with its corrections, ready for the head."""

    encoded: Encoded
    corrections: Resolved
    mode: Mode


class Engine:
    """A loaded bundle that passed its self-test. Safe to call from several threads."""

    def __init__(
        self,
        bundle: Bundle | Path,
        device: Device = "auto",
        threads: int | None = None,
        gpu: GpuOptions | None = None,
    ) -> None:
        if isinstance(bundle, Path):
            bundle = read_bundle(bundle)
        self.manifest = bundle.manifest
        self.placement = place(bundle, device, threads, gpu or GpuOptions())
        self.graphs, self._output_sizes = self.placement.graphs, dict(self.placement.output_sizes)
        self.decider = Decider(self.graphs)
        if self.decider.has_guard:
            self._output_sizes[UNCORRECTED] = len(self.manifest.classes)
        self._head_reads = [name for name in self._output_sizes if name != "embedding"]
        names, allow_missing = self.manifest.feature_names, self.manifest.allow_missing
        self._features = FeatureReader(names, allow_missing=allow_missing)
        if allow_missing:
            self._output_sizes[_MISSING] = len(names)

    def prepare(
        self,
        image: bytes | np.ndarray | None = None,
        features: Mapping[str, FeatureValue] | None = None,
        *,
        frame: int | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> Prepared:
        """Decodes an image file, fits an array of pixels, or orders a row of features."""
        preprocessing = self.manifest.preprocessing
        if frame is not None and (image is None or isinstance(image, np.ndarray)):
            raise InvalidInputError(
                "`frame` chooses within an image file, and this input is not one.",
                reason="WRONG_INPUT_KIND",
                field="frame",
            )
        if preprocessing and image is not None and features is None:
            if isinstance(image, np.ndarray):
                array = read_pixels(image, preprocessing, max_pixels=max_pixels)
                digest = hashlib.sha256(f"{image.shape}{image.dtype}".encode())
                digest.update(np.ascontiguousarray(image).data)
            else:
                array = read_image(image, preprocessing, frame=frame, max_pixels=max_pixels)
                digest = hashlib.sha256(image)
                digest.update(f"frame {frame}".encode() if frame else b"")
            return Prepared(array, digest.hexdigest())
        if not preprocessing and features is not None and image is None:
            row = self._features.row(features)
            return Prepared(row, hashlib.sha256(row.tobytes()).hexdigest())
        wanted, other = ("an image", "features") if preprocessing else ("features", "an image")
        raise InvalidInputError(
            f"The model {self.manifest.name!r} takes {wanted}, and not {other}.",
            reason="WRONG_INPUT_KIND",
            field=self.manifest.input_name,
        )

    def encode(self, batch: Sequence[Prepared]) -> list[Encoded]:
        """Runs the encoder once for the whole batch."""
        inputs = cast(Inputs, np.stack([item.array for item in batch]))
        outputs = self.graphs.encode(inputs)
        if not all(np.isfinite(values).all() for values in outputs.values()):
            raise _overflow(self.manifest.input_name)
        outputs = self.decider.complete(outputs)
        if self.manifest.allow_missing:
            outputs[_MISSING] = np.isnan(inputs).astype(np.float32)
        rows = {name: np.ascontiguousarray(values, np.float32) for name, values in outputs.items()}
        return [
            Encoded(
                model_name=self.manifest.name,
                model_id=self.manifest.model_id,
                prediction_id=secrets.token_hex(16),
                input_digest=item.digest,
                outputs={name: values[row].reshape(-1) for name, values in rows.items()},
            )
            for row, item in enumerate(batch)
        ]

    def review(
        self, encoded: Encoded, corrections: Corrections = (), mode: str | None = None
    ) -> Review:
        """Checks that the state is this model's and that the corrections make sense."""
        if encoded.model_id != self.manifest.model_id:
            raise PreconditionError(
                f"The state was made by another model ({quoted(encoded.model_name)}, id "
                f"{encoded.model_id}), not by {self.manifest.name!r} (id "
                f"{self.manifest.model_id}). Call Predict again.",
                reason="STATE_FROM_ANOTHER_MODEL",
                field="state",
            )
        if {name: len(values) for name, values in encoded.outputs.items()} != self._output_sizes:
            raise damaged_state("its values do not fit this model")
        predicted = encoded.outputs["concept_probs"]
        return Review(
            encoded, resolve(self.manifest, corrections, predicted), self.decider.mode(mode)
        )

    def decide(self, batch: Sequence[Review]) -> list[Outcome]:
        """Runs the head once for each mode in the batch, each row with its own corrections."""
        modes = {review.mode for review in batch}
        if len(modes) > 1:
            by_mode = {m: iter(self.decide([r for r in batch if r.mode is m])) for m in modes}
            return [next(by_mode[review.mode]) for review in batch]
        (mode,) = modes
        situation = self.situation(batch)
        decisions = self.decider.answer(situation, mode)
        labels = head_labels = decisions.class_probs.argmax(axis=1).tolist()
        # argmax stops at a NaN, so this checks the whole row.
        if not all(map(math.isfinite, map(decisions.class_probs.item, count(), labels))):
            raise _overflow("state")
        if mode is not Mode.AS_TRAINED:
            head_labels = decisions.head_probs.argmax(axis=1).tolist()
        scores = situation.encodings.get("shift_score")
        outcomes = list(
            map(
                Outcome,
                labels,
                decisions.class_probs,
                decisions.concept_probs,
                decisions.trust.tolist(),
                head_labels,
                repeat(mode),
                repeat(None) if scores is None else scores.ravel().tolist(),
            )
        )
        if self.manifest.allow_missing:
            for outcome, review in zip(outcomes, batch, strict=True):
                outcome.missing = self._features.names_of(review.encoded.outputs[_MISSING])
        if decisions.rule_literals is not None:
            for outcome, literals in zip(outcomes, decisions.rule_literals, strict=True):
                of_label = literals[outcome.label_index]
                outcome.rule = rule_that_holds(
                    of_label, outcome.concept_probs, self.manifest.concepts
                )
        return outcomes

    def situation(self, batch: Sequence[Review]) -> Situation:
        """The reviews as arrays."""
        outputs, resolved = [r.encoded.outputs for r in batch], [r.corrections for r in batch]
        encodings = {name: stacked([each[name] for each in outputs]) for name in self._head_reads}
        mask, values = mask_and_values(resolved, encodings["concept_probs"].shape[1])
        stated = _stacked_with_ones([each.stated for each in resolved])
        judgeable = _stacked_with_ones([each.judgeable for each in resolved])
        if judgeable is not None and "residual_scale" in self.decider.extras:
            # The state's uncorrected answer rests on the residuals that are now shut off.
            encodings = self.decider.complete(encodings, residual_scale=judgeable)
        return Situation(encodings, mask, values, stated, judgeable)


def _stacked_with_ones(rows: Sequence[Floats | None]) -> Floats | None:
    """None stands for all ones, in a row and in the result."""
    for given in rows:
        if given is not None:
            return np.array([np.ones_like(given) if row is None else row for row in rows])
    return None


def _overflow(field: str) -> InvalidInputError:
    return InvalidInputError(
        "The input is so far outside the model's range that its outputs are not finite numbers.",
        reason="INPUT_OUT_OF_RANGE",
        field=field,
    )
