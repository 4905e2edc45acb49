"""`conceptserve wrap`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter

from conceptserve_cli._common import BundleOut, Encoding, names, option, optional, switch


def wrap_command(
    classifier: Annotated[
        Path, Argument(metavar="CLASSIFIER", help="An ONNX file, or weights for --backbone.")
    ],
    data: Annotated[Path, option("DATA", "Images or rows, with concepts.", "--data")],
    out: BundleOut,
    backbone: str | None = optional("NAME", "timm/NAME or torchvision/NAME, for PyTorch weights."),
    classes: str | None = optional("A,B", "The order of its outputs. Default: sorted by name."),
    image_size: int | None = optional("N", "Its input's side.", min=1),
    mean: str | None = optional("R,G,B", "Subtracted from pixels in [0, 1]."),
    std: str | None = optional("R,G,B", "What they are then divided by."),
    concepts: Path | None = optional("FILE", "As in `train`."),
    features: str | None = optional("A,B", "A table's inputs, in its order."),
    ignore: str | None = optional("A,B", "Columns to leave out."),
    name: str | None = optional("NAME", "What callers ask for.", "--name"),
    fine_tune: bool = switch(
        "--fine-tune", "Refit its last layer to corrections. That changes its answers."
    ),
    encoding: Encoding = None,
) -> None:
    """Make an existing classifier correctable, without retraining it."""
    if not features and not (mean and std):
        raise BadParameter(
            "Give the classifier's normalisation: --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 "
            "for ImageNet's, or --mean 0 --std 1 for pixels in [0, 1]."
        )
    try:
        means, stds = ([float(x) for x in text.split(",")] for text in (mean or "0", std or "1"))
    except ValueError:
        raise BadParameter("--mean and --std take numbers, separated by commas.") from None

    from conceptserve_export import wrap
    from conceptserve_train._backbones import named_classifier

    model: Any = named_classifier(backbone, classifier) if backbone else classifier
    wrapped = wrap(
        model,
        data,
        out,
        classes=names(classes),
        image_size=image_size,
        mean=means,
        std=stds,
        concepts=concepts,
        features=names(features) or (),
        ignore=names(ignore) or (),
        name=name,
        encoding=encoding,
        fine_tune=fine_tune,
    )
    print(f"On {wrapped.parity.samples} validation samples, as trained:")
    for figure, (_, value) in wrapped.parity.scores.items():
        print(f"  {figure:<48}{value:.4f}")
    print(f"Wrote {wrapped.path}. If the first figure is low, check --classes, --mean and --std.")
