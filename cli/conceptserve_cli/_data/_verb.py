"""`conceptserve data check` and `conceptserve data prepare`."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument

from conceptserve_cli._common import FAILED, Data, Encoding, option, optional, switch
from ._labelling import caption_command, merge_command, name_command, suggest_command

data_command = typer.Typer(
    help="Check a data folder, make one, or give it more concept labels.", no_args_is_help=True
)


@data_command.command()
def check(
    data: Data,
    input: str | None = optional("KIND", "As for `train`."),
    concepts: Path | None = optional("FILE", "As for `train`."),
    features: str = optional("A,B", "As for `train`.", default=""),
    ignore: str = optional("A,B", "As for `train`.", default=""),
    task: str = optional("KIND", "As for `train`.", default="class"),
    grades: str = optional("A,B", "As for `train`.", default=""),
    measured: str = optional("A,B", "As for `train`.", default=""),
    as_json: bool = switch("--json", "Print one JSON object."),
    encoding: Encoding = None,
) -> None:
    """List every problem of a data folder, and its ways to concepts. Exits 1 on a problem."""
    from conceptserve_dataio._check import check_data

    inputs, ignored, order, numbers = (
        [name for name in names.split(",") if name.strip()]
        for names in (features, ignore, grades, measured)
    )
    rows, problems, ways = check_data(
        data,
        input=input,
        concepts=concepts,
        features=inputs,
        ignore=ignored,
        encoding=encoding,
        task=task,
        grades=order,
        measured=numbers,
    )
    if as_json:
        found = {"problems": list(map(asdict, problems)), "ways": list(map(asdict, ways))}
        print(json.dumps({"rows": rows, **found}))
    else:
        for problem in problems:
            line, encoding = f"{problem.reason}: {problem.message}", sys.stdout.encoding
            print(line.encode(encoding, "backslashreplace").decode(encoding))  # Also a bad name.
        if ways:
            print("Ways to get concepts:")
        for way in ways:
            print(f"  {way.name:<13}{'open' if way.open else 'closed':<8}{way.advice}")
        print(f"{len(problems) or 'No'} problem{'' if len(problems) == 1 else 's'} in {rows} rows.")
    if problems:
        raise typer.Exit(FAILED)


@data_command.command()
def prepare(
    name: Annotated[
        Literal["sample", "cub", "awa2", "celeba", "wbcatt"], Argument(help="The data set.")
    ],
    out: Annotated[Path, option("DATA", "The folder to write: new, or empty.")],
    source: Path | None = Argument(
        None, metavar="SOURCE", help="The unpacked official download. `sample` takes none."
    ),
) -> None:
    """Write a data folder: the sample, or a public data set that you have downloaded.

    `sample` draws 1,000 small images of made-up cells, and downloads nothing. The other names
    convert the official download of CUB, AwA2, CelebA or WBCAtt.
    """
    from conceptserve_dataio._prepare import prepare_data, prepare_sample

    if name == "sample" and source:
        raise typer.BadParameter("`sample` is drawn, so it takes none.", param_hint="SOURCE")
    if name != "sample" and not source:
        message = f"`{name}` needs the folder in which its official download was unpacked."
        raise typer.BadParameter(message, param_hint="SOURCE")
    download = prepare_data(name, source, out) if source else prepare_sample(out)
    sizes = Counter(sample.split for sample in download.samples)
    classes = len({sample.label for sample in download.samples})
    print(
        f"Wrote {out}: {sizes['train']} training, {sizes['val']} validation and {sizes['test']} "
        f"test images, {classes} classes, {len(download.columns)} concept columns."
    )


data_command.command("suggest")(suggest_command)
data_command.command("merge")(merge_command)
data_command.command("name")(name_command)
data_command.command("caption")(caption_command)
