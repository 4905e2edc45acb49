"""A bundle that answers in the caller's own process."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from conceptserve_runtime._advice import Advice, AdviceRequest, Adviser
from conceptserve_runtime._answer import Answer, Counterfactual, Suggestion
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import read_file
from conceptserve_runtime._decision import (
    Corrections,
    Encoded,
    Engine,
    Outcome,
    pack_state,
    unpack_state,
)
from conceptserve_runtime._inputs import FeatureValue
from conceptserve_runtime._onnx import Device


class Options(TypedDict, total=False):
    """The keywords that `predict` and `intervene` share."""

    #: "guarded", "as-trained" or "corrections-only". Unset: guarded, where there is a guard.
    mode: str | None
    #: A policy's name, or True for the recommended one.
    suggest: bool | str | None
    #: For the policy "coop": each group's cost, and what the dearest takes off its score.
    costs: Mapping[str, float] | None
    cost_weight: float | None
    #: The classes to explain, or True for the label.
    explain: bool | str | Iterable[str] | None


class ConceptModel:
    """Loads a bundle, and gives the answers that a server would, with states that one accepts."""

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        *,
        device: Device = "auto",
        threads: int | None = None,
        min_confidence: float = 0.0,
    ) -> None:
        self._engine = Engine(Path(bundle), device, threads)
        self._adviser = Adviser(self._engine)
        self._min_confidence = min_confidence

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
        corrections: Corrections = (),
        **options: Unpack[Options],
    ) -> Answer:
        """Answers for an image, as a path, bytes or an array, or for a row of named features.

        `corrections` are concepts known in advance. The state does not keep them.
        """
        engine = self._engine
        content = read_file(Path(image)) if isinstance(image, str | os.PathLike) else image
        (encoded,) = engine.encode([engine.prepare(content, features, frame=frame)])
        return self._answer(encoded, pack_state(encoded), corrections, options)

    def intervene(
        self, previous: Answer | bytes, corrections: Corrections, **options: Unpack[Options]
    ) -> Answer:
        """Answers again, without the encoder. `corrections` is the whole set so far."""
        state = _state_of(previous)
        return self._answer(unpack_state(state), state, corrections, options)

    def counterfactual(
        self,
        previous: Answer | bytes,
        target: str,
        corrections: Corrections = (),
        *,
        mode: str | None = None,
        max_size: int | None = None,
    ) -> Counterfactual | None:
        """The fewest further corrections found that make `target` the label, or None."""
        state = _state_of(previous)
        given = list(corrections.items() if isinstance(corrections, Mapping) else corrections)
        found = self._adviser.counterfactual(unpack_state(state), given, mode, target, max_size)
        if found is None:
            return None
        return Counterfactual(found.corrections, self._named(found.outcome, state, Advice()))

    def _answer(
        self, encoded: Encoded, state: bytes, corrections: Corrections, options: Options
    ) -> Answer:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        review = self._engine.review(encoded, corrections, options.get("mode"))
        (outcome,) = self._engine.decide([review])
        advise = self._adviser.prepare(_advice_request(options))
        return self._named(outcome, state, advise(review, outcome))

    def _named(self, outcome: Outcome, state: bytes, advice: Advice) -> Answer:
        return Answer(
            label=self._engine.task.label(outcome),
            probabilities=self._engine.task.probabilities(outcome),
            concepts=dict(zip(self.schema.concepts, outcome.concept_probs.tolist(), strict=True)),
            state=state,
            mode=outcome.mode.value,
            trust=outcome.trust,
            shift_score=outcome.shift_score,
            shifted=outcome.shifted,
            low_confidence=outcome.is_below(self._min_confidence),
            overruled=outcome.overruled,
            policy=advice.policy.value if advice.policy else None,
            suggestions=tuple(map(Suggestion, advice.groups, advice.scores)),
            explanation=advice.explanation,
            rule=outcome.rule,
            missing=outcome.missing,
        )


def _advice_request(options: Options) -> AdviceRequest:
    suggest, costs, explain = options.get("suggest"), options.get("costs"), options.get("explain")
    classes = [] if explain is True else [explain] if isinstance(explain, str) else explain or []
    policy = suggest if isinstance(suggest, str) else None
    weight = options.get("cost_weight")
    return AdviceRequest(
        bool(suggest or costs), policy, costs, weight, classes if explain else None
    )


def _state_of(previous: Answer | bytes) -> bytes:
    return previous.state if isinstance(previous, Answer) else bytes(previous)
