"""`conceptserve evaluate`."""

import json
from dataclasses import asdict
from pathlib import Path

from typer import BadParameter, Context

from conceptserve_cli._common import Bundle, Data, Encoding, optional, switch


def evaluate_command(
    context: Context,
    bundle: Bundle,
    data: Data,
    split: str | None = optional(
        "train|val|test|all",
        "Which rows to measure. Default: test; all, if the table has neither splits nor concepts.",
    ),
    by: list[str] | None = optional("COLUMN", "Also measure each subgroup of it. Repeatable."),
    report: Path | None = optional("FILE.html", "Write a model card."),
    intended_use: str | None = optional("TEXT", "What the model is for, for the model card."),
    intended_use_file: Path | None = optional("FILE", "The same, from a text file."),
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
    """Measure a bundle's decisions, referrals and concepts, and how much corrections help."""
    if intended_use is not None and intended_use_file:
        raise BadParameter("Give --intended-use or --intended-use-file, and not both.")

    from conceptserve_dataio._tables import open_text
    from conceptserve_evaluate import evaluate
    from conceptserve_evaluate._reports import as_text

    # Every other flag is the keyword of the same name.
    keywords = {**context.params, "by": by or ()}
    del keywords["as_json"], keywords["intended_use_file"]
    if intended_use_file:
        keywords["intended_use"] = open_text(intended_use_file, encoding=encoding).read()
    result = evaluate(**keywords)
    print(json.dumps(asdict(result), allow_nan=False) if as_json else as_text(result))
