"""The model card: one HTML file that needs no other file and no network."""

import logging
import re
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import SPLITS, TEST, TRAIN, describing_columns
from conceptserve_evaluate._answers import Decided, Encoded
from conceptserve_evaluate._measures import (
    FEW_CASES,
    SMALL,
    WEAK_AUC,
    Evaluation,
    group_figures,
    subgroup_figures,
    yes_or_no,
)
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import InvalidInputError, replace_file
from conceptserve_runtime._inputs import input_column, input_kind
from ._baselines import Contender, baselines
from ._conclusion import REASONS, cases_of, conclusion, miss_counts
from ._numbers import is_clearly_further_off
from ._words import Share, percent, span

_log = logging.getLogger(__name__)
_MOST_COLUMNS = 12
_MOST_CURVES = 3
_WEAK_R2 = 0.2
# Below this AUC within classes, a concept that is not weak does little but repeat the class.
_REPEATS_AUC = 0.6


@dataclass(frozen=True)
class Evidence:
    """All that an evaluation found, and the data that it found it on."""

    manifest: Manifest
    result: Evaluation
    decided: Decided
    encoded: Encoded
    measured: LabelledData
    #: Every row of the data folder.
    whole: LabelledData
    split: str
    seed: int


class _ConceptQuality(NamedTuple):
    name: str
    auc: float | None
    within_classes: float | None
    found: Share
    ruled_out: Share


def check_card_path(path: Path) -> None:
    """Refuses a name that would put a page over a folder, a table or a bundle's file."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InvalidInputError(
            f"The model card is one file, whose name ends in .html; not {path}.", field="report"
        )


def write_card(path: Path, evidence: Evidence, intended_use: str | None) -> None:
    """Writes the card. If no subgroups were asked for, it chooses some."""
    # Imported here because Matplotlib takes a second, which no other evaluation needs to wait for.
    from conceptserve_evaluate._pages import render
    from . import _plots

    result, measured, manifest = evidence.result, evidence.measured, evidence.manifest
    if not result.subgroups:
        names = describing_columns(measured._table, manifest)[:_MOST_COLUMNS]
        columns = {name: measured._subgroups(name) for name in names}
        subgroups = subgroup_figures(evidence.decided, columns, evidence.seed)
        result = replace(result, subgroups=subgroups)
    watched, task = result.watched_classes, evidence.decided.task
    own = Contender("This model", evidence.decided, group_figures(evidence.decided, evidence.seed))
    concepts = _concept_quality(evidence)
    page = render(
        Path(__file__).with_name("card.html" if task.is_discrete else "card_number.html"),
        task=task,
        manifest=manifest,
        result=result,
        decided=evidence.decided,
        findings=conclusion(result),
        today=date.today().isoformat(),
        intended_use=list(filter(str.strip, re.split(r"\n\s*\n", intended_use or ""))),
        folder=measured._table.source.resolve().parent.name,
        split=evidence.split if _is_one_folder(evidence) else None,
        split_sizes=_split_sizes(evidence),
        seen_in_training=_seen_in_training(evidence),
        features=list(dict.fromkeys(n.partition("::")[0] for n in manifest.feature_names)),
        incomplete=0 if measured.features is None else np.isnan(measured.features).any(1).sum(),
        reads=[part.summary() for part in input_kind(manifest).parts if not part.row_width],
        compares=not input_column(manifest),
        watched=watched,
        cases=cases_of(result, watched),
        plotted=_plotted_classes(result, watched),
        contenders=[own, *_baselines(evidence)],
        only_concepts=result.subgroups
        and {*result.subgroups} <= {*manifest.concepts, *manifest.group_index},
        chose_subgroups=not evidence.result.subgroups,
        concepts=concepts,
        weak_concepts=[c.name for c in concepts if c.auc is not None and c.auc < WEAK_AUC]
        + [n for n, m in result.measured.items() if m.r2 is not None and m.r2 < _WEAK_R2],
        repeating=[
            c.name
            for c in concepts
            if c.auc
            and c.within_classes is not None
            and c.auc >= WEAK_AUC
            and c.within_classes < _REPEATS_AUC
        ],
        limits={
            "small": SMALL,
            "few": FEW_CASES,
            "weak": WEAK_AUC,
            "repeats": _REPEATS_AUC,
            "weak_r2": _WEAK_R2,
        },
        reasons=REASONS,
        plots=_plots,
        miss_counts=miss_counts,
        is_clearly_further_off=is_clearly_further_off,
        percent=percent,
        span=span,
    )
    replace_file(path, page.encode(errors="replace"))
    _log.info("Wrote %s.", path)


def _is_one_folder(evidence: Evidence) -> bool:
    return evidence.measured._table is evidence.whole._table


def _split_sizes(evidence: Evidence) -> dict[str, int]:
    if not _is_one_folder(evidence) or evidence.split.casefold() == "all":
        return {}
    sizes = np.bincount(evidence.whole._splits, minlength=len(SPLITS)).tolist()
    return dict(zip(SPLITS, sizes, strict=True))


def _seen_in_training(evidence: Evidence) -> bool:
    """Whether the measured rows include some that their table sets aside for training or tuning."""
    measured = evidence.measured
    is_stated = measured._table.find("split") or evidence.split.casefold() != "all"
    return bool(is_stated and _is_one_folder(evidence) and (measured._splits != TEST).any())


def _plotted_classes(result: Evaluation, watched: tuple[str, ...]) -> dict[str, int]:
    """The watched classes that have a curve, the most missed first, with their positions."""
    figures, positions = result.decisions, list(result.decisions)
    varying = [name for name in watched if 0 < figures[name].samples < result.samples]
    varying.sort(key=lambda name: figures[name].sensitivity or 0)
    return {name: positions.index(name) for name in varying[:_MOST_CURVES]}


def _baselines(evidence: Evidence) -> list[Contender]:
    """The baselines, if there are training rows apart from the measured ones."""
    whole, measured = evidence.whole, evidence.measured
    train = whole.take(np.flatnonzero(whole._splits == TRAIN))
    overlaps = _is_one_folder(evidence) and (measured._splits == TRAIN).any()
    if whole.input or overlaps or len(np.unique(train.labels)) < 2:
        return []
    return baselines(train, measured, evidence.seed)


def _concept_quality(evidence: Evidence) -> list[_ConceptQuality]:
    """Each concept that has a label in some row, the weakest first."""
    schema = evidence.manifest
    truth = yes_or_no(schema, evidence.encoded.concepts)
    probs = evidence.encoded.encodings["concept_probs"]
    said = probs > 0.5
    for group, columns in zip(schema.groups, map(list, schema.group_columns), strict=True):
        if group.exclusive:
            said[:, columns] = np.eye(len(columns), dtype=bool)[probs[:, columns].argmax(axis=1)]
    rows = []
    for at, (name, auc) in enumerate(evidence.result.concepts.items()):
        present, absent = said[truth[:, at] > 0.5, at], ~said[truth[:, at] <= 0.5, at]
        if len(present) or len(absent):
            shares = (Share(int(right.sum()), len(right)) for right in (present, absent))
            rows.append(
                _ConceptQuality(name, auc, evidence.result.concepts_within_classes[name], *shares)
            )
    return sorted(rows, key=lambda row: 2 if row.auc is None else row.auc)
