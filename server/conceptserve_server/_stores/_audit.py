"""Records each answer before it is sent. Calls that arrive together share one write."""

import asyncio
import logging
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from conceptserve_runtime._bundle import GROUP_SEPARATOR, Schema
from conceptserve_runtime._common import PreconditionError
from conceptserve_runtime._decision import CorrectionValue, Engine, Outcome, Review
from conceptserve_server._access import read_audit_keys
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._models import ServedModel
from conceptserve_server._process import Settings
from conceptserve_server._queues import Batcher, require_short_case_id
from conceptserve_server._telemetry import Metrics
from ._audit_file import AuditError, Bookmark, Record, append

logger = logging.getLogger(__name__)

_EPOCH = datetime.fromtimestamp(0, UTC)


class AuditLog:
    """One worker's writer of the audit log."""

    def __init__(self, path: Path, settings: Settings, metrics: Metrics) -> None:
        if sys.platform == "win32":
            raise PreconditionError("The audit log needs Linux or macOS.")
        self.keys = read_audit_keys(settings.audit_key, settings.audit_keys_file)
        self._path, self._metrics, self._stall_seconds = path, metrics, settings.stall_seconds
        self._min_confidence = settings.min_confidence
        self._bookmark = Bookmark(self._on_loss)
        #: Whether the last write failed, or the present one hangs.
        self.failing = False
        self._writing_since: float | None = None
        try:
            self._append([{"event": "start"}])
        except OSError as error:
            message = f"The audit log {path} cannot be written: {error.strerror}."
            raise PreconditionError(message, reason="AUDIT_UNAVAILABLE") from None
        self._thread = ThreadPoolExecutor(1, "audit")
        self._writes = Batcher(self._write, lambda _: None, max_size=1024, executor=self._thread)

    async def record(self, event: str, call: Call, **fields: object) -> None:
        """Writes a record. Returns once it is on disk, and raises if it cannot be."""
        who = {"rpc": call.rpc, "caller": call.caller, "request_id": call.request_id}
        received = (_EPOCH + timedelta(microseconds=call.received)).isoformat("T", "microseconds")
        if not await self._submit({"event": event, "received": received, **who, **fields}):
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
        supposed: Outcome | None = None,
        **fields: object,
    ) -> None:
        """Records one input's corrections, its label without and with them, and the answer sent.

        That is the review's own `outcome`, or the one `supposed` by a counterfactual, or none.
        """
        require_short_case_id(case_id)
        engine, encoded, sent = model.engine, review.encoded, dict(corrections)
        before = after = outcome or engine.decide([review])[0]
        if sent:
            (before,) = engine.decide([engine.review(encoded, (), review.mode)])
        if seen := outcome or supposed:
            fields["answer"] = _as_seen(engine, seen, self._min_confidence)
        # Only where they are not those of a log's first models, whose records stay as they were.
        if engine.task.name != "class":
            fields["task"] = engine.task.name
        if model.engine.input.name not in ("image", "features"):
            fields["input"] = model.engine.input.name
        label_of = engine.task.label if engine.task.has_one_class else engine.task.decision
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
            label_before=label_of(before),
            label_after=label_of(after),
            **fields,
        )

    async def check(self) -> None:
        """Finds out, though no call may be coming, whether the log is there and can be written."""
        await self._submit({"event": "resume"} if self.failing else {})

    def close(self) -> None:
        """Closes the writer, after the write in progress."""
        self._thread.shutdown()
        self._bookmark.close()

    async def _submit(self, record: Record) -> bool:
        hang = f"a write has not ended after {self._stall_seconds:g} s"
        if (since := self._writing_since) and time.monotonic() - since > self._stall_seconds:
            self._fail(hang)
            return False
        try:
            async with asyncio.timeout(self._stall_seconds):
                return await self._writes.submit(record)
        except TimeoutError:
            self._fail(hang)
            return False

    def _write(self, records: Sequence[Record]) -> list[bool]:
        due, failure = list(filter(None, records)), None
        self._writing_since = time.monotonic()
        try:
            self._append(due)
        except (OSError, AuditError) as error:
            self._fail(failure := error)
        else:
            self.failing &= not due  # Only a write shows that writing works.
        finally:
            self._writing_since = None
        return [failure is None] * len(records)

    def _append(self, records: Sequence[Record]) -> None:
        try:
            append(self._path, records, *self.keys.value, bookmark=self._bookmark)
        except AuditError:  # Another worker may have taken up a new key first.
            self.keys.refresh()
            append(self._path, records, *self.keys.value, bookmark=self._bookmark)

    def _fail(self, cause: object) -> None:
        if not self.failing:
            logger.error("Calls fail, since %s cannot be written: %s", self._path, cause)
        self.failing = True

    def _on_loss(self, notice: Record) -> None:
        self._metrics.lost_audit_logs.inc()
        message = "The audit log %s was %s while in use. It had at least the records up to %s."
        logger.error(message, self._path, notice["earlier_log"], notice["anchor"])


def _as_seen(engine: Engine, outcome: Outcome, min_confidence: float) -> Record:
    """What the caller was told, under the names of a `Prediction`'s attributes."""
    concepts = zip(engine.manifest.concepts, outcome.concept_probs.tolist(), strict=True)
    return {
        "decision": engine.task.decision(outcome),
        "probabilities": {n: round(p, 7) for n, p in engine.task.probabilities(outcome).items()},
        "concepts": {name: round(probability, 7) for name, probability in concepts},
        "refer": bool(outcome.refer_reasons),
        "refer_reasons": outcome.refer_reasons,
        "out_of_range": outcome.out_of_range,
        "missing": outcome.missing,
        "shift_score": outcome.shift_score,
        "shifted": outcome.shifted,
        "low_confidence": outcome.is_below(min_confidence),
        "overruled": outcome.overruled,
        "trust": outcome.trust,
        **{name: getattr(outcome, name) for name in engine.task.reply_fields},
        **({"truncated": True} if outcome.truncated else {}),
        **({"likely_mistake": True} if outcome.likely_mistake else {}),
        **_uncertainty(engine.manifest, outcome),
    }


def _uncertainty(schema: Schema, outcome: Outcome) -> dict[str, object]:
    if outcome.concept_uncertainty is None:
        return {}
    of_concepts = dict(zip(schema.concepts, outcome.concept_uncertainty, strict=True))
    return {"concept_uncertainty": of_concepts, "class_uncertainty": outcome.class_uncertainty}


def _certain(schema: Schema, review: Review) -> dict[str, str | float]:
    """What the person was sure of, as the cells of `labels.csv`."""
    cells: dict[str, str | float] = {}
    values, amounts = review.corrections.settled, review.corrections.amounts or {}
    for column in review.corrections.named:
        concept, group = schema.concepts[column], schema.groups[schema.group_of[column]]
        if column in amounts:
            cells[concept] = amounts[column]
        elif not group.exclusive and values[column] in (0, 1):
            cells[concept] = "yes" if values[column] else "no"
        elif group.exclusive and values[column] == 1:
            cells[group.name] = concept.removeprefix(group.name + GROUP_SEPARATOR)
    return cells
