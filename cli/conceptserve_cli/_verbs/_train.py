"""`conceptserve train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from conceptserve_cli._common import (
    Data,
    Encoding,
    assignments,
    option,
    read_settings_file,
    train_config,
)

Text = str | None
Count = int | None
Switch = bool | None


def train_command(
    context: Context,
    data: Data,
    out: Annotated[Path, option("RUN", "The folder to write the run to.")],
    family: Annotated[Text, option("NAME", "Default: mixcem.")] = None,
    backbone: Annotated[
        Text, option("NAME", "timm/NAME or torchvision/NAME. Default: timm/resnet18.a1_in1k.")
    ] = None,
    weights: Annotated[
        Path | None, option("FILE", "The backbone's weights, in place of a download.")
    ] = None,
    pretrained: Annotated[Switch, Option(help="Start from pretrained weights (default).")] = None,
    freeze_backbone: Annotated[
        Switch, Option("--freeze-backbone", help="Train on the backbone's cached features.")
    ] = None,
    image_size: Annotated[
        Count, option("N", "Default: 128, or a frozen backbone's own size.")
    ] = None,
    concepts: Annotated[
        Path | None, option("FILE", "Train on these concepts only, one a line.")
    ] = None,
    features: Annotated[Text, option("A,B", "A table's input columns.")] = None,
    ignore: Annotated[Text, option("A,B", "Columns to leave out.")] = None,
    epochs: Annotated[
        Count, option("N", "Default: 5 when fine-tuning, else 40; more on small data.")
    ] = None,
    batch_size: Annotated[Count, option("N", "Default: 32 a device.")] = None,
    learning_rate: Annotated[float | None, option("X", "Default: 0.002.")] = None,
    patience: Annotated[
        Count, option("N", "Stop after N epochs without progress. Default: 15.")
    ] = None,
    augment: Annotated[
        Text, option("KIND", "none, standard (default), rotations or paper.")
    ] = None,
    class_weights: Annotated[
        Switch, Option("--class-weights", help="Weight classes by their inverse frequency.")
    ] = None,
    concept_weights: Annotated[Text, option("KIND", "none (default), balanced or paper.")] = None,
    seed: Annotated[Count, option("N", "Default: 0.")] = None,
    devices: Annotated[Count, option("N", "GPUs, or CPU processes, to train on with DDP.")] = None,
    accelerator: Annotated[Text, option("auto|cpu|cuda", "Default: auto.")] = None,
    pairs: Annotated[
        list[str] | None, option("NAME=VALUE", "A setting of the family. Repeatable.", "--option")
    ] = None,
    no_prior_loss: Annotated[
        bool, Option("--no-prior-loss", help="MixCEM without its third loss term.")
    ] = False,
    no_residual_dropout: Annotated[
        bool, Option("--no-residual-dropout", help="MixCEM without residual dropout.")
    ] = False,
    no_calibration: Annotated[
        bool, Option("--no-calibration", help="No Platt scaling and no temperature.")
    ] = False,
    config: Annotated[
        Path | None, option("FILE", "Settings in TOML or JSON; flags override them.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run.")] = False,
    encoding: Encoding = None,
) -> None:
    """Train a concept model on labelled images or a table.

    If it is interrupted, the same command resumes it.
    """
    options: dict[str, Any] = assignments(pairs)
    if no_prior_loss:
        options["prior_weight"] = 0
    if no_residual_dropout:
        options["residual_dropout"] = 0
    if no_calibration:
        options["calibrate"] = False
    settings = train_config(read_settings_file(config) if config else {}, context.params, options)

    from conceptserve_train import train

    run = train(data, out, settings, overwrite=overwrite)
    print(f"Wrote {run.path} in {run.metrics['seconds']:.0f} s. On validation data:")
    for name, value in run.metrics["validation"].items():
        if value is not None:
            print(f"  {name.replace('_', ' ').replace('auc', 'AUC'):<30}{value:.4f}")
