"""Chooses where an encoder runs: the first way that is asked for and passes the self-test."""

from dataclasses import dataclass

from conceptserve_runtime._bundle import Bundle
from conceptserve_runtime._common import BundleError, DeviceError, InvalidInputError
from ._gpu import GpuOptions, Tuning
from ._graphs import Graphs
from ._selftest import Link, replay_selftest
from ._sessions import Device


@dataclass(frozen=True)
class Placement:
    """Graphs that passed their self-test."""

    graphs: Graphs
    #: How many numbers each of the encoder's outputs has for one input.
    output_sizes: dict[str, int]
    #: For the log: why each way before this one was not taken.
    notes: list[str]

    def __str__(self) -> str:
        tuning = f" with {self.graphs.tuning}" if self.graphs.tuning else ""
        return " ".join([f"on {self.graphs.device}{tuning}.", *self.notes])


def place(
    bundle: Bundle, link: Link, device: Device, threads: int | None, gpu: GpuOptions
) -> Placement:
    """Tries each tuning, then plain CUDA, then the CPU, as far as `device` allows."""
    if device not in ("auto", "cpu", "cuda"):
        raise InvalidInputError(f"The device must be auto, cpu or cuda, not {device!r}.")
    wanted = [tuning for tuning in Tuning if tuning in gpu.tunings]
    failures: dict[Tuning | None, str] = {}
    for tuning in [] if device == "cpu" else [*wanted, None]:
        try:
            graphs, sizes = _tested(bundle, link, threads, gpu, tuning)
        except (DeviceError, BundleError) as error:
            if device == "cuda" and tuning is None:
                raise
            failures[tuning] = error.message
        else:
            # TensorRT's provider keeps one CUDA graph, and we have one for each batch size.
            reasons = {
                each: failures.get(each, f"it does not go with {tuning}.") for each in wanted
            }
            dropped = [_dropped(each, why) for each, why in reasons.items() if each is not tuning]
            return Placement(graphs, sizes, dropped)
    notes = [failures[None]] if failures else []
    notes += [_dropped(tuning, "it needs a GPU.") for tuning in wanted]
    return Placement(*_tested(bundle, link, threads), notes)


def _tested(
    bundle: Bundle,
    link: Link,
    threads: int | None,
    gpu: GpuOptions | None = None,
    tuning: Tuning | None = None,
) -> tuple[Graphs, dict[str, int]]:
    """Loads and self-tests the graphs. Those that fail leave the GPU before the next are loaded."""
    graphs = Graphs(bundle, threads, gpu, tuning)
    return graphs, replay_selftest(graphs, bundle, link)


def _dropped(tuning: Tuning, reason: str) -> str:
    return f"Dropped {tuning}: {reason.removeprefix('CUDA cannot be used: ').rstrip('.')}."
