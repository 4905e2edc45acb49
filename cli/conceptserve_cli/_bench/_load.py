"""Sends the load, from several processes: one grpcio client saturates before a server does."""

import asyncio
import logging
import multiprocessing
import random
import signal
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

import grpc

from conceptserve._transport import call_metadata, open_channel

_log = logging.getLogger(__name__)
_SERVICE = "/conceptserve.v1.ConceptService/"
# A server's workers share out connections, and not calls.
_CHANNELS = 8
_START_DELAY_S = 0.05

#: Serialised requests, by RPC.
Requests = dict[str, list[bytes]]


@dataclass(frozen=True)
class Target:
    """The server to load, and each request's deadline."""

    address: str
    timeout: float
    credentials: Any = field(repr=False)


@dataclass(frozen=True)
class LoadStep:
    """One level of load: so many callers, or so many requests a second."""

    warmup: float
    duration: float
    callers: int = 0
    rate: float = 0

    def __str__(self) -> str:
        return f"{self.rate:g}/s" if self.rate else f"{self.callers} in flight"


def _no_seconds() -> "array[float]":
    return array("f")


@dataclass
class Measurements:
    """What one process saw of a step, after the warm-up."""

    #: By RPC: the seconds that each answered request took, and the statuses of the rest.
    latencies: dict[str, "array[float]"] = field(default_factory=lambda: defaultdict(_no_seconds))
    errors: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    #: By RPC: the answers that arrived within the step, whenever they were asked for.
    answered: Counter[str] = field(default_factory=Counter)
    #: The requests that left more than 10 ms behind their schedule.
    late: int = 0
    #: The share of a core that the process used.
    busy: float = 0


def run_steps(
    target: Target,
    requests: Requests,
    share: float,
    steps: Sequence[LoadStep],
    processes: int | None,
) -> Iterator[tuple[LoadStep, list[Measurements]]]:
    """Runs each step, and yields what each process measured. `share` of the calls are Intervene."""
    from conceptserve_runtime._common import ConceptError, usable_cpus

    processes = processes or min(max(1, usable_cpus() // 2), 8)
    # A forked child hangs once gRPC has been used.
    context, pipes = multiprocessing.get_context("spawn"), []
    with ExitStack() as stack:
        for index in range(processes):
            ours, theirs = context.Pipe()
            arguments = (theirs, target, requests, share, index, processes)
            sender = context.Process(target=_sender_main, args=arguments, daemon=True)
            sender.start()
            stack.callback(sender.join)
            stack.callback(sender.kill)
            theirs.close()
            pipes.append(ours)
        try:
            for pipe in pipes:
                pipe.recv()  # It has connected.
            for step in steps:
                _log.info("Measuring %s for %g s.", step, step.warmup + step.duration)
                start = time.time() + _START_DELAY_S
                for pipe in pipes:
                    pipe.send((step, start))
                yield step, [pipe.recv() for pipe in pipes]
        except (EOFError, ConnectionError):
            raise ConceptError("A process that sends the load has died.") from None


def _sender_main(pipe: Connection, *arguments: Any) -> None:
    async def run_steps_from_pipe() -> None:
        sender = _Sender(*arguments)
        await sender.connect()
        pipe.send(None)
        while True:
            pipe.send(await sender.run(*await asyncio.to_thread(pipe.recv)))

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    with suppress(EOFError, ConnectionError):
        asyncio.run(run_steps_from_pipe())


class _Sender:
    """One process's part of the load. Nothing is retried, and replies are not parsed."""

    def __init__(
        self, target: Target, requests: Requests, share: float, index: int, processes: int
    ) -> None:
        self._requests, self._share = requests, share
        self._index, self._processes = index, processes
        self._timeout, self._metadata = target.timeout, call_metadata(target.credentials)
        self._channels = [
            open_channel(grpc.aio, target.address, target.credentials) for _ in range(_CHANNELS)
        ]
        self._methods = {
            rpc: [channel.unary_unary(_SERVICE + rpc) for channel in self._channels]
            for rpc in requests
        }
        self._draws = random.Random(index)
        self._seen, self._begin, self._end = Measurements(), 0.0, 0.0

    async def connect(self) -> None:
        """Waits for the channels to connect, for at most one deadline."""
        with suppress(TimeoutError):  # Then the calls fail, and are counted.
            async with asyncio.timeout(self._timeout):
                await asyncio.gather(*(channel.channel_ready() for channel in self._channels))

    async def run(self, step: LoadStep, start_time: float) -> Measurements:
        """Sends one step's load, starting at the wall-clock time `start_time`."""
        start = time.perf_counter() + start_time - time.time()
        self._seen, self._begin = Measurements(), start + step.warmup
        self._end = self._begin + step.duration
        await asyncio.sleep(start - time.perf_counter())
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch_cpu())
            for _ in range(self._index, step.callers, self._processes):
                tasks.create_task(self._keep_calling())
            if step.rate:
                await self._keep_schedule(start, step.rate, tasks)
        return self._seen

    async def _keep_calling(self) -> None:
        while (now := time.perf_counter()) < self._end:
            await self._call(now)

    async def _keep_schedule(self, start: float, rate: float, tasks: asyncio.TaskGroup) -> None:
        for number in count(self._index, self._processes):
            if (due := start + number / rate) >= self._end:
                return
            await asyncio.sleep(due - time.perf_counter())
            if (now := time.perf_counter()) > self._end + self._timeout:
                return  # Hopelessly behind, which `late` shows.
            self._seen.late += due >= self._begin and now - due > 0.01
            tasks.create_task(self._call(due))

    async def _call(self, due: float) -> None:
        """Makes one call, timed from when it was due: a stall must not hide the calls it delays."""
        rpc = "Intervene" if self._draws.random() < self._share else "Predict"
        method, request = map(self._draws.choice, (self._methods[rpc], self._requests[rpc]))
        try:
            await method(request, timeout=self._timeout, metadata=self._metadata)
        except grpc.aio.AioRpcError as error:
            if due >= self._begin:
                self._seen.errors[rpc][error.code().name] += 1
            return
        now = time.perf_counter()
        self._seen.answered[rpc] += self._begin <= now < self._end
        if due >= self._begin:
            self._seen.latencies[rpc].append(now - due)

    async def _watch_cpu(self) -> None:
        await asyncio.sleep(self._begin - time.perf_counter())
        cpu, since = time.process_time(), time.perf_counter()
        await asyncio.sleep(max(0.001, self._end - since))
        self._seen.busy = (time.process_time() - cpu) / (time.perf_counter() - since)
