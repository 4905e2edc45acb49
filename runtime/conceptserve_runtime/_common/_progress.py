"""Progress on stderr: a bar on a terminal, and an occasional line in a log."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

_T = TypeVar("_T")
_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 30


class ProgressBar:
    """A progress bar that counts up to `total` inside a `with` block."""

    def __init__(self, title: str, total: int) -> None:
        # Not at the top: a decoder's helper process imports this folder, and shows no progress.
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        self._title, self._total, self._done = title, total, 0
        self._last_line = time.monotonic()
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task(title, total=total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self) -> None:
        """Counts one more step as done."""
        self._done += 1
        self._bar.advance(self._task)
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            _log.info("%s: %d of %d", self._title, self._done, self._total)


def track(items: Iterable[_T], title: str, total: int) -> Iterator[_T]:
    """Yields `items`, showing how far it is."""
    with ProgressBar(title, total) as bar:
        for item in items:
            yield item
            bar.advance()
