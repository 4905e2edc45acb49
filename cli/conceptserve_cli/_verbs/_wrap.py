"""`conceptserve wrap`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from conceptserve_cli._common import BundleOut, Encoding, names

Text = str | None


def wrap_command(
    classifier: Annotated[
        Path, Argument(metavar="CLASSIFIER", help="An ONNX file, or weights for --backbone.")
    ],
    data: Annotated[Path, Option("--data", metavar="DATA", help="Images or rows, with concepts.")],
    out: BundleOut,
    backbone: Annotated[
        Text, Option(metavar="NAME", help="timm/NAME or torchvision/NAME, for PyTorch weights.")
    ] = None,
    classes: Annotated[
        Text, Option(metavar="A,B", help="The order of its outputs. Default: sorted by name.")
    ] = None,
    image_size: Annotated[int | None, Option(metavar="N", min=1, help="Its input's side.")] = None,
    mean: Annotated[Text, Option(metavar="R,G,B", help="Subtracted from pixels in [0, 1].")] = None,
    std: Annotated[Text, Option(metavar="R,G,B", help="What they are then divided by.")] = None,
    concepts: Annotated[Path | None, Option(metavar="FILE", help="As in `train`.")] = None,
    features: Annotated[Text, Option(metavar="A,B", help="A table's inputs, in its order.")] = None,
    ignore: Annotated[Text, Option(metavar="A,B", help="Columns to leave out.")] = None,
    name: Annotated[Text, Option("--name", metavar="NAME", help="What callers ask for.")] = None,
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
    )
    print(f"On {wrapped.parity.samples} validation samples, as trained:")
    for figure, (_, value) in wrapped.parity.scores.items():
        print(f"  {figure:<48}{value:.4f}")
    print(f"Wrote {wrapped.path}. If the first figure is low, check --classes, --mean and --std.")
