"""What an analysis found, and its page. The JSON file is these classes, field for field."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from conceptserve_studies._pages import Markup, page, picture, table, tag

_ROWS_SHOWN = 40


@dataclass(frozen=True)
class Finding:
    """A dependence between a concept and a class that is both significant and large enough."""

    concept: str
    label: str
    score: float
    effect: float


@dataclass(frozen=True)
class Analysis:
    model: str
    samples: int
    #: None for a bundle with no guard, or a model that is no better than a guess.
    completeness: float | None
    #: Each group's share of the completeness, and the groups whose share is clearly above zero.
    concept_shap: dict[str, float]
    needed_groups: list[str]
    tcav: list[Finding]
    car: list[Finding]
    car_accuracy: dict[str, float | None]
    #: Each concept's mean effect on the class probabilities, from 0 to 1, and the notable ones.
    cace_size: dict[str, float]
    cace: list[Finding]
    format_version: int = 1


def render(analysis: Analysis) -> str:
    """One self-contained page."""
    return page(
        f"Audit of {analysis.model}",
        tag("p", f"On {analysis.samples} samples, with the model as trained."),
        tag("h2", "Are the concepts enough?"),
        tag("p", completeness_text(analysis)),
        _bars(analysis.concept_shap, "ConceptSHAP: each group's share of the completeness"),
        tag("h2", "What does a correction do? (CaCE)"),
        _bars(analysis.cace_size, "Mean change of the class probabilities, present against absent"),
        _table(analysis.cace, "size of the change", "change of the class's probability"),
        tag("h2", "Which concepts do the features use? (TCAV)"),
        tag("p", "The share of a class whose logit rises along the concept's direction."),
        _table(analysis.tcav, "TCAV score", "change of the logit"),
        tag("h2", "Which concepts go with each class? (CAR)"),
        tag("p", "The share of a class inside the concept's region of the features. Not a cause."),
        _table(analysis.car, "share of the class", "less that of other classes"),
    )


def completeness_text(analysis: Analysis) -> str:
    """In plain words."""
    if analysis.completeness is None:
        return "Completeness is undefined: the bundle has no guard, or does no better than a guess."
    verdict = "enough" if analysis.completeness >= 0.95 else "not enough"
    return (
        f"Completeness {analysis.completeness:.2f}: the true concepts alone are {verdict} to match "
        f"the model. Groups that matter: {', '.join(analysis.needed_groups) or 'none'}."
    )


def _table(findings: list[Finding], score: str, effect: str) -> Markup:
    if not findings:
        return tag("p", "No dependence was found.")
    rows = (
        [f.concept, f.label, f"{f.score:.2f}", f"{f.effect:+.2f}"] for f in findings[:_ROWS_SHOWN]
    )
    rest = len(findings) - _ROWS_SHOWN
    note = f"{rest} weaker ones are in the JSON file." if rest > 0 else ""
    return tag("section", table(["concept", "class", score, effect], rows), tag("p", note))


def _bars(values: dict[str, float], title: str) -> Markup:
    names = sorted(values, key=values.__getitem__)[-_ROWS_SHOWN:]

    def draw() -> Figure:
        figure = Figure(figsize=(9, 0.9 + 0.22 * len(names)), layout="constrained")
        axes = figure.add_subplot(title=title)
        axes.barh(np.arange(len(names)), [values[name] for name in names], tick_label=names)
        axes.margins(y=0.01)
        return figure

    return picture(draw, title) if names else Markup()
