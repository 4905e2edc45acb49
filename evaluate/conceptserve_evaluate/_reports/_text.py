"""Formats an evaluation for a terminal."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from conceptserve_evaluate._measures import SMALL, DecisionFigures, Evaluation, GroupFigures
from ._conclusion import conclusion, miss_counts
from ._words import percent, span

_BAR_WIDTH = 40
# With more classes than this, only the weakest are listed, and no confusion matrix.
_MOST_CLASSES = 12
_MOST_GROUPS = 30
_WIDTH = 100


def as_text(result: Evaluation) -> str:
    """Formats the conclusion, and then the figures behind it, for a terminal."""
    parts = [part(result) for part in (_conclusion, _summary, _curve, _classes, _decisions)]
    parts += [_subgroups(result, *column) for column in result.subgroups.items()]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lays a table out, with its first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def _conclusion(result: Evaluation) -> list[str]:
    paragraphs = (" ".join([each.answer, *each.details]) for each in conclusion(result))
    return [textwrap.fill(text, _WIDTH, subsequent_indent="  ") for text in paragraphs]


def _summary(result: Evaluation) -> list[str]:
    def with_interval(name: str, value: float | None, style: str) -> str | None:
        if value is None:
            return None
        low, high = result.intervals.get(name, (value, value))
        return f"{value:{style}}  (95%: {low:{style}} to {high:{style}})"

    has_concepts = result.decisions_corrected is not None
    corrected, area = (
        (result.curve[-1].accuracy, result.curve_auc) if has_concepts else (None, None)
    )
    no_auc = "no concept varies" if has_concepts else "no concept labels"
    rows = {
        "Samples": str(result.samples),
        "Mode": result.mode,
        "Shift": result.shift,
        "Expert": result.expert,
        "Order of questions": result.policy,
        "Task accuracy": with_interval("task_accuracy", result.task_accuracy, ".2%"),
        "Task AUC": with_interval("task_auc", result.task_auc, ".4f"),
        "All corrected": with_interval("all_corrected", corrected, ".2%"),
        "Curve area": with_interval("curve_auc", area, ".2%"),
        "Concept AUC": with_interval("concept_auc", result.concept_auc, ".4f") or no_auc,
        "Calibration error": f"{result.calibration_error:.2%}",
        "Flagged as shifted": None if result.flagged is None else f"{result.flagged:.2%}",
        "Referred": with_interval("referred", result.referred, ".2%"),
        "Error of the rest": with_interval("accepted_error", result.accepted_error, ".2%"),
    }
    for name, value in (asdict(result.leakage) if result.leakage else {}).items():
        rows[name.replace("_", " ").capitalize()] = None if value is None else f"{value:.3f}"
    width = max(map(len, rows))
    return [f"{name:<{width}}  {value}" for name, value in rows.items() if value is not None]


def _curve(result: Evaluation) -> list[str]:
    if result.decisions_corrected is None:
        return []
    return ["Groups corrected  Accuracy"] + [
        f"{groups:>16}  {point.accuracy:>8.2%}  {'#' * round(point.accuracy * _BAR_WIDTH)}"
        for groups, point in enumerate(result.curve)
    ]


def _classes(result: Evaluation) -> list[str]:
    rows = list(zip(result.classes, result.confusion, strict=True))
    title, is_whole = (
        "Most probable class" if result.thresholds else "Class",
        len(rows) <= _MOST_CLASSES,
    )
    if not is_whole:
        seen = (row for row in rows if row[0].samples)
        rows = sorted(seen, key=lambda row: row[0].sensitivity or 0)[:_MOST_CLASSES]
        title = "Weakest classes (--json has all)"
    width = max(len(title), *(len(figures.name) for figures, _ in rows))
    lines = [f"{title:<{width}}  Samples  Sensitivity  Specificity"]
    lines[0] += "  Predicted as each class, in this order" if is_whole else ""
    for figures, counts in rows:
        rates = (figures.sensitivity, figures.specificity)
        shown = "".join(f"{'-' if rate is None else format(rate, '.2%'):>13}" for rate in rates)
        confusion = "".join(f"{count:>7}" for count in counts) if is_whole else ""
        lines.append(f"{figures.name:<{width}}{figures.samples:>9}{shown}{confusion}")
    return lines


def _decisions(result: Evaluation) -> list[str]:
    def rates(figures: DecisionFigures) -> list[str]:
        return [percent(figures.sensitivity), percent(figures.specificity)]

    corrected = result.decisions_corrected
    rows = [["Decision", "Sensitivity", "Specificity", "Precision", "Average precision"]]
    rows[0] += ["Corrected: sensitivity", "specificity"] if corrected else []
    by_need = sorted(
        result.precision_recall, key=lambda name: result.decisions[name].sensitivity or 0
    )
    shown = {*result.thresholds, *by_need[:_MOST_CLASSES]}
    for name, figures in result.decisions.items():
        if name in shown:
            curve = result.precision_recall.get(name)
            average = f"{curve.average_precision:.3f}" if curve else "-"
            rows.append([name, *rates(figures), percent(figures.precision), average])
            rows[-1] += rates(corrected[name]) if corrected else []
    return aligned(rows)


def _subgroups(result: Evaluation, column: str, groups: Mapping[str, GroupFigures]) -> list[str]:
    watched = result.watched_classes
    missed_title = f"Missed {watched[0]}" if len(watched) == 1 else "Missed"
    rows = [[column, "Samples", "Accuracy (95%)", "AUC", missed_title, "(95%)", "Referred"]]
    largest = sorted(groups, key=lambda value: -groups[value].samples)[:_MOST_GROUPS]
    for value in filter(largest.__contains__, groups):
        group = groups[value]
        misses = miss_counts(group.decisions, watched)
        rows.append(
            [
                f"{value} *" if group.small else value,
                str(group.samples),
                f"{percent(group.task_accuracy)} ({span(group.intervals['task_accuracy'])})",
                "-" if group.task_auc is None else f"{group.task_auc:.3f}",
                str(misses) if misses.total else "-",
                f"({span(misses.interval)})" if misses.total else "",
                percent(group.referred),
            ]
        )
    lines = aligned(rows)
    if any(groups[value].small for value in largest):
        lines.append(f"* A small group, of fewer than {SMALL} samples: its figures are rough.")
    if len(groups) > len(largest):
        lines.append(f"These are the largest of {len(groups)} groups. --json has all.")
    return lines
