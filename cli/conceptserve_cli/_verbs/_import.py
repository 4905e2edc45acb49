"""`conceptserve import`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from conceptserve_cli._common import BundleName, BundleOut, Encoding, option, optional


def import_command(
    weights: Annotated[Path, Argument(metavar="WEIGHTS", help="A .ckpt, .pt or safetensors file.")],
    config: Annotated[Path, option("CONFIG.json", "What the checkpoint does not record.")],
    out: BundleOut,
    data: Path | None = optional(
        "DATA", "Adds the guard, and checks on validation data.", "--data"
    ),
    precision: Literal["fp32", "fp16", "int8"] = Option(
        "fp32", help="int8, for CPUs, needs --data."
    ),
    name: BundleName = None,
    encoding: Encoding = None,
) -> None:
    """Turn a CBM, CEM, IntCEM or MixCEM checkpoint of the authors' code into a bundle."""
    from conceptserve_export import import_checkpoint

    imported = import_checkpoint(
        weights, config, out, precision=precision, data=data, name=name, encoding=encoding
    )
    if data:
        print(imported.parity)
    else:
        difference = imported.parity.logit_difference
        print(f"On synthetic inputs, a logit differs from PyTorch's by {difference:.2g} at most.")
    print(f"Wrote {imported.path} ({precision}{'' if data else '; no guard, which needs --data'}).")
