"""`conceptserve data check` and `conceptserve data prepare`."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from conceptserve_cli._common import FAILED, Encoding

data_command = typer.Typer(
    help="Check a data folder, or make one from a public data set.", no_args_is_help=True
)


@data_command.command()
def check(
    data: Annotated[Path, Argument(metavar="DATA", help="A folder with labels.csv.")],
    concepts: Annotated[Path | None, Option(metavar="FILE", help="As for `train`.")] = None,
    features: Annotated[str, Option(metavar="A,B", help="As for `train`.")] = "",
    ignore: Annotated[str, Option(metavar="A,B", help="As for `train`.")] = "",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    encoding: Encoding = None,
) -> None:
    """List every problem of a data folder at once. Exits 1 if there is any."""
    from conceptserve_dataio._check import check_data

    inputs, ignored = ([n for n in names.split(",") if n.strip()] for names in (features, ignore))
    rows, problems = check_data(
        data, concepts=concepts, features=inputs, ignore=ignored, encoding=encoding
    )
    if as_json:
        print(json.dumps({"rows": rows, "problems": [asdict(problem) for problem in problems]}))
    else:
        for problem in problems:
            line, encoding = f"{problem.reason}: {problem.message}", sys.stdout.encoding
            print(line.encode(encoding, "backslashreplace").decode(encoding))  # In any locale.
        print(f"{len(problems) or 'No'} problem{'' if len(problems) == 1 else 's'} in {rows} rows.")
    if problems:
        raise typer.Exit(FAILED)


@data_command.command()
def prepare(
    name: Annotated[Literal["cub", "awa2", "celeba", "wbcatt"], Argument()],
    source: Annotated[Path, Argument(metavar="SOURCE", help="The unpacked official download.")],
    out: Annotated[Path, Option(metavar="DATA", help="The folder to write.")],
) -> None:
    """Convert the official download of CUB, AwA2, CelebA or WBCAtt to a data folder."""
    from conceptserve_dataio._prepare import prepare_data

    download = prepare_data(name, source, out)
    sizes = Counter(sample.split for sample in download.samples)
    classes = len({sample.label for sample in download.samples})
    print(
        f"Wrote {out}: {sizes['train']} training, {sizes['val']} validation and {sizes['test']} "
        f"test images, {classes} classes, {len(download.columns)} concept columns."
    )
