"""The engine, through which the server, `ConceptModel` and `evaluate` all get their answers.

    prepare -> encode -> review -> decide

`prepare` and `review` take one request, and raise what is wrong with it. `encode` and `decide` take
a batch of requests that passed, so that one caller's mistake does not reach another's batch. They
rest on `encode_array` and `answer`, which evaluation and advice call with whole arrays.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from conceptserve_runtime._bundle import Bundle, read_bundle
from conceptserve_runtime._common import (
    FLOAT,
    Flags,
    Floats,
    Inputs,
    InvalidInputError,
    OutOfRangeError,
    PreconditionError,
    quoted,
    usable_cpus,
)
from conceptserve_runtime._inputs import MAX_PIXELS, NOUNS, Features, Prepared, Recording
from conceptserve_runtime._onnx import (
    HEAD_INPUTS,
    PROBABILITIES,
    Addition,
    BoundHead,
    Captioner,
    Device,
    GpuOptions,
    Graphs,
    Node,
    Placement,
    native,
    place,
)
from ._alone import LoneReviews, guard_nodes
from ._batch import UNCERTAINTY, UNCORRECTED, Answers, CorrectedBatch
from ._corrections import Beliefs, Corrections, Resolved, mask_and_values, resolve, usual_statements
from ._guard import SHIFTED_ABOVE, Mode
from ._heat_maps import HeatMaps, heat_maps
from ._readout import rule_that_holds, show_measured
from ._state import Encoded, damaged_state
from ._tasks import REFER_REASONS, Outcome, task_of

# Kept in the state beside the encoder's outputs: 1 for each feature that had no value.
_MISSING = "missing"
# And, only if there is one, 1 for each feature whose value is far outside the training range.
_FAR = "out_of_range"
# And a 1, only if the input was cut.
_TRUNCATED = "truncated"
# An output of the encoder: how unlike every class the input is. Replies give it as their shift
# score. Only some bundles of one model may have it, and they share their states.
_NOVELTY = "novelty"
# Another that only some have: above 0 if the input is like the model's known mistakes.
_MISTAKE = "mistake_score"
#: The outputs of the encoder that are above `SHIFTED_ABOVE` for an unfamiliar input.
SHIFT_SCORES = ("shift_score", _NOVELTY)


@dataclass(slots=True)
class Review:
    """One encoded input with its checked corrections, ready for the head."""

    encoded: Encoded
    corrections: Resolved
    mode: Mode


class Engine:
    """A loaded bundle that passed its self-test. Safe to call from several threads.

    Export gives the `Graphs` that it has just built instead, and then has the array methods only.
    """

    def __init__(
        self,
        bundle: Bundle | Path | Graphs,
        device: Device = "auto",
        threads: int | None = None,
        gpu: GpuOptions | None = None,
    ) -> None:
        bundle = read_bundle(bundle) if isinstance(bundle, Path) else bundle
        self.manifest = manifest = bundle.manifest
        self.task = task_of(manifest)
        #: If it is set, a picture can stand for the text: its sentence is then the input.
        self.captioner: Captioner | None = None
        if isinstance(bundle, Graphs):
            self.placement = Placement(bundle, {}, [])
        else:
            self.placement = place(bundle, self.task.link, device, threads, gpu or GpuOptions())
            if captioning := manifest.captioner:
                self.captioner = Captioner(captioning, bundle.files, threads or usable_cpus())
        self.graphs, self.extras = self.placement.graphs, frozenset(manifest.extras)
        self.input = self.graphs.input
        self._part_names = [part.name for part in self.input.parts]
        self.has_guard = {"evidence_logits", "shift_score"} <= self.extras
        self.beliefs, self._guard = Beliefs(manifest), self.task.evidence_model.of(manifest)
        self._prior: Floats | None = None
        # A head with no probabilities of its own gives logits.
        self._gives_logits = "class_probs" not in self.extras
        self._scores = list(PROBABILITIES if self._gives_logits else PROBABILITIES.values())
        self._head_outputs = [self._scores[0], "concepts", *(self.extras & {"rule_literals"})]
        self._has_variances = self.extras.issuperset(UNCERTAINTY)
        self._head_outputs += UNCERTAINTY * self._has_variances

        self._state_sizes = dict(self.placement.output_sizes)
        self._state_sizes.pop(_NOVELTY, None)
        self._state_sizes.pop(_MISTAKE, None)
        if self.has_guard:
            self._state_sizes[UNCORRECTED] = len(manifest.classes)
        sizes = self._state_sizes.items()
        self._head_reads = [(n, size, itemgetter(n)) for n, size in sizes if n != "embedding"]
        if self.input.allows_missing:
            self._state_sizes[_MISSING] = self.input.row_width

        self._usual = usual_statements(manifest)
        self._run_as_trained = self.graphs.run_head
        heads = {} if isinstance(bundle, Graphs) else self._reduce_head()
        self._alone = LoneReviews(heads, self._guard, self.beliefs)

    def prepare(
        self,
        image: bytes | np.ndarray | None = None,
        features: Features | None = None,
        *,
        text: str | None = None,
        signal: Recording | None = None,
        graph: bytes | None = None,
        frame: int | None = None,
        max_pixels: int = MAX_PIXELS,
        max_bytes: int | None = None,
    ) -> Prepared:
        """Checks that the input is of the model's kind, and makes the encoder's array of it."""
        if frame is not None and (image is None or isinstance(image, np.ndarray)):
            raise InvalidInputError(
                "`frame` chooses within an image file, and this input is not one.",
                reason="WRONG_INPUT_KIND",
                field="frame",
            )
        given = {
            "image": image,
            "text": text,
            "signal": signal,
            "graph": graph,
            "features": features,
        }
        names = [name for name, part in given.items() if part is not None]
        if names != self._part_names:
            raise self._wrong_kind(names)
        whole = given[names[0]] if len(names) == 1 else [given[name] for name in names]
        return self.input.prepare(whole, frame, max_pixels, max_bytes)

    def encode(self, batch: Sequence[Prepared]) -> list[Encoded]:
        """Runs the encoder once for the whole batch."""
        inputs = self.input.stack([item.array for item in batch])
        outputs = self.encode_array(inputs)
        if self.input.allows_missing and (features := self.input.rows_of(inputs)) is not None:
            outputs[_MISSING] = np.isnan(features).astype(np.float32)
        far = outputs.pop(_FAR, None)
        rows = {name: np.ascontiguousarray(values, np.float32) for name, values in outputs.items()}
        encoded = [
            Encoded(
                model_name=self.manifest.name,
                model_id=self.manifest.model_id,
                prediction_id=secrets.token_hex(16),
                input_digest=item.digest,
                outputs={name: values[row].reshape(-1) for name, values in rows.items()},
            )
            for row, item in enumerate(batch)
        ]
        if far is not None and far.any():
            for row in np.flatnonzero(far.any(axis=1)).tolist():
                encoded[row].outputs = {**encoded[row].outputs, _FAR: far[row]}
        for item, each in zip(batch, encoded, strict=True):
            if item.truncated:
                each.outputs = {**each.outputs, _TRUNCATED: np.ones(1, np.float32)}
        return encoded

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
        sizes = {name: len(values) for name, values in encoded.outputs.items()}
        width = self.input.row_width
        optional = sizes.pop(_NOVELTY, 1), sizes.pop(_FAR, width), sizes.pop(_TRUNCATED, 1)
        if sizes.pop(_MISTAKE, 1) != 1 or sizes != self._state_sizes or optional != (1, width, 1):
            raise damaged_state("its values do not fit this model")
        predicted = encoded.outputs["concept_probs"]
        return Review(
            encoded, resolve(self.manifest, corrections, predicted, self._usual), self.mode(mode)
        )

    def decide(self, reviews: Sequence[Review]) -> list[Outcome]:
        """Runs the head once for each mode in the batch, each row with its own corrections."""
        first, mode = reviews[0], reviews[0].mode
        if len(reviews) == 1 and first.corrections.settled:
            quick = self._alone.answer(first.encoded.outputs, first.corrections, mode)
            answers = quick or self.answer(self.batch(reviews), mode)
        elif len(modes := {review.mode for review in reviews}) == 1:
            answers = self.answer(self.batch(reviews), mode)
        else:
            by_mode = {m: iter(self.decide([r for r in reviews if r.mode is m])) for m in modes}
            return [next(by_mode[review.mode]) for review in reviews]
        outcomes = self.task.outcomes(answers, mode)
        for outcome, review in zip(outcomes, reviews, strict=True):
            kept = review.encoded.outputs
            if (score := kept.get(_NOVELTY, kept.get("shift_score"))) is not None:
                outcome.shift_score = float(score[0])
            if _MISTAKE in kept:
                outcome.likely_mistake = bool(kept[_MISTAKE][0] > 0)
            if _MISSING in kept and any(kept[_MISSING]):
                outcome.missing = self.input.names_of(kept[_MISSING])
            outcome.truncated = _TRUNCATED in kept
            if _FAR in kept:
                outcome.out_of_range = self.input.names_of(kept[_FAR])
            if self.manifest.measured:
                show_measured(self.manifest, outcome, review.corrections.amounts or {})
        if answers.rule_literals is not None:
            for outcome, literals in zip(outcomes, answers.rule_literals, strict=True):
                of_label, names = literals[outcome.label_index], self.manifest.concepts
                outcome.rule = rule_that_holds(of_label, outcome.concept_probs, names)
        if answers.uncertainty is not None:
            for outcome, of_concepts, of_class in zip(outcomes, *answers.uncertainty, strict=True):
                outcome.concept_uncertainty = of_concepts.tolist()
                outcome.class_uncertainty = of_class.item()
        return outcomes

    def heat_maps(self, prepared: Prepared) -> HeatMaps:
        """Runs the encoder again, on the CPU, to show where it found each concept and class."""
        return heat_maps(self.graphs, prepared)

    def referrals(self, encodings: Mapping[str, Floats], class_probs: Floats) -> dict[str, Flags]:
        """For each reason to refer, the rows that have it."""
        scores = encodings.get(_NOVELTY, encodings.get("shift_score"))
        none = np.zeros(len(class_probs), np.bool_)
        flags = (
            none if scores is None else scores.ravel() > SHIFTED_ABOVE,
            self.task.is_uncertain(class_probs, self.task.decisions(class_probs)),
            encodings[_FAR].any(axis=1) if _FAR in encodings else none,
        )
        return dict(zip(REFER_REASONS, map(np.asarray, flags), strict=True))

    def mode(self, asked: str | None) -> Mode:
        """Checks the name of a mode. With none, it is guarded where the bundle has a guard."""
        if not asked:
            return Mode.GUARDED if self.has_guard else Mode.AS_TRAINED
        try:
            mode = asked if isinstance(asked, Mode) else Mode(asked.lower().replace("_", "-"))
        except ValueError:
            raise InvalidInputError(
                f"The mode is one of {', '.join(Mode)}, not {quoted(asked)}.",
                reason="UNKNOWN_MODE",
                field="mode",
            ) from None
        if mode is not Mode.AS_TRAINED and not self.has_guard:
            raise PreconditionError(
                f"The model {self.manifest.name!r} has no guard, so its only mode is "
                "as-trained. Import it with --data to add one.",
                reason="GUARD_MISSING",
                field="mode",
            )
        return mode

    def batch(self, reviews: Sequence[Review]) -> CorrectedBatch:
        """Lays the reviews out as arrays."""
        # The rows are copied: a state's floats are not aligned, which native code may count on.
        encodings: dict[str, Floats] = {}
        resolved = [each.corrections for each in reviews]
        outputs: list[Any] = [each.encoded.outputs for each in reviews]
        for name, size, row_of in self._head_reads:
            rows = b"".join(map(row_of, outputs))
            encodings[name] = np.ndarray((len(reviews), size), FLOAT, rows)
        mask, values = mask_and_values(resolved, self._state_sizes["concept_probs"])
        stated = _stacked_with_ones([each.stated for each in resolved])
        judgeable = _stacked_with_ones([each.judgeable for each in resolved])
        if judgeable is not None and "residual_scale" in self.extras:
            # The state's uncorrected answer rests on the residuals that are now shut off.
            encodings = self.complete(encodings, judgeable)
        return CorrectedBatch(encodings, mask, values, stated, judgeable)

    def encode_array(self, inputs: Inputs) -> dict[str, Floats]:
        """Runs the encoder on prepared inputs. Raises for the first row that overflows."""
        outputs = self.graphs.encode(inputs)
        for values in outputs.values():
            if not (is_finite := np.isfinite(values)).all():
                row = is_finite.reshape(len(values), -1).all(axis=1).argmin()
                raise OutOfRangeError(self.input.name, int(row))
        return self.complete(self.with_ranges(outputs, self.input.rows_of(inputs)))

    def with_ranges(self, outputs: dict[str, Floats], rows: Floats | None) -> dict[str, Floats]:
        """Adds to the encoder's outputs which values of the rows are far outside their range."""
        far = None if rows is None else self.input.far_outside(rows)
        return outputs if far is None else {**outputs, _FAR: far.astype(np.float32)}

    def complete(
        self, encodings: Mapping[str, Floats], judgeable: Floats | None = None
    ) -> dict[str, Floats]:
        """Adds to the encoder's outputs what the guard needs to know before any correction."""
        if not self.has_guard:
            return dict(encodings)
        nothing = np.zeros_like(encodings["concept_probs"])
        uncorrected = CorrectedBatch(encodings, nothing, nothing, None, judgeable)
        return {**encodings, UNCORRECTED: self.answer(uncorrected, Mode.AS_TRAINED).class_probs}

    def answer(self, batch: CorrectedBatch, mode: Mode) -> Answers:
        """Runs the head once, and weighs its answer against the corrections as the mode says."""
        (of_head, of_evidence), mask = self._scores, batch.mask
        if mode is Mode.GUARDED and not np.count_nonzero(mask):
            mode = Mode.AS_TRAINED  # There is nothing to weigh.
        wanted = (
            self._head_outputs if mode is Mode.AS_TRAINED else [*self._head_outputs, of_evidence]
        )
        outputs = self.run_head(batch, wanted)
        if self._gives_logits:
            with np.errstate(all="ignore"):
                for name in outputs.keys() & self._scores:
                    outputs[name] = self.task.link(outputs[name])
        answer = head_probs = outputs[of_head]
        if mode is Mode.CORRECTIONS_ONLY:
            answer, trust = outputs[of_evidence], np.zeros(len(mask), np.float32)
        elif mode is Mode.AS_TRAINED:
            trust = _ones(len(mask))
        else:
            said = (
                mask if batch.stated is None or "stated" not in self.extras else mask * batch.stated
            )
            surprise = self.beliefs.surprise(batch.encodings["concept_probs"], said, batch.values)
            answer, trust = self.guarded(
                batch.encodings, head_probs, outputs[of_evidence], surprise
            )
        concepts = self.beliefs.shares(outputs["concepts"], mask)
        spread = itemgetter(*UNCERTAINTY)(outputs) if self._has_variances else None
        return Answers(answer, concepts, trust, head_probs, outputs.get("rule_literals"), spread)

    def run_head(
        self,
        batch: CorrectedBatch,
        outputs: Sequence[str],
        *,
        explain: bool = False,
        propose: bool = False,
    ) -> dict[str, Floats]:
        """Returns the head's own outputs.

        `explain` switches on `contributions` and `bypass`, and `propose` `counterfactuals`.
        """
        feed: dict[str, np.ndarray] = {"mask": batch.mask, "values": batch.values}
        feed["concept_probs"] = batch.encodings["concept_probs"]
        feed["context"] = batch.encodings["context"]
        if batch.stated is not None and "stated" in self.extras:
            feed["stated"] = batch.stated
        if batch.judgeable is not None and "residual_scale" in self.extras:
            feed["residual_scale"] = batch.judgeable
        if explain and "explain" in self.extras:
            feed["explain"] = np.array(True)
        if propose:
            feed["propose"] = np.array(True)
        is_plain = outputs is self._head_outputs and len(feed) == len(HEAD_INPUTS)
        run = self._run_as_trained if is_plain else self.graphs.run_head
        return dict(zip(outputs, run(outputs, feed, None), strict=True))

    def guarded(
        self, encodings: Mapping[str, Floats], after: Floats, evidence: Floats, surprise: Floats
    ) -> tuple[Floats, Floats]:
        """Returns the guard's answers and trust, for [N, L], or [N, H, L] with H variants of each.

        `surprise` is [N], or [N, H].
        """
        before, shift_score = encodings[UNCORRECTED], encodings["shift_score"].reshape(-1, 1)
        if after.ndim == 3:
            before, shift_score = before[:, None], shift_score[:, None]
        prior = self.prior(encodings)
        return self._guard.weigh(before, after, evidence, prior, shift_score, surprise[..., None])

    def prior(self, encodings: Mapping[str, Floats]) -> Floats:
        """Returns [1, L]: the evidence classifier's answer to no evidence, for any input."""
        if self._prior is None:
            first = {name: values[:1] for name, values in encodings.items()}
            nothing = np.zeros_like(first["concept_probs"])
            outputs = self.run_head(CorrectedBatch(first, nothing, nothing), ["evidence_logits"])
            self._prior = np.maximum(self.task.link(outputs["evidence_logits"]), 1e-12)
        return self._prior

    def _reduce_head(self) -> dict[Mode, BoundHead]:
        """Opens, for each usual mode, only the part of the head that it needs."""
        concepts, context = ((1, self._state_sizes[name]) for name in ("concept_probs", "context"))
        shapes = dict.fromkeys(HEAD_INPUTS, concepts) | {"context": context}
        link = self.task.link_operator
        links = [Node(probs, link, logits) for logits, probs in PROBABILITIES.items()]
        linked = Addition(links, outputs=["class_probs"]) if self._gives_logits else Addition()
        session = self.graphs.reduced_head(self._head_outputs, [linked])
        self._run_as_trained = native(session).run
        heads = {Mode.AS_TRAINED: (plain := BoundHead(session, shapes))}
        if self.has_guard and self.task.is_exclusive:
            guard = guard_nodes(self._guard, self.prior(plain.arrays))
            session = self.graphs.reduced_head(self._head_outputs, [linked, guard])
            heads[Mode.GUARDED] = BoundHead(session, {**shapes, **guard.inputs})
        return heads

    def _wrong_kind(self, given: Sequence[str]) -> InvalidInputError:
        others = [name for name in given if name not in self._part_names]
        absent = [name for name in self._part_names if name not in given]
        if others:
            problem = f"and not {' or '.join(NOUNS[name] for name in others)}"
        else:
            problem = f"and was not given {' or '.join(NOUNS[name] for name in absent)}"
        return InvalidInputError(
            f"The model {self.manifest.name!r} takes {self.input.noun}, {problem}.",
            reason="WRONG_INPUT_KIND",
            field=(absent or self._part_names)[0],
        )


@lru_cache(maxsize=64)
def _ones(count: int) -> Floats:
    return np.broadcast_to(np.float32(1), count)  # Read-only, so it can be shared.


def _stacked_with_ones(rows: Sequence[Floats | None]) -> Floats | None:
    """None stands for all ones, in a row and in the result."""
    for given in rows:
        if given is not None:
            return np.array([np.ones_like(given) if row is None else row for row in rows])
    return None
