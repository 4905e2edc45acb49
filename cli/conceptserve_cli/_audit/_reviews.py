"""Finds each case's final corrections in audit logs, sorting their records on disk."""

import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from conceptserve_cli._common import number_cell
from conceptserve_runtime._common import InvalidInputError, PreconditionError, quoted
from conceptserve_server._stores import Record

_EVENTS = ("predict", "intervene", "remember")
# A `position` orders a record among those of all logs. A `frame` is empty if Predict was given
# none, and NULL if no record says.
_TABLES = """
PRAGMA temp_store = FILE;
PRAGMA journal_mode = OFF;
CREATE TABLE events (prediction TEXT, position TEXT, digest TEXT, frame TEXT, event BLOB);
CREATE TABLE sets (prediction TEXT, position TEXT, digest TEXT, effect INT, event BLOB);
CREATE TABLE predictions (prediction TEXT PRIMARY KEY, case_id TEXT, in_doubt INT) WITHOUT ROWID;
CREATE TABLE finals (
    position TEXT, case_id TEXT, digest TEXT, in_doubt INT, is_certain INT, event BLOB
);
CREATE TABLE inputs (
    digest TEXT PRIMARY KEY, frame TEXT, path BLOB, file_frame TEXT, file_digest TEXT
) WITHOUT ROWID;
"""


class _Event(NamedTuple):
    """What is needed of an audit record, beside the columns that it is sorted by."""

    kind: str
    case_id: str
    corrections: dict[str, Any]
    certain: dict[str, str]
    label: str
    #: The request id of its stream, if it has no `received` to order it there.
    unordered_stream: str
    #: "text", "signal" or "graph"; else empty.
    input: str


class _Effect(IntEnum):
    """What an event does to its case's set of corrections."""

    NONE = 0
    REPLACES = 1
    #: Opening an input again, with concepts that are known in advance, takes nothing back.
    REPLACES_UNLESS_A_PART = 2


@dataclass
class _History:
    """The events of one prediction: its opening, and the corrections that followed."""

    #: What Predict was given, for as long as no other set has been sent.
    opening: dict[str, Any] | None = field(default_factory=dict)
    last: _Event | None = None
    #: Whether a stream sent its last two sets, and the log does not say in which order.
    order_unknown: bool = False
    #: The last that was given. A record has none if its state had none.
    case_id: str = ""

    def add(self, event: _Event) -> _Effect:
        """Notes the next event."""
        self.case_id = event.case_id or self.case_id
        if self.last and event.kind == "predict":
            return _Effect.NONE  # It came first, whatever its replica's clock says.
        before, self.last = self.last, event
        changed = before is not None and before.corrections != event.corrections
        if before and changed:
            stream = event.unordered_stream
            self.order_unknown = bool(stream) and stream == before.unordered_stream
        if event.kind == "predict":
            self.opening = event.corrections
        elif event.kind == "remember" or event.corrections != self.opening:
            self.opening = None
        if not event.corrections:  # An undo, or else a look at an input that has no corrections.
            return _Effect.REPLACES if changed else _Effect.NONE
        return _Effect.REPLACES if self.opening is None else _Effect.REPLACES_UNLESS_A_PART


class ImageFile(NamedTuple):
    """The file, and the frame of it, that was reviewed."""

    path: str
    #: Empty if none is needed.
    frame: str
    #: The same for every frame of the file.
    file_digest: str


class Review(NamedTuple):
    """The last set of corrections for one case and input."""

    case_id: str
    input_digest: str
    #: Empty if Predict was given none, and None if no record says.
    frame: str | None
    certain: dict[str, str]
    label: str
    picture: ImageFile | None
    #: "text", "signal" or "graph"; else empty.
    input: str


class Reviews:
    """The final reviews that have a certain correction, in a database. They iterate in order."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def __len__(self) -> int:
        return self._count("finals WHERE is_certain")

    def __iter__(self) -> Iterator[Review]:
        for case_id, digest, frame, stored, path, *rest in self._database.execute(
            "SELECT case_id, digest, frame, event, path, file_frame, file_digest "
            "FROM finals JOIN inputs USING (digest) WHERE is_certain ORDER BY position"
        ):
            event = _load(stored)
            picture = ImageFile(marshal.loads(path), *rest) if path else None
            yield Review(case_id, digest, frame, event.certain, event.label, picture, event.input)

    def in_doubt(self) -> Iterator[str]:
        """Yields the quoted name of each case whose last set the log leaves open."""
        for case_id, digest in self._database.execute(
            "SELECT case_id, digest FROM finals WHERE in_doubt ORDER BY position"
        ):
            yield quoted(case_id or digest, 210)

    def stated_frames(self) -> set[int]:
        """Returns the frames that records name."""
        rows = self._database.execute("SELECT DISTINCT frame FROM inputs WHERE frame != ''")
        return {int(frame) for (frame,) in rows}

    def count_unstated_frames(self) -> int:
        """Counts the inputs whose frame no record gives."""
        return self._count("inputs WHERE frame IS NULL")

    def count_without_picture(self) -> int:
        """Counts the reviews that have no file."""
        return self._count("finals JOIN inputs USING (digest) WHERE is_certain AND path IS NULL")

    def wanted(self, digest: str) -> tuple[str | None] | None:
        """Returns the frame, in a tuple, of a reviewed input that has no file yet."""
        query = "SELECT frame FROM inputs WHERE digest = ? AND path IS NULL"
        return next(self._database.execute(query, (digest,)), None)

    def set_picture(self, digest: str, picture: ImageFile) -> None:
        """Notes an input's file."""
        self._database.execute(
            "UPDATE inputs SET path = ?, file_frame = ?, file_digest = ? WHERE digest = ?",
            # SQLite's text cannot hold a name that is not UTF-8.
            (marshal.dumps(picture.path), picture.frame, picture.file_digest, digest),
        )

    def _count(self, rows: str) -> int:
        return int(self._database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0])


