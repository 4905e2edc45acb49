"""`conceptserve export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from conceptserve_cli._common import BundleName, BundleOut, Encoding, optional


def export_command(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")],
    out: BundleOut,
    precision: Literal["fp32", "fp16", "int8"] = Option(
        "fp32", help="int8 is for CPUs, fp16 for GPUs."
    ),
    data: Path | None = optional("DATA", "Default: the run's data.", "--data"),
    name: BundleName = None,
    encoding: Encoding = None,
) -> None:
    """Turn a run into a bundle, if it answers as PyTorch does on validation data."""
    from conceptserve_export import export

    exported = export(run, out, precision=precision, data=data, name=name, encoding=encoding)
    megabytes = sum(file.stat().st_size for file in exported.path.iterdir()) / 1e6
    print(exported.parity)
    effect = exported.corrections
    if effect and effect.samples:
        print(effect)
    heed = " Heed the WARNING above before you serve it." if effect and effect.warnings else ""
    print(f"Wrote {exported.path} ({precision}, {megabytes:.1f} MB).{heed}")
