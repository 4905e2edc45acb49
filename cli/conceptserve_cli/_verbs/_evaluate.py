"""`conceptserve evaluate`."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Context, Option

from conceptserve_cli._common import Bundle, Data, Encoding, option


def evaluate_command(
    context: Context,
    bundle: Bundle,
    data: Data,
    split: Annotated[str, option("train|val|test|all", "Which rows to measure.")] = "test",
    shift: Annotated[
        str | None,
        option(
            "SHIFT",
            "salt-pepper, blur, downsample or affine, with an optional :STRENGTH; "
            "or a second data folder.",
            "--shift",
        ),
    ] = None,
    mode: Annotated[
        str | None,
        option("guarded|as-trained|corrections-only", "Default: what a server would use."),
    ] = None,
    expert: Annotated[str, option("right|noisy:RATE|fixes-mistakes", "Who corrects.")] = "right",
    policy: Annotated[
        str, option("NAME", "What to ask next: random, ucp, cctp, ectp, coop, learned or oracle.")
    ] = "random",
    leakage: Annotated[
        bool, Option("--leakage", help="Also measure impurity and the bottleneck's shift.")
    ] = False,
    limit: Annotated[int | None, option("N", "Measure N random samples.", min=1)] = None,
    seed: Annotated[int, option("N", "Sets the order of the corrections.", min=0)] = 0,
    device: Annotated[str, option("auto|cpu|cuda", "Where the encoder runs.")] = "auto",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    encoding: Encoding = None,
) -> None:
    """Measure a bundle's accuracy, its concepts, and how much corrections help."""
    from conceptserve_evaluate import evaluate
    from conceptserve_evaluate._measures import as_text

    # Every other flag is the keyword of the same name.
    result = evaluate(**{name: flag for name, flag in context.params.items() if name != "as_json"})
    print(json.dumps(asdict(result), allow_nan=False) if as_json else as_text(result))
