"""Checks training and serving on an NVIDIA GPU, in stages: `make gpu-check`.

python -m benchmarks.gpu_check [--device cpu] [--stages 1 2] [--bundle BUNDLE]

It runs from the source tree, on generated data, and fetches nothing.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu_check.stages import STAGES, Setting, run_stages

ROOT = Path(__file__).resolve().parents[2]


def use_the_source_tree() -> None:
    """In this process and its children, whether or not the product is installed."""
    folders = sorted({str(file.parents[1]) for file in ROOT.glob("*/conceptserve*/__init__.py")})
    sys.path[:0] = folders
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, *inherited])


def main() -> None:
    parser = argparse.ArgumentParser(description="Checks training and serving on an NVIDIA GPU.")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu runs stages 1 and 2"
    )
    parser.add_argument("--stages", type=int, nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--bundle", type=Path, help="for stage 4, of images; default: a ResNet-18")
    parser.add_argument(
        "--rehearse", action="store_true", help="try all four stages of this script on the CPU"
    )
    options = parser.parse_args()
    use_the_source_tree()
    with tempfile.TemporaryDirectory() as scratch:
        # Features that an earlier run cached would hide how this device computes them.
        os.environ["CONCEPTSERVE_CACHE"] = str(Path(scratch, "cache"))
        device = "cpu" if options.rehearse else options.device
        setting = Setting(device, Path(scratch), options.rehearse, options.bundle)
        sys.exit(0 if run_stages(options.stages, setting) else 1)


if __name__ == "__main__":
    main()
