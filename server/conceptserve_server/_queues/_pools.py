"""The threads that keep decoding, the encoder and advice off the event loop."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from conceptserve_runtime._common import usable_cpus
from conceptserve_server._process import Settings

# About a third of the event loop's share of a core, when both want it.
_NICENESS = 5


class Pools:
    """One worker's threads, which all its models share."""

    def __init__(self, settings: Settings) -> None:
        cores = max(1, usable_cpus() // settings.workers)
        # On a CPU, separate runs on separate cores do more than one run spread over them.
        self.encoder_lanes = max(1, cores // settings.encoder_threads)
        self.encoders = ThreadPoolExecutor(self.encoder_lanes, "encoder", _give_way)
        # At least two, so that one huge picture does not hold up every other.
        self.decoders = ThreadPoolExecutor(max(2, cores), "decoder")
        # Rankings, explanations and the memory; apart from searches, which can take a second.
        self.advisers = ThreadPoolExecutor(max(2, cores), "adviser")
        self.searchers = ThreadPoolExecutor(cores, "searcher")

    def close(self) -> None:
        """Drops the queued work, and waits for what is running."""
        for pool in (self.decoders, self.encoders, self.advisers, self.searchers):
            pool.shutdown(cancel_futures=True)


def _give_way() -> None:
    """Lets a correction go first. Not for threads that keep the GIL: the loop waits for those."""
    # Only on Linux has each thread its own niceness.
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(_NICENESS)
