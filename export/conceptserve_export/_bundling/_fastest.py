"""`--precision auto`: times a backbone in each precision, and takes the fastest that passes."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from conceptserve_export._graphs import Backbone
from conceptserve_export._precision import lower_precisions, milliseconds_of
from conceptserve_runtime._bundle import Precision
from conceptserve_runtime._common import DeviceError, PreconditionError, usable_cpus
from conceptserve_runtime._inputs import InputKind
from conceptserve_runtime._onnx import GpuOptions, cpu_session, cuda_session
from conceptserve_train._data import Samples
from ._build import Exported

_log = logging.getLogger(__name__)
# A smaller gain is within the noise of the timing, and is not worth any accuracy.
_LEAST_GAIN = 0.05
# The batches that a server runs under load.
_CPU_BATCH, _GPU_BATCH = 4, 32
_FAILURES_OF_A_PRECISION = ("PARITY_FAILED", "MODEL_NOT_EXPORTABLE")


def build_fastest(
    full: Backbone, kind: InputKind, train: Samples, build: Callable[[Backbone], Exported]
) -> Exported:
    """Builds from the fastest form of the fp32 backbone `full` that `build` does not refuse."""
    try:
        open_session = partial(cuda_session, threads=usable_cpus(), gpu=GpuOptions())
        sessions, batch = {full: open_session(full.costly_part)}, _GPU_BATCH
        lower = lower_precisions(kind, "cuda")
    except DeviceError:
        open_session = partial(cpu_session, threads=1)
        sessions, batch = {full: open_session(full.costly_part)}, _CPU_BATCH
        lower = lower_precisions(kind, "cpu")
    for precision in lower:
        try:
            candidate = full.lowered(precision, train)
            sessions[candidate] = open_session(candidate.costly_part)
        except (PreconditionError, DeviceError) as error:
            _log.info("%s is left out. %s", precision, error.message)

    inputs = next(train.batches(batch)).numpy()
    runs = {each: partial(kind.run, partial(s.run, None), inputs) for each, s in sessions.items()}
    times = {each: ms / len(inputs) for each, ms in milliseconds_of(runs).items()}
    timings: dict[Precision, float] = {each.precision: ms for each, ms in times.items()}
    _log.info("Milliseconds an input: %s.", ", ".join(f"{p} {t:.3g}" for p, t in timings.items()))

    for candidate in sorted(times, key=times.__getitem__):
        if times[candidate] > (1 - _LEAST_GAIN) * times[full]:
            break
        try:
            return replace(build(candidate), milliseconds=timings)
        except PreconditionError as error:
            if error.reason not in _FAILURES_OF_A_PRECISION:
                raise
            _log.info("%s is left out. %s", candidate.precision, error.message)
    return replace(build(full), milliseconds=timings)
