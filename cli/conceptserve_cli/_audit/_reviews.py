"""Finds each case's final corrections in audit logs, whichever replica or file has a record."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_server._stores import Record

_EVENTS = ("predict", "intervene", "remember")


class FinalReview(NamedTuple):
    """One input of one case, after its last set of corrections."""

    case_id: str
    input_digest: str
    #: Empty if Predict was given no frame, and None if no record says.
    frame: str | None
    label: str
    certain: dict[str, str]


class _Step(NamedTuple):
    """What is needed of a record. `position` is its place among the records of all logs."""

    position: tuple[str, int, str]
    event: str
    prediction_id: str
    case_id: str
    input_digest: str
    frame: str | None
    corrections: dict[str, Any]
    certain: dict[str, str]
    label: str
    #: The request id of its stream, if it has no `received` to order it there.
    unordered_stream: str


@dataclass
class _Prediction:
    """One opening of an input, with the corrections that followed it."""

    #: What Predict was given, for as long as no other set has been sent.
    opening: dict[str, Any] | None = field(default_factory=dict)
    last: _Step | None = None
    #: Whether a stream sent its last two sets, and the log does not say in which order.
    order_unknown: bool = False

    def takes(self, step: _Step, standing: _Step | None) -> bool:
        """Notes a step. Returns whether it replaces `standing`, the case's set so far."""
        if self.last and step.event == "predict":
            return False  # It came first, whatever its replica's clock says.
        before, self.last = self.last, step
        changed = before is not None and before.corrections != step.corrections
        if before and changed:
            stream = step.unordered_stream
            self.order_unknown = bool(stream) and stream == before.unordered_stream
        if step.event == "predict":
            self.opening = step.corrections
        elif step.event == "remember" or step.corrections != self.opening:
            self.opening = None
        if not step.corrections:
            return changed  # An undo, and not a look at an input that has no corrections.
        if self.opening is None or standing is None:
            return True
        # Opening an input again, with concepts that are known in advance, takes nothing back.
        return not step.corrections.items() < standing.corrections.items()


def final_reviews(
    logs: Iterable[Iterable[Record]], model: str | None
) -> tuple[list[FinalReview], list[str]]:
    """The reviews that end with a certain correction, and the cases whose last set is in doubt."""
    steps = _steps_in_order(logs, model)
    # A record has no case id if its state had none, and only Predict's record has the frame.
    case_ids = {step.prediction_id: step.case_id for step in steps if step.case_id}
    frames = {step.input_digest: step.frame for step in steps if step.frame is not None}
    predictions: dict[str, _Prediction] = {}
    final: dict[tuple[str, str], _Step] = {}
    for step in steps:
        case = case_ids.get(step.prediction_id, ""), step.input_digest
        if predictions.setdefault(step.prediction_id, _Prediction()).takes(step, final.get(case)):
            final[case] = step
    reviews, in_doubt = [], []
    for (case_id, digest), step in sorted(final.items(), key=lambda item: item[1].position):
        if step.certain:
            reviews.append(
                FinalReview(case_id, digest, frames.get(digest), step.label, step.certain)
            )
        if predictions[step.prediction_id].order_unknown:
            in_doubt.append(quoted(case_id or digest, 210))
    return reviews, in_doubt


def _steps_in_order(logs: Iterable[Iterable[Record]], model: str | None) -> list[_Step]:
    """By arrival. A record that is in two of the logs counts once."""
    by_model: dict[str, dict[tuple[str, int, str], _Step]] = {}
    for log in logs:
        for arrival, record in _with_arrivals(log):
            steps = by_model.setdefault(record["model"], {})
            if model in (None, record["model"]):
                step = _step(arrival, record)
                steps[step.position] = step
    if model not in by_model and (model or len(by_model) > 1):
        raise InvalidInputError(
            f"The log's models are {quoted(sorted(by_model), 600)}. Choose one with --model.",
            reason="MODEL_REQUIRED",
        )
    return [steps[position] for steps in by_model.values() for position in sorted(steps)]


def _with_arrivals(log: Iterable[Record]) -> Iterator[tuple[str, Record]]:
    """Records with no `received` keep their log's order, even if its clock was set back."""
    written = ""
    for record in log:
        written = max(written, record["time"])
        if record["event"] in _EVENTS:
            yield record.get("received") or written, record


def _step(arrival: str, record: Record) -> _Step:
    frame = None
    if "frame" in record:
        frame = "" if record["frame"] is None else str(record["frame"])
    is_unordered = record["rpc"].startswith("Review.") and "received" not in record
    return _Step(
        position=(arrival, record["number"], record["seal"]),
        event=record["event"],
        prediction_id=record["prediction_id"],
        case_id=record["case_id"],
        input_digest=record["input_digest"],
        frame=frame,
        corrections=record["corrections"],
        certain=record["certain"],
        label=record["label_after"],
        unordered_stream=record["request_id"] if is_unordered else "",
    )
