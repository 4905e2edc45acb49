"""`conceptserve export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from conceptserve_cli._common import BundleName, BundleOut, Encoding, optional


def export_command(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")],
    out: BundleOut,
    precision: Literal["fp32", "fp16", "int8", "auto"] = Option(
        "fp32", help="int8 is for CPUs, fp16 for GPUs. auto takes the fastest here that passes."
    ),
    data: list[Path] | None = optional("DATA", "Default: the run's data. Repeatable.", "--data"),
    sensitivity: list[str] | None = optional(
        "CLASS=RATE", "Set a threshold that finds this share of the class. Repeatable."
    ),
    max_error: str | None = optional(
        "RATE", "Refer uncertain answers, so that at most this share of the rest is wrong."
    ),
    detect_mistakes: bool = Option(
        False,
        "--detect-mistakes",
        help="Flag inputs like the validation mistakes. The bundle then holds their embeddings.",
    ),
    name: BundleName = None,
    encoding: Encoding = None,
) -> None:
    """Turn a run into a bundle, if it answers as PyTorch does on validation data."""
    rates: dict[str, float] = {}
    for pair in sensitivity or ():
        label, _, rate = map(str.strip, pair.rpartition("="))
        if not label or label in rates:
            raise BadParameter(f"--sensitivity takes CLASS=RATE, once for a class, not {pair!r}.")
        rates[label] = _rate(rate, "--sensitivity")
    most = None if max_error is None else _rate(max_error, "--max-error")

    from conceptserve_export import export

    exported = export(
        run,
        out,
        precision=precision,
        data=data or None,
        name=name,
        encoding=encoding,
        sensitivity=rates,
        max_error=most,
        detect_mistakes=detect_mistakes,
    )
    files = exported.path.iterdir() if exported.path.is_dir() else [exported.path]
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    print(exported.parity)
    effect = exported.corrections
    if effect and effect.samples:
        print(effect)
    print(exported.decisions)
    if exported.mistakes:
        print(exported.mistakes)
    parts = effect, exported.decisions, exported.mistakes
    is_warned = any(part and part.warnings for part in parts)
    heed = " Heed the WARNING above before you serve it." if is_warned else ""
    print(f"Wrote {exported.path} ({exported.precision}, {megabytes:.1f} MB).{heed}")


def _rate(text: str, flag: str) -> float:
    try:
        number = float(text.strip().removesuffix("%").replace(",", "."))
    except ValueError:
        raise BadParameter(f"{flag} needs a rate such as 0.9 or 90%, not {text!r}.") from None
    return number / 100 if "%" in text else number
