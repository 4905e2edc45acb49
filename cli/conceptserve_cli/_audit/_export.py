"""Finds each case's final corrections in audit logs, and writes them as a `labels.csv`."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from conceptserve._transport import MAX_MESSAGE_BYTES
from conceptserve_dataio._tables import csv_bytes
from conceptserve_runtime._common import ConceptError, InvalidInputError, quoted
from conceptserve_runtime._inputs import read_image
from conceptserve_server._stores import Record

_EVENTS = ("predict", "intervene", "remember")
# Where no record gives the frame, this many are tried for each file that has several.
_MOST_FRAMES = 10_000


class Event(NamedTuple):
    """What is needed of an audit record. `position` orders it among the records of all logs."""

    position: tuple[str, int, str]
    kind: str
    prediction_id: str
    case_id: str
    input_digest: str
    #: Empty if Predict was given no frame, and None if no record says.
    frame: str | None
    corrections: dict[str, Any]
    certain: dict[str, str]
    label: str
    #: The request id of its stream, if it has no `received` to order it there.
    unordered_stream: str


@dataclass
class _History:
    """The events of one prediction: its opening, and the corrections that followed."""

    #: What Predict was given, for as long as no other set has been sent.
    opening: dict[str, Any] | None = field(default_factory=dict)
    last: Event | None = None
    #: Whether a stream sent its last two sets, and the log does not say in which order.
    order_unknown: bool = False

    def add(self, event: Event, current: Event | None) -> bool:
        """Notes an event. Returns whether it replaces `current`, the case's set so far."""
        if self.last and event.kind == "predict":
            return False  # It came first, whatever its replica's clock says.
        before, self.last = self.last, event
        changed = before is not None and before.corrections != event.corrections
        if before and changed:
            stream = event.unordered_stream
            self.order_unknown = bool(stream) and stream == before.unordered_stream
        if event.kind == "predict":
            self.opening = event.corrections
        elif event.kind == "remember" or event.corrections != self.opening:
            self.opening = None
        if not event.corrections:
            return changed  # An undo, and not a look at an input that has no corrections.
        if self.opening is None or current is None:
            return True
        # Opening an input again, with concepts that are known in advance, add nothing back.
        return not event.corrections.items() < current.corrections.items()


def final_reviews(
    logs: Iterable[Iterable[Record]], model: str | None
) -> tuple[list[Event], list[str]]:
    """Returns each input's last event, if it has a certain correction; and the ambiguous cases."""
    events = _events_in_order(logs, model)
    # A record has no case id if its state had none, and only Predict's record has the frame.
    case_ids = {event.prediction_id: event.case_id for event in events if event.case_id}
    frames = {event.input_digest: event.frame for event in events if event.frame is not None}
    predictions: dict[str, _History] = {}
    final: dict[tuple[str, str], Event] = {}
    for event in events:
        case = case_ids.get(event.prediction_id, ""), event.input_digest
        if predictions.setdefault(event.prediction_id, _History()).add(event, final.get(case)):
            final[case] = event
    reviews, ambiguous = [], []
    for (case_id, digest), event in sorted(final.items(), key=lambda item: item[1].position):
        if event.certain:
            reviews.append(event._replace(case_id=case_id, frame=frames.get(digest)))
        if predictions[event.prediction_id].order_unknown:
            ambiguous.append(quoted(case_id or digest, 210))
    return reviews, ambiguous


def _events_in_order(logs: Iterable[Iterable[Record]], model: str | None) -> list[Event]:
    """Sorts the records by arrival. One that is in two of the logs counts once."""
    by_model: dict[str, dict[tuple[str, int, str], Event]] = {}
    for log in logs:
        for arrival, record in _with_arrivals(log):
            events = by_model.setdefault(record["model"], {})
            if model in (None, record["model"]):
                event = _event(arrival, record)
                events[event.position] = event
    if model not in by_model and (model or len(by_model) > 1):
        raise InvalidInputError(
            f"The log's models are {quoted(sorted(by_model), 600)}. Choose one with --model.",
            reason="MODEL_REQUIRED",
        )
    return [events[position] for events in by_model.values() for position in sorted(events)]


