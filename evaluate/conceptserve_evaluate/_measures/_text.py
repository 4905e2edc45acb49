"""Formats an evaluation for a terminal."""

from dataclasses import asdict

from ._evaluation import Evaluation

_BAR_WIDTH = 40
# With more classes than this, only the weakest are listed, and no confusion matrix.
_MOST_CLASSES = 12


def as_text(result: Evaluation) -> str:
    """Formats the summary, the curve and the classes for a terminal."""
    return "\n\n".join("\n".join(part(result)) for part in (_summary, _curve, _classes))


def _summary(result: Evaluation) -> list[str]:
    def with_interval(name: str, value: float, style: str) -> str:
        low, high = result.intervals.get(name, (value, value))
        return f"{value:{style}}  (95%: {low:{style}} to {high:{style}})"

    auc = result.concept_auc
    rows = {
        "Samples": str(result.samples),
        "Mode": result.mode,
        "Shift": result.shift,
        "Expert": result.expert,
        "Order of questions": result.policy,
        "Task accuracy": with_interval("task_accuracy", result.task_accuracy, ".2%"),
        "All corrected": with_interval("all_corrected", result.curve[-1].accuracy, ".2%"),
        "Curve area": with_interval("curve_auc", result.curve_auc, ".2%"),
        "Concept AUC": with_interval("concept_auc", auc, ".4f") if auc else "no concept varies",
        "Calibration error": f"{result.calibration_error:.2%}",
        "Flagged as shifted": None if result.flagged is None else f"{result.flagged:.2%}",
    }
    for name, value in (asdict(result.leakage) if result.leakage else {}).items():
        rows[name.replace("_", " ").capitalize()] = None if value is None else f"{value:.3f}"
    width = max(map(len, rows))
    return [f"{name:<{width}}  {value}" for name, value in rows.items() if value is not None]


def _curve(result: Evaluation) -> list[str]:
    return ["Groups corrected  Accuracy"] + [
        f"{groups:>16}  {point.accuracy:>8.2%}  {'#' * round(point.accuracy * _BAR_WIDTH)}"
        for groups, point in enumerate(result.curve)
    ]


def _classes(result: Evaluation) -> list[str]:
    rows = list(zip(result.classes, result.confusion, strict=True))
    title, is_whole = "Class", len(rows) <= _MOST_CLASSES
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