@contextmanager
def final_reviews(logs: Iterable[Iterable[Record]], model: str | None) -> Iterator[Reviews]:
    """Reads the logs, and offers their final reviews for as long as the block."""
    try:
        # With no name, SQLite makes a private file, which goes even if the process is killed.
        with closing(sqlite3.connect("")) as database:
            database.executescript(_TABLES)
            database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", _events(logs, model))
            _follow_predictions(database)
            _follow_cases(database)
            _list_inputs(database)
            yield Reviews(database)
    except sqlite3.OperationalError as error:
        raise PreconditionError(
            f"The records cannot be sorted in the temporary folder: {error}. "
            "Set TMPDIR to a folder that has room for the logs.",
            reason="TEMPORARY_FOLDER_UNUSABLE",
        ) from None


def _events(logs: Iterable[Iterable[Record]], model: str | None) -> Iterator[tuple[object, ...]]:
    """Yields the model's rows for `events`. Raises at the end if the model is not clear."""
    models: set[str] = set()
    for log in logs:
        for arrival, record in _with_arrivals(log):
            models.add(record["model"])
            if model in (None, record["model"]):
                yield _event_row(arrival, record)
    if model not in models and (model or len(models) > 1):
        raise InvalidInputError(
            f"The log's models are {quoted(sorted(models), 600)}. Choose one with --model.",
            reason="MODEL_REQUIRED",
        )


def _with_arrivals(log: Iterable[Record]) -> Iterator[tuple[str, Record]]:
    """Gives each record its time. Those with no `received` keep their log's order."""
    written = ""
    for record in log:
        written = max(written, record["time"])
        if record["event"] in _EVENTS:
            yield record.get("received") or written, record


def _event_row(arrival: str, record: Record) -> tuple[object, ...]:
    frame = None
    if "frame" in record:
        frame = "" if record["frame"] is None else str(record["frame"])
    is_unordered = record["rpc"].startswith("Review.") and "received" not in record
    label, cells = record["label_after"], record["certain"].items()
    event = _Event(
        kind=record["event"],
        case_id=record["case_id"],
        corrections=record["corrections"],
        certain={n: cell if isinstance(cell, str) else number_cell(cell) for n, cell in cells},
        label=number_cell(float(label)) if record.get("task") == "number" else label,
        unordered_stream=record["request_id"] if is_unordered else "",
        input=record.get("input", ""),
    )
    position = f"{arrival} {record['number']:015} {record['seal']}"
    stored = marshal.dumps(tuple(event))
    return record["prediction_id"], position, record["input_digest"], frame, stored


def _load(stored: bytes) -> _Event:
    return _Event._make(marshal.loads(stored))


def _follow_predictions(database: sqlite3.Connection) -> None:
    """Fills `sets` with the events that can change a case, and `predictions` with their cases."""
    events = database.execute(
        "SELECT prediction, position, digest, event FROM events ORDER BY prediction, position"
    )
    for prediction, rows in groupby(events, itemgetter(0)):
        history, previous, has_sets = _History(), "", False
        for _, position, digest, stored in rows:
            # A record that is in two of the logs counts once.
            if position != previous and (effect := history.add(_load(stored))):
                row = prediction, position, digest, int(effect), stored
                database.execute("INSERT INTO sets VALUES (?, ?, ?, ?, ?)", row)
                has_sets = True
            previous = position
        if has_sets:
            facts = prediction, history.case_id, history.order_unknown
            database.execute("INSERT INTO predictions VALUES (?, ?, ?)", facts)


def _follow_cases(database: sqlite3.Connection) -> None:
    """Fills `finals` with the set that stands for each case and input."""
    sets = database.execute(
        "SELECT case_id, digest, position, in_doubt, effect, event "
        "FROM sets JOIN predictions USING (prediction) ORDER BY case_id, digest, position"
    )
    for _, rows in groupby(sets, itemgetter(0, 1)):
        current: dict[str, Any] = {}
        for case_id, digest, position, in_doubt, effect, stored in rows:
            event = _load(stored)
            if effect == _Effect.REPLACES or not event.corrections.items() < current.items():
                current = event.corrections
                final = position, case_id, digest, in_doubt, bool(event.certain), stored
        database.execute("INSERT INTO finals VALUES (?, ?, ?, ?, ?, ?)", final)


def _list_inputs(database: sqlite3.Connection) -> None:
    """Fills `inputs` with the reviewed digests. Only Predict's record has their frame."""
    database.execute(
        "INSERT OR IGNORE INTO inputs (digest) "
        "SELECT digest FROM finals WHERE is_certain ORDER BY digest"
    )
    # Beside max(), SQLite takes the other columns from the row that has the maximum.
    frames = database.execute(
        "SELECT frame, digest, max(position) FROM events WHERE frame IS NOT NULL GROUP BY digest"
    )
    database.executemany("UPDATE inputs SET frame = ? WHERE digest = ?", (f[:2] for f in frames))
