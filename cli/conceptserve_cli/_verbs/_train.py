"""`conceptserve train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from conceptserve_cli._common import Data, Encoding, assignments, read_settings_file, train_config

Text = str | None
Count = int | None
Switch = bool | None


def train_command(
    context: Context,
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="The folder to write the run to.")],
    family: Annotated[Text, Option(metavar="NAME", help="Default: mixcem.")] = None,
    backbone: Annotated[
        Text,
        Option(
            metavar="NAME", help="timm/NAME or torchvision/NAME. Default: timm/resnet18.a1_in1k."
        ),
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="FILE", help="The backbone's weights, in place of a download.")
    ] = None,
    pretrained: Annotated[Switch, Option(help="Start from pretrained weights (default).")] = None,
    freeze_backbone: Annotated[
        Switch, Option("--freeze-backbone", help="Train on the backbone's cached features.")
    ] = None,
    image_size: Annotated[
        Count, Option(metavar="N", help="Default: 128, or a frozen backbone's own size.")
    ] = None,
    concepts: Annotated[
        Path | None, Option(metavar="FILE", help="Train on these concepts only, one a line.")
    ] = None,
    features: Annotated[Text, Option(metavar="A,B", help="A table's input columns.")] = None,
    ignore: Annotated[Text, Option(metavar="A,B", help="Columns to leave out.")] = None,
    epochs: Annotated[
        Count, Option(metavar="N", help="Default: 5 when fine-tuning, else 40; more on small data.")
    ] = None,
    batch_size: Annotated[Count, Option(metavar="N", help="Default: 32 a device.")] = None,
    learning_rate: Annotated[float | None, Option(metavar="X", help="Default: 0.002.")] = None,
    patience: Annotated[
        Count, Option(metavar="N", help="Stop after N epochs without progress. Default: 15.")
    ] = None,
    augment: Annotated[
        Text, Option(metavar="KIND", help="none, standard (default), rotations or paper.")
    ] = None,
    class_weights: Annotated[
        Switch, Option("--class-weights", help="Weight classes by their inverse frequency.")
    ] = None,
    concept_weights: Annotated[
        Text, Option(metavar="KIND", help="none (default), balanced or paper.")
    ] = None,
    seed: Annotated[Count, Option(metavar="N", help="Default: 0.")] = None,
    devices: Annotated[
        Count, Option(metavar="N", help="GPUs, or CPU processes, to train on with DDP.")
    ] = None,
    accelerator: Annotated[Text, Option(metavar="auto|cpu|cuda", help="Default: auto.")] = None,
    option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A setting of the family. Repeatable.")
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
        Path | None, Option(metavar="FILE", help="Settings in TOML or JSON; flags override them.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run.")] = False,
    encoding: Encoding = None,
) -> None:
    """Train a concept model on labelled images or a table.

    If it is interrupted, the same command resumes it.
    """
    options: dict[str, Any] = assignments(option)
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
