"""`conceptserve evaluate`."""

import json
from dataclasses import asdict

from typer import Context

from conceptserve_cli._common import Bundle, Data, Encoding, optional, switch


def evaluate_command(
    context: Context,
    bundle: Bundle,
    data: Data,
    split: str = optional("train|val|test|all", "Which rows to measure.", default="test"),
    shift: str | None = optional(
        "SHIFT",
        "salt-pepper, blur, downsample or affine, with an optional :STRENGTH; "
        "or a second data folder.",
        "--shift",
    ),
    mode: str | None = optional(
        "guarded|as-trained|corrections-only", "Default: what a server would use."
    ),
    expert: str = optional("right|noisy:RATE|fixes-mistakes", "Who corrects.", default="right"),
    policy: str = optional(
        "NAME",
        "What to ask next: random, ucp, cctp, ectp, coop, learned or oracle.",
        default="random",
    ),
    leakage: bool = switch("--leakage", "Also measure impurity and the bottleneck's shift."),
    limit: int | None = optional("N", "Measure N random samples.", min=1),
    seed: int = optional("N", "Sets the order of the corrections.", default=0, min=0),
    device: str = optional("auto|cpu|cuda", "Where the encoder runs.", default="auto"),
    as_json: bool = switch("--json", "Print one JSON object."),
    encoding: Encoding = None,
) -> None:
    """Measure a bundle's accuracy, its concepts, and how much corrections help."""
    from conceptserve_evaluate import evaluate
    from conceptserve_evaluate._measures import as_text

    # Every other flag is the keyword of the same name.
    result = evaluate(**{name: flag for name, flag in context.params.items() if name != "as_json"})
    print(json.dumps(asdict(result), allow_nan=False) if as_json else as_text(result))
