"""Runs the stages, and says of each that it passed, failed, or was not run and why."""

import time
import traceback
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple


class NotRun(Exception):
    """This machine lacks what the stage needs."""


class Failed(Exception):
    """The stage found a fault."""


@dataclass(frozen=True)
class Setting:
    device: Literal["cpu", "cuda"]
    scratch: Path
    #: The CPU stands in for the GPU, to try the script itself.
    rehearsal: bool = False
    bundle: Path | None = None


class Stage(NamedTuple):
    title: str
    #: Its `check(setting)` is the stage. Imported late, so that a missing package stops no other.
    module: str
    needs_gpu: bool


STAGES = {
    1: Stage("Every family trains in fp32 and bf16", "families", needs_gpu=False),
    2: Stage("A frozen and a fine-tuned run export and pass parity", "exports", needs_gpu=False),
    3: Stage("Training speed beside the CPU", "training_speed", needs_gpu=True),
    4: Stage("Serving with ONNX Runtime's CUDA provider", "serving", needs_gpu=True),
}


def run_stages(chosen: Collection[int], setting: Setting) -> bool:
    """Prints the report. True if no stage failed, and at least one passed."""
    lines, verdicts = [], set()
    for number, stage in STAGES.items():
        verdict, detail = "not run", "it was not asked for."
        if number in chosen:
            print(f"\n## {number}. {stage.title}\n", flush=True)
            verdict, detail = _attempt(stage, setting)
            print(f"\n{verdict}: {detail}", flush=True)
        verdicts.add(verdict)
        lines.append(f"{number}. {stage.title}: {verdict}: {detail}")

    has_passed = "passed" in verdicts and "failed" not in verdicts
    if not has_passed:
        conclusion = "Failed." if "failed" in verdicts else "Failed: no stage could run."
    elif setting.device == "cpu":
        conclusion = "Passed on the CPU. No GPU was checked."
    else:
        conclusion = "Passed on the GPU" + (", as far as it ran." if len(verdicts) > 1 else ".")
    print("\n## Result\n", *lines, f"\n{conclusion}", sep="\n")
    return has_passed


def _attempt(stage: Stage, setting: Setting) -> tuple[str, str]:
    started = time.monotonic()
    try:
        _require_device(stage, setting)
        import_module(f"{__package__}.{stage.module}").check(setting)
    except NotRun as reason:
        return "not run", str(reason)
    except ModuleNotFoundError as error:
        return "not run", f"the Python module {error.name!r} is not installed."
    except Failed as fault:
        return "failed", str(fault)
    except Exception as error:
        traceback.print_exc()
        return "failed", describe(error)
    return "passed", f"{time.monotonic() - started:.0f} s."


def _require_device(stage: Stage, setting: Setting) -> None:
    import torch

    if setting.device == "cpu":
        if stage.needs_gpu and not setting.rehearsal:
            raise NotRun("it needs a GPU, and the device is the CPU.")
    elif not torch.cuda.is_available():
        cause = "finds no NVIDIA GPU and driver" if torch.version.cuda else "is built without CUDA"
        raise NotRun(f"PyTorch {cause}. `--device cpu` checks what needs no GPU.")
    else:
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")


def describe(error: Exception) -> str:
    """One line."""
    return f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
