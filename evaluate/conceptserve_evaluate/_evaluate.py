"""Evaluates a bundle on a data folder."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import has_concepts
from conceptserve_dataio._datasets import read_data_to_measure
from conceptserve_evaluate._answers import EvalSet, decide, encode
from conceptserve_evaluate._measures import (
    Evaluation,
    Expert,
    PolicySimulator,
    measure,
    measure_leakage,
    subgroup_figures,
)
from conceptserve_evaluate._reports import Evidence, check_card_path, write_card
from conceptserve_runtime._common import InvalidInputError
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._onnx import Device

_log = logging.getLogger(__name__)


def evaluate(
    bundle: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    by: Sequence[str] = (),
    report: str | os.PathLike[str] | None = None,
    intended_use: str | None = None,
    shift: str | os.PathLike[str] | None = None,
    mode: str | None = None,
    expert: str = "right",
    policy: str = "random",
    leakage: bool = False,
    limit: int | None = None,
    seed: int = 0,
    device: Device = "auto",
    encoding: str | None = None,
) -> Evaluation:
    """Measures a bundle's decisions, referrals and concepts, and how much corrections help.

    Example:
        ```python
        result = evaluate("models/cells", "data/cells", shift="blur")
        print(result.task_accuracy, result.curve[-1].accuracy)
        ```

    Args:
        bundle: The exported model's folder.
        data: A data folder. It needs no concept columns.
        split: "train", "val", "test" or "all". By default "test"; or "all" for a folder with
            neither splits nor concepts, if the model cannot have been trained on such a one.
        by: Columns of the table, each of which divides the samples into subgroups.
        report: An HTML file to write the model card to.
        intended_use: What the model is for, in your words, for the model card.
        shift: `salt-pepper`, `blur`, `downsample` or `affine`, each with an optional
            `:STRENGTH`; or a second data folder.
        mode: "guarded", "as-trained" or "corrections-only". By default what a server would use.
        expert: The simulated expert: `right`, `noisy:RATE` or `fixes-mistakes`.
        policy: Orders each sample's groups: `random`, `ucp`, `cctp`, `ectp`, `coop`, `learned`,
            or the `oracle`, which knows the label.
        leakage: Whether to measure impurity and the bottleneck's shift too.
        limit: Measures only this many samples, drawn at random.
        seed: Sets the random order of the corrections.
        device: Where the encoder runs: "auto", "cpu" or "cuda".
        encoding: That of the tables.

    Returns:
        The figures.

    Raises:
        ConceptError: If the bundle, the data or an argument cannot be used.
    """
    if seed < 0:
        raise InvalidInputError(f"The seed must be 0 or more, not {seed}.", field="seed")
    if report is not None:
        check_card_path(Path(report))
    elif intended_use is not None:
        raise InvalidInputError("The intended use is for the model card. Add --report FILE.html.")
    simulated, engine = Expert.parse(expert), Engine(Path(bundle), device)
    manifest, chosen_mode = engine.manifest, engine.mode(mode)
    PolicySimulator(engine, policy)  # Refuses a wrong name before the encoding.
    read = partial(read_data_to_measure, model=manifest, encoding=encoding)
    whole = read(Path(data))
    split = _default_split(whole) if split is None else split
    clean = EvalSet.of(whole, read, split, limit)
    measured = clean.shifted(shift, split, limit) if shift else clean
    columns = {
        name: measured.samples._subgroups(name) for name in ([by] if isinstance(by, str) else by)
    }
    if leakage and np.isnan(clean.samples.concepts).all():
        raise InvalidInputError(
            f"Leakage needs concept labels, and these rows of {data} have none."
        )

    encoded = encode(engine, measured)
    result = measure(
        engine, encoded, chosen_mode, simulated, seed, policy, measured.samples.concepts
    )
    decided = decide(engine, encoded, chosen_mode)
    subgroups = subgroup_figures(decided, columns, seed)
    result = replace(result, shift=measured.name if shift else None, subgroups=subgroups)
    if leakage:
        before, after = (encode(engine, clean), encoded) if shift else (encoded, None)
        result = replace(result, leakage=measure_leakage(engine, before, after, seed))
    if report is not None:
        evidence = Evidence(
            manifest, result, decided, encoded, measured.samples, whole, split, seed
        )
        write_card(Path(report), evidence, intended_use)
    return result


def _default_split(data: LabelledData) -> str:
    table = data._table
    if table.find("split"):
        return "test"
    if not has_concepts(table, data.schema) and not data.schema._unsupervised:
        _log.info("%s has no splits and no concepts, so every row is measured.", table.source)
        return "all"
    _log.info(
        "%s has no `split` column, so the drawn test rows are measured. If the model was not "
        "trained on it, use --split all.",
        table.source,
    )
    return "test"
