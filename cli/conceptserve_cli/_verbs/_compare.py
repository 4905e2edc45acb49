"""`conceptserve compare`."""

from pathlib import Path
from typing import Any, Literal

from typer import BadParameter, Context, Option

from conceptserve_cli import _common
from conceptserve_cli._common import Data, Encoding, ReportOut, optional, switch


def compare_command(
    context: Context,
    data: Data,
    out: ReportOut,
    families: str | None = optional(
        "A,B", "Default: those in --config, or cbm,cem,mixcem,black-box."
    ),
    seeds: int = optional("N", "Trainings of each family.", default=3, min=1),
    shift: list[str] | None = optional(
        "SHIFT", "As in `evaluate`. Default: salt-pepper:0.1.", "--shift"
    ),
    split: str = optional("val|test", "Which rows to measure.", default="test"),
    limit: int | None = optional("N", "Measure N random samples.", min=1),
    search: list[str] | None = optional(
        "NAME=A,B", "Try these values in every family, and choose on validation. Repeatable."
    ),
    export_precision: Literal["fp32", "int8", "auto"] = Option(
        "fp32", "--precision", help="That of the bundles that are measured and timed."
    ),
    work: Path | None = optional("FOLDER", "For runs and bundles. Default: beside --out."),
    config: Path | None = optional("FILE", "Training settings, also for single families."),
    backbone: str | None = optional("NAME", "As in `train`."),
    freeze_backbone: bool | None = switch("--freeze-backbone", "Likewise.", None),
    image_size: int | None = optional("N", "Likewise."),
    epochs: int | None = optional("N", "Likewise."),
    concepts: Path | None = optional("FILE", "Likewise."),
    input: str | None = optional("KIND", "Likewise."),
    features: str | None = optional("A,B", "Likewise."),
    ignore: str | None = optional("A,B", "Likewise."),
    task: str | None = optional("class|grade", "Likewise."),
    grades: str | None = optional("A,B", "Likewise."),
    measured: str | None = optional("A,B", "Likewise."),
    encoding: Encoding = None,
) -> None:
    """Train and evaluate several families, and write one HTML report.

    If it is interrupted, the same command resumes it.
    """
    settings = _common.read_settings_file(config) if config else {}
    described: Any = settings.pop("families", {})
    if not isinstance(described, dict):
        raise BadParameter(f"In {config}, `families` must be a table with one for each family.")
    base = _common.train_config(settings, context.params, {})
    lists = _common.assignments(search)
    grid = {name: list(_common.names(values) or ()) for name, values in lists.items()}

    from conceptserve_studies._compare import DEFAULT_FAMILIES, compare, report_path, verdict

    wanted = _common.names(families) or tuple(described) or DEFAULT_FAMILIES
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
        search=grid,
        precision=export_precision,
    )
    if result.recommendation:
        print(*result.recommendation.sentences, "", sep="\n")
    for condition in result.conditions:
        print(f"{condition}, as trained:")
        for entry in result.entries:
            if entry.takes_corrections:
                print(f"  {entry.name:<16}{verdict(entry, condition, 'as_trained').text}")
    print(f"Wrote {report_path(out)}.")
