"""The one place that turns a failure into a line on stderr and an exit code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

FAILED = 1
INTERRUPTED = 130

_TRAIN_MODULES = {"lightning", "onnx", "onnxscript", "safetensors", "timm", "torch", "torchvision"}


@contextmanager
def exit_on_failure() -> Iterator[None]:
    """Reports a failure that a user can act on, and exits. A bug keeps its traceback."""
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except SystemExit as request:
        if request.code == INTERRUPTED:  # Typer's silent answer to Ctrl-C inside a verb.
            print("Interrupted.", file=sys.stderr)
        raise
    except Exception as error:
        if (explanation := _explain(error)) is None:
            raise
        print("Error:", *explanation.splitlines(), file=sys.stderr)
        sys.exit(FAILED)


def _explain(error: Exception) -> str | None:
    if isinstance(error, ModuleNotFoundError) and error.name:
        if (module := error.name.partition(".")[0]) not in _TRAIN_MODULES:
            return None
        return (
            f"This command needs the `train` extra ({module} is not installed). "
            "In conceptserve's folder, run: pip install '.[train]'"
        )
    if isinstance(error, OSError):
        cause = error.strerror or str(error)
        return f"{error.filename}: {cause}." if error.filename else cause

    from conceptserve import ConceptServeError
    from conceptserve_runtime._common import ConceptError

    return error.message if isinstance(error, ConceptError | ConceptServeError) else None
