"""`conceptserve evaluate`."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Context, Option

from conceptserve_cli._common import Bundle, Data, Encoding


def evaluate_command(
    context: Context,
    bundle: Bundle,
    data: Data,
    split: Annotated[
        str, Option(metavar="train|val|test|all", help="Which rows to measure.")
    ] = "test",
    shift: Annotated[
        str | None,
        Option(
            "--shift",
            metavar="SHIFT",
            help="salt-pepper, blur, downsample or affine, with an optional :STRENGTH; "
            "or a second data folder.",
        ),
    ] = None,
    mode: Annotated[
        str | None,
        Option(
            metavar="guarded|as-trained|corrections-only", help="Default: what a server would use."
        ),
    ] = None,
    expert: Annotated[
        str, Option(metavar="right|noisy:RATE|fixes-mistakes", help="Who corrects.")
    ] = "right",
    policy: Annotated[
        str,
        Option(
            metavar="NAME",
            help="What to ask next: random, ucp, cctp, ectp, coop, learned or oracle.",
        ),
    ] = "random",
    leakage: Annotated[
        bool, Option("--leakage", help="Also measure impurity and the bottleneck's shift.")
    ] = False,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="Measure N random samples.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Sets the order of the corrections.")] = 0,
    device: Annotated[
        str, Option(metavar="auto|cpu|cuda", help="Where the encoder runs.")
    ] = "auto",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    encoding: Encoding = None,
) -> None:
    """Measure a bundle's accuracy, its concepts, and how much corrections help."""
    from conceptserve_evaluate import evaluate
    from conceptserve_evaluate._measures import as_text

    # Every other flag is the keyword of the same name.
    result = evaluate(**{name: flag for name, flag in context.params.items() if name != "as_json"})
    print(json.dumps(asdict(result), allow_nan=False) if as_json else as_text(result))