def _with_arrivals(log: Iterable[Record]) -> Iterator[tuple[str, Record]]:
    """Gives each record its time. Those with no `received` keep their log's order."""
    written = ""
    for record in log:
        written = max(written, record["time"])
        if record["event"] in _EVENTS:
            yield record.get("received") or written, record


def _event(arrival: str, record: Record) -> Event:
    frame = None
    if "frame" in record:
        frame = "" if record["frame"] is None else str(record["frame"])
    is_unordered = record["rpc"].startswith("Review.") and "received" not in record
    return Event(
        position=(arrival, record["number"], record["seal"]),
        kind=record["event"],
        prediction_id=record["prediction_id"],
        case_id=record["case_id"],
        input_digest=record["input_digest"],
        frame=frame,
        corrections=record["corrections"],
        certain=record["certain"],
        label=record["label_after"],
        unordered_stream=record["request_id"] if is_unordered else "",
    )


class ImageFile(NamedTuple):
    """The file, and the frame of it, that was reviewed."""

    path: Path
    #: Empty if none is needed.
    frame: str
    #: The same for every frame of the file.
    file_digest: str


def find_pictures(folder: Path, frames: Mapping[str, str | None]) -> dict[str, ImageFile]:
    """Finds files by input digest. `frames` has each wanted digest's frame, as in `Event`."""
    found: dict[str, ImageFile] = {}
    stated = {0, *(int(frame) for frame in frames.values() if frame)}
    unstated = {digest for digest, frame in frames.items() if frame is None}
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256")
        is_searched = bool(unstated) and _has_several_frames(path)
        tried = {*stated, *range(_MOST_FRAMES)} if is_searched else stated
        for number, digest in _input_digests(content, tried):
            if digest in frames and digest not in found:
                frame = str(number) if number or is_searched else frames[digest] or ""
                found[digest] = ImageFile(path, frame, content.hexdigest())
                unstated.discard(digest)
    return found


def _input_digests(content: "hashlib._Hash", frames: set[int]) -> Iterator[tuple[int, str]]:
    """Yields each frame's digest, as `Engine.prepare` makes it."""
    for frame in frames:
        digest = content.copy()
        digest.update(f"frame {frame}".encode() if frame else b"")
        yield frame, digest.hexdigest()


def _has_several_frames(path: Path) -> bool:
    if path.stat().st_size > MAX_MESSAGE_BYTES:
        return False
    try:
        # A file with one frame is refused from its header, and so is never decoded.
        read_image(path.read_bytes(), None, frame=1)
    except ConceptError:
        return False
    return True


def labels_csv(reviews: Sequence[Event], pictures: Mapping[str, ImageFile], base: Path) -> bytes:
    """Returns the table, with paths relative to `base`. An uncorrected concept is left empty."""
    cells = [_own_cells(review, pictures.get(review.input_digest), base) for review in reviews]
    own = ["image", "frame", "label", "subject"]
    if not any(row["frame"] for row in cells):
        own.remove("frame")
    concepts = dict.fromkeys(name for review in reviews for name in review.certain)
    if clashes := [name for name in concepts if name.casefold() in own]:
        raise InvalidInputError(
            f"The concept {quoted(clashes[0])} cannot be exported: a labels.csv has a column of "
            "that name with another meaning.",
            reason="RESERVED_COLUMN",
        )
    rows = (
        [*(row[name] for name in own), *(review.certain.get(name, "") for name in concepts)]
        for row, review in zip(cells, reviews, strict=True)
    )
    return csv_bytes([[*own, *concepts], *rows])


def _own_cells(review: Event, picture: ImageFile | None, base: Path) -> dict[str, str]:
    return {
        "image": _relative(picture.path, base) if picture else review.input_digest,
        "frame": picture.frame if picture else review.frame or "",
        "label": review.label,
        # One subject for all frames of a file keeps them in one split.
        "subject": review.case_id or (picture.file_digest if picture else review.input_digest),
    }


def _relative(path: Path, base: Path) -> str:
    text = Path(os.path.relpath(path, base)).as_posix()
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(
            f"The path {text!a} is not UTF-8, so a labels.csv cannot hold it. Rename the file.",
            reason="INVALID_PATH",
        ) from None
    return text
