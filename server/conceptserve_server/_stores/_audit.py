"""Records each answer before it is sent. Calls that arrive together share one write."""

import logging
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import SecretStr

from conceptserve_runtime._bundle import GROUP_SEPARATOR, Schema
from conceptserve_runtime._common import PreconditionError
from conceptserve_runtime._decision import CorrectionValue, Outcome, Review
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._models import ServedModel
from conceptserve_server._queues import Batcher, require_short_case_id
from ._audit_file import AuditError, Record, append

logger = logging.getLogger(__name__)

_EPOCH = datetime.fromtimestamp(0, UTC)


class AuditLog:
    """One worker's writer of the audit log."""

    def __init__(self, path: Path, key: SecretStr | None) -> None:
        if sys.platform == "win32":
            raise PreconditionError("The audit log needs Linux or macOS.")
        self._path = path
        self._key = key.get_secret_value().encode() if key else None
        #: Whether the last write failed.
        self.failing = False
        try:
            append(path, [{"event": "start"}], self._key)
        except OSError as error:
            message = f"The audit log {path} cannot be written: {error.strerror}."
            raise PreconditionError(message, reason="AUDIT_UNAVAILABLE") from None
        self._thread = ThreadPoolExecutor(1, "audit")
        self._writes = Batcher(self._write, lambda _: None, max_size=1024, executor=self._thread)

    async def record(self, event: str, call: Call, **fields: object) -> None:
        """Writes a record. Returns once it is on disk, and raises if it cannot be."""
        who = {"rpc": call.rpc, "caller": call.caller, "request_id": call.request_id}
        received = (_EPOCH + timedelta(microseconds=call.received)).isoformat("T", "microseconds")
        if not await self._writes.submit({"event": event, "received": received, **who, **fields}):
            raise RetryableError(
                "The audit log cannot be written, so the server gives no answer.",
                "UNAVAILABLE",
                0.1,
                reason="AUDIT_UNAVAILABLE",
            )

    async def record_review(
        self,
        event: str,
        call: Call,
        model: ServedModel,
        review: Review,
        corrections: Iterable[tuple[str, CorrectionValue]],
        case_id: str = "",
        outcome: Outcome | None = None,
        **fields: object,
    ) -> None:
        """Records one input's corrections, and its label without and with them."""
        require_short_case_id(case_id)
        engine, encoded, sent = model.engine, review.encoded, dict(corrections)
        before = after = outcome or engine.decide([review])[0]
        if sent:
            (before,) = engine.decide([engine.review(encoded, (), review.mode)])
        await self.record(
            event,
            call,
            case_id=case_id or encoded.case_id,
            model=model.name,
            version=model.version,
            model_digest=model.manifest.digest,
            input_digest=encoded.input_digest,
            prediction_id=encoded.prediction_id,
            mode=review.mode.value,
            corrections=sent,
            certain=_certain(engine.manifest, review),
            label_before=engine.task.label(before),
            label_after=engine.task.label(after),
            **fields,
        )

    async def try_again(self) -> None:
        """Finds out whether a log that failed works again, though no call may be coming."""
        await self._writes.submit({"event": "resume"})

    def close(self) -> None:
        """Closes the writer, after the write in progress."""
        self._thread.shutdown()

    def _write(self, records: Sequence[Record]) -> list[bool]:
        try:
            append(self._path, records, self._key)
        except (OSError, AuditError) as error:
            if not self.failing:
                logger.error("Calls fail, since %s cannot be written: %s", self._path, error)
            self.failing = True
        else:
            self.failing = False
        return [not self.failing] * len(records)


def _certain(schema: Schema, review: Review) -> dict[str, str]:
    """What the person was sure of, as the cells of `labels.csv`."""
    cells, values = {}, review.corrections.settled
    for column in review.corrections.named:
        concept, group = schema.concepts[column], schema.groups[schema.group_of[column]]
        if not group.exclusive and values[column] in (0, 1):
            cells[concept] = "yes" if values[column] else "no"
        elif group.exclusive and values[column] == 1:
            cells[group.name] = concept.removeprefix(group.name + GROUP_SEPARATOR)
    return cells
