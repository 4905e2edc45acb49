"""Formats an evaluation for a terminal."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from conceptserve_evaluate._measures import SMALL, DecisionFigures, Evaluation, GroupFigures
from conceptserve_runtime._decision import TASKS
from ._conclusion import conclusion, miss_counts
from ._words import percent, span

_BAR_WIDTH = 40
# With more classes than this, only the weakest are listed, and no confusion matrix.
_MOST_CLASSES = 12
_MOST_GROUPS = 30
_WIDTH = 100
_CONTROL = "{accuracy:.2%}, and {random_accuracy:.2%} with random {random} as concepts"
_CORRECTED = (
    ("task_auc", "AUC", ".4f"),
    ("kappa", "kappa", ".4f"),
    ("f1", "F1", ".4f"),
    ("coverage", "coverage", ".2%"),
)


def as_text(result: Evaluation) -> str:
    """Formats the conclusion, and then the figures behind it, for a terminal."""
    parts = [
        part(result) for part in (_conclusion, _summary, _curve, _classes, _decisions, _measured)
    ]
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
    no_auc: str | None = "no concept varies" if has_concepts else "no concept labels"
    no_auc = None if len(result.measured) == len(result.concepts) else no_auc
    style, unchecked, control = _style(result), result.unchecked_concepts, result.control
    rows = {
        "Samples": str(result.samples),
        "Mode": result.mode,
        "Shift": result.shift,
        "Expert": result.expert,
        "Order of questions": result.policy,
        f"Task {result.metric}": with_interval("task_accuracy", result.task_accuracy, style),
        "Kappa": with_interval("kappa", result.kappa, ".4f"),
        "Mean F1": with_interval("f1", result.f1, ".4f"),
        "Mean error": with_interval("mean_absolute_error", result.mean_absolute_error, ".4g"),
        "Within the interval": with_interval("coverage", result.coverage, ".2%"),
        "Task AUC": with_interval("task_auc", result.task_auc, ".4f"),
        "All corrected": with_interval("all_corrected", corrected, style),
        "Curve area": with_interval("curve_auc", area, style),
        **{
            f"Corrected {title}": f"{result.corrected[name]:{form}}"
            for name, title, form in _CORRECTED
            if name in result.corrected
        },
        "Concept AUC": with_interval("concept_auc", result.concept_auc, ".4f") or no_auc,
        "  within classes": _within_classes(result),
        "Unchecked concepts": f"{len(unchecked)} of {len(result.concepts)}" if unchecked else None,
        "Validation accuracy": _CONTROL.format(**control) if control else None,
        "Calibration error": f"{result.calibration_error:.2%}",
        "Flagged as shifted": None if result.flagged is None else f"{result.flagged:.2%}",
        "Referred": with_interval("referred", result.referred, ".2%"),
        "Error of the rest": with_interval("accepted_error", result.accepted_error, ".2%"),
    }
    for name, value in (asdict(result.leakage) if result.leakage else {}).items():
        rows[name.replace("_", " ").capitalize()] = None if value is None else f"{value:.3f}"
    width = max(map(len, rows))
    return [f"{name:<{width}}  {value}" for name, value in rows.items() if value is not None]


def _within_classes(result: Evaluation) -> str | None:
    if result.concept_auc is None:
        return None
    if (auc := result.concept_auc_within_classes) is None:
        return "unknown: the concepts hardly vary within a class"
    return f"{auc:.4f}  (0.5: they only repeat the class)"


def _style(result: Evaluation) -> str:
    return ".2%" if TASKS[result.task].is_discrete else ".4f"


def _measured(result: Evaluation) -> list[str]:
    rows = [
        [
            name,
            str(each.samples),
            _number(each.r2),
            f"{_number(each.mean_absolute_error)} {each.unit}".rstrip(),
        ]
        for name, each in result.measured.items()
    ]
    return aligned([["Measured concept", "Samples", "R²", "Mean error"], *rows]) if rows else []


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def _curve(result: Evaluation) -> list[str]:
    if result.decisions_corrected is None:
        return []
    title, style = result.metric.capitalize().rjust(8), _style(result)
    return [f"Groups corrected  {title}"] + [
        f"{groups:>16}  {score:>{len(title)}{style}}  {'#' * round(score * _BAR_WIDTH)}"
        for groups, score in enumerate(point.accuracy for point in result.curve)
    ]


def _classes(result: Evaluation) -> list[str]:
    if not result.confusion:
        return []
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
    return aligned(rows) if result.decisions else []


def _subgroups(result: Evaluation, column: str, groups: Mapping[str, GroupFigures]) -> list[str]:
    cells = _class_cells if TASKS[result.task].is_discrete else _number_cells
    largest = sorted(groups, key=lambda value: -groups[value].samples)[:_MOST_GROUPS]
    rows = [[column, "Samples", *cells(result, groups[largest[0]]), "Referred"]]
    for value in filter(largest.__contains__, groups):
        group = groups[value]
        name, own = f"{value} *" if group.small else value, cells(result, group).values()
        rows.append([name, str(group.samples), *own, percent(group.referred)])
    lines = aligned(rows)
    if any(groups[value].small for value in largest):
        lines.append(f"* A small group, of fewer than {SMALL} samples: its figures are rough.")
    if len(groups) > len(largest):
        lines.append(f"These are the largest of {len(groups)} groups. --json has all.")
    return lines


def _class_cells(result: Evaluation, group: GroupFigures) -> dict[str, str]:
    watched = result.watched_classes
    misses, interval = miss_counts(group.decisions, watched), group.intervals["task_accuracy"]
    return {
        f"{result.metric.capitalize()} (95%)": f"{percent(group.task_accuracy)} ({span(interval)})",
        "AUC": "-" if group.task_auc is None else f"{group.task_auc:.3f}",
        f"Missed {watched[0]}" if len(watched) == 1 else "Missed": str(misses)
        if misses.total
        else "-",
        "(95%)": f"({span(misses.interval)})" if misses.total else "",
    }


def _number_cells(result: Evaluation, group: GroupFigures) -> dict[str, str]:
    low, high = group.intervals["mean_absolute_error"]
    return {
        "Mean error (95%)": f"{_number(group.mean_absolute_error)} ({low:.3g} to {high:.3g})",
        "R²": _number(group.r2),
        "Within the interval": percent(group.coverage),
    }
