"""`conceptserve compare`."""

from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Context, Option

from conceptserve_cli._common import (
    Data,
    Encoding,
    ReportOut,
    names,
    option,
    read_settings_file,
    train_config,
)


def compare_command(
    context: Context,
    data: Data,
    out: ReportOut,
    families: Annotated[
        str | None, option("A,B", "Default: those in --config, or cbm,cem,mixcem,black-box.")
    ] = None,
    seeds: Annotated[int, option("N", "Trainings of each family.", min=1)] = 3,
    shift: Annotated[
        list[str] | None, option("SHIFT", "As in `evaluate`. Default: salt-pepper:0.1.", "--shift")
    ] = None,
    split: Annotated[str, option("val|test", "Which rows to measure.")] = "test",
    limit: Annotated[int | None, option("N", "Measure N random samples.", min=1)] = None,
    work: Annotated[
        Path | None, option("FOLDER", "For runs and bundles. Default: beside --out.")
    ] = None,
    config: Annotated[
        Path | None, option("FILE", "Training settings, also for single families.")
    ] = None,
    backbone: Annotated[str | None, option("NAME", "As in `train`.")] = None,
    freeze_backbone: Annotated[bool | None, Option("--freeze-backbone", help="Likewise.")] = None,
    image_size: Annotated[int | None, option("N", "Likewise.")] = None,
    epochs: Annotated[int | None, option("N", "Likewise.")] = None,
    concepts: Annotated[Path | None, option("FILE", "Likewise.")] = None,
    features: Annotated[str | None, option("A,B", "Likewise.")] = None,
    ignore: Annotated[str | None, option("A,B", "Likewise.")] = None,
    encoding: Encoding = None,
) -> None:
    """Train and evaluate several families, and write one HTML report.

    If it is interrupted, the same command resumes it.
    """
    settings = read_settings_file(config) if config else {}
    described: Any = settings.pop("families", {})
    if not isinstance(described, dict):
        raise BadParameter(f"In {config}, `families` must be a table with one for each family.")
    base = train_config(settings, context.params, {})

    from conceptserve_studies._compare import DEFAULT_FAMILIES, compare, report_path, verdict

    wanted = names(families) or tuple(described) or DEFAULT_FAMILIES
    chosen = {name: described.get(name, {}) for name in wanted}
    result = compare(
        data,
        out,
        base,
        families=chosen,
        seeds=seeds,
        shifts=shift,
        split=split,
        limit=limit,
        work=work,
    )
    for condition in result.conditions:
        print(f"{condition}, as trained:")
        for entry in result.entries:
            if entry.takes_corrections:
                print(f"  {entry.name:<16}{verdict(entry, condition, 'as_trained').text}")
    print(f"Wrote {report_path(out)}.")
