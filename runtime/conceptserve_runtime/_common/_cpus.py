"""How many cores this process may really use."""

import math
import os
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The smaller of the CPU affinity and the cgroup's quota, which ONNX Runtime ignores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.floor(min([cores or 1, *_quotas(root)])))


def _quotas(root: Path) -> list[float]:
    """The quota, in cores, of this process's cgroup and of each one above it."""
    cgroups = root / "sys/fs/cgroup"
    own = [line[3:] for line in _words(root / "proc/self/cgroup") if line.startswith("0::")]
    relative = Path(own[0].lstrip("/") if own else "")
    pairs = [_words(cgroups / folder / "cpu.max") for folder in (relative, *relative.parents)]
    version_1 = cgroups / "cpu"
    pairs.append(_words(version_1 / "cpu.cfs_quota_us") + _words(version_1 / "cpu.cfs_period_us"))
    # "max" and -1 both mean that there is no quota.
    return [int(p[0]) / int(p[1]) for p in pairs if len(p) == 2 and p[0].isdigit()]


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
