"""The threads that keep decoding, the encoder and advice off the event loop."""

from concurrent.futures import ThreadPoolExecutor

from conceptserve_runtime._cpus import usable_cpus
from conceptserve_server._settings import Settings


class Pools:
    """One worker's threads, which all its models share."""

    def __init__(self, settings: Settings) -> None:
        cores = max(1, usable_cpus() // settings.workers)
        # On a CPU, separate runs on separate cores do more than one run spread over them.
        self.encoder_lanes = max(1, cores // settings.encoder_threads)
        self.encoders = ThreadPoolExecutor(self.encoder_lanes, "encoder")
        # At least two, so that one huge picture does not hold up every other.
        self.decoders = ThreadPoolExecutor(max(2, cores), "decoder")
        # Rankings, explanations and the memory; apart from searches, which can take a second.
        self.advisers = ThreadPoolExecutor(max(2, cores), "adviser")
        self.searchers = ThreadPoolExecutor(cores, "searcher")

    def close(self) -> None:
        """Drops the queued work, and waits for what is running."""
        for pool in (self.decoders, self.encoders, self.advisers, self.searchers):
            pool.shutdown(cancel_futures=True)
