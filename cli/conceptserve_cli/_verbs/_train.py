"""`conceptserve train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from conceptserve_cli import _common
from conceptserve_cli._common import Encoding, option, optional, switch
from ._unlabelled import report_unlabelled


def train_command(
    context: Context,
    data: Annotated[list[Path], Argument(metavar="DATA...", help="One or more data folders.")],
    out: Annotated[Path, option("RUN", "The folder to write the run to.")],
    start_from: Path | None = optional("RUN", "Continue from this run's model.", "--from"),
    teacher: Path | None = optional("RUN", "Distil this run into a light backbone."),
    input: str | None = optional("KIND", "image, text, signal or graph. Default: the table's."),
    family: str | None = optional(
        "NAME", "Default: mixcem, or the one for --concept-texts, --discover, --logic or --graph."
    ),
    task: str | None = optional("KIND", "The label: class (default), grade, multi-label, number."),
    grades: str | None = optional("A,B", "The grades from the lowest, if names do not tell."),
    measured: str | None = optional("A,B", "The concepts that are numbers."),
    backbone: str | None = optional(
        "NAME",
        "timm/NAME, torchvision/NAME or hf/NAME; for a text, a Hugging Face name or a folder. "
        "Default: timm/resnet18.a1_in1k, or sentence-transformers/all-MiniLM-L6-v2; "
        "with --teacher, a small MobileNet. For a signal, rocket (default) or gru; for a graph, "
        "gin (default) or gin-max.",
    ),
    weights: Path | None = optional("FILE", "The backbone's weights, in place of a download."),
    pretrained: bool | None = Option(None, help="Start from pretrained weights (default)."),
    freeze_backbone: bool | None = switch(
        "--freeze-backbone", "Train on the backbone's cached features.", None
    ),
    image_size: int | None = optional("N", "Default: 128, or a frozen backbone's own size."),
    early_image_size: int | None = optional(
        "N", "The size that pictures grow from. Default: half, with 2,000 or more."
    ),
    max_tokens: int | None = optional("N", "Where a text is cut. Default: 512, or the encoder's."),
    concepts: Path | None = optional("FILE", "Train on these concepts only, one a line."),
    fill_concepts: bool | None = Option(
        None, help="Estimate a concept with few labels for the other rows (default)."
    ),
    concept_texts: Path | None = optional("FILE", "Take these phrases as concepts, one a line."),
    vision_language_model: str | None = optional(
        "NAME", "Scores the phrases. Default: google/siglip-base-patch16-224."
    ),
    discover: int | None = optional("N", "Find this many concepts, with no labels."),
    logic: Path | None = optional("FILE", "Rules that give the label: CLASS: EXPRESSION."),
    graph: Path | None = optional("FILE", "What causes what: lines of CAUSE -> EFFECT."),
    features: str | None = optional("A,B", "A table's input columns; with --input, beside it."),
    ignore: str | None = optional("A,B", "Columns to leave out."),
    ranges: Path | None = optional("FILE", "A table of feature, min, max, and perhaps unit."),
    epochs: int | None = optional(
        "N", "Default: 5 when fine-tuning, 12 with --teacher, else 40; more on small data."
    ),
    batch_size: int | None = optional("N", "Default: 32 a device."),
    learning_rate: float | None = optional("X", "Default: 0.002, or a quarter with --from."),
    backbone_learning_rate: float | None = optional(
        "X", "Default: the same; far less for a text's encoder."
    ),
    patience: int | None = optional("N", "Stop after N epochs without progress. Default: 15."),
    augment: str | None = optional("KIND", "none, standard (default), rotations, stain or paper."),
    class_weights: bool | None = switch(
        "--class-weights", "Weight classes by their inverse frequency.", None
    ),
    concept_weights: str | None = optional("KIND", "none (default), balanced or paper."),
    seed: int | None = optional("N", "Default: 0."),
    devices: int | None = optional("N", "GPUs, or CPU processes, to train on with DDP."),
    accelerator: str | None = optional("auto|cpu|cuda", "Default: auto."),
    logger: str | None = optional("tensorboard|mlflow", "Also log each epoch's figures there."),
    pairs: list[str] | None = optional(
        "NAME=VALUE", "A setting of the family. Repeatable.", "--option"
    ),
    no_prior_loss: bool = switch("--no-prior-loss", "MixCEM without its third loss term."),
    no_residual_dropout: bool = switch("--no-residual-dropout", "MixCEM without residual dropout."),
    no_calibration: bool = switch("--no-calibration", "No Platt scaling and no temperature."),
    config: Path | None = optional("FILE", "Settings in TOML or JSON; flags override them."),
    overwrite: bool = switch("--overwrite", "Replace an earlier run."),
    encoding: Encoding = None,
) -> None:
    """Train a concept model on labelled images, texts, signals, graphs or a table.

    If it is interrupted, the same command resumes it.
    """
    options: dict[str, Any] = _common.assignments(pairs)
    if no_prior_loss:
        options["prior_weight"] = 0
    if no_residual_dropout:
        options["residual_dropout"] = 0
    if no_calibration:
        options["calibrate"] = False
    from_file = _common.read_settings_file(config) if config else {}
    settings = _common.train_config(from_file, context.params, options)

    from conceptserve_train import train

    run = train(data, out, settings, overwrite=overwrite)
    metric = run._network.family._task.metric
    print(f"Wrote {run.path} in {run.metrics['seconds']:.0f} s. On validation data:")
    has_labels = run.metrics["validation"]["concept_auc"] is not None or run._record.task.measured
    figures = {
        name.replace("_", " ").replace("auc", "AUC").replace("accuracy", metric): value
        for name, value in run.metrics["validation"].items()
        # With no labels to correct by, the curve is flat and says nothing.
        if value is not None and (name == "task_accuracy" or has_labels)
    }
    width = max(29, *map(len, figures))
    for words, value in figures.items():
        print(f"  {words:<{width}} {value:.4f}")
    report_unlabelled(run, data[0])
