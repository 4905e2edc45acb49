"""Tells a server which corrections it has seen before, perhaps on another replica."""

import contextlib
from collections.abc import Iterable

_REMEMBERED_PREDICTIONS = 4096


class SentCorrections:
    """What this client has corrected, for its most recent predictions. Threads can share it."""

    def __init__(self) -> None:
        self._names: dict[str, set[str]] = {}

    def count_leading(self, prediction_id: str, names: Iterable[str]) -> int:
        """How many of `names`, from the first on, were corrected before."""
        count, sent = 0, self._names.get(prediction_id, ())
        for name in names:
            if name not in sent:
                break
            count += 1
        return count

    def add(self, prediction_id: str, names: Iterable[str]) -> None:
        """Notes the corrections of a call that was answered."""
        self._names.setdefault(prediction_id, set()).update(names)
        if len(self._names) > _REMEMBERED_PREDICTIONS:
            with contextlib.suppress(RuntimeError):  # Another thread got there first.
                self._names.pop(next(iter(self._names)), None)
