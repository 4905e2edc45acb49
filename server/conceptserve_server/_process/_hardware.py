"""What the machine has for workers to share."""

import ctypes
import sys

from conceptserve_runtime._common import usable_cpus


def automatic_workers(device: str) -> int:
    """Returns the number of workers for "auto": one for each GPU in use, or else each core."""
    if sys.platform != "linux":
        return 1
    return (device != "cpu" and count_gpus()) or min(usable_cpus(), 256)


def count_gpus() -> int:
    """Counts the GPUs that NVIDIA's driver shows to this process."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
