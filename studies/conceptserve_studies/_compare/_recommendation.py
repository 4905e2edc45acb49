"""Says which of the compared families to use, and how sure that choice is."""

import numpy as np

from conceptserve_evaluate._reports import listed
from ._results import MARGIN, Comparison, FamilyResult, Recommendation, area, verdict


def recommend(comparison: Comparison) -> Recommendation:
    """Chooses the family that is most accurate as it is served, over all corrections and sets."""
    clean = comparison.conditions[0]

    def scores(entry: FamilyResult) -> np.ndarray:
        by_set = [entry.over_seeds(c, lambda m: area(m.guarded)) for c in comparison.conditions]
        return np.asarray(np.mean(by_set, axis=0))

    def accuracy(entry: FamilyResult, step: int) -> float:
        return float(entry.over_seeds(clean, lambda measured: measured.guarded[step]).mean())

    correctable = [entry for entry in comparison.entries if entry.takes_corrections]
    if not correctable:
        text = (
            "None of these models can be corrected. Compare a concept family too, such as mixcem."
        )
        return Recommendation(None, [text])
    best, *others = sorted(correctable, key=lambda entry: -scores(entry).mean())
    sentences = [
        f"Use {best.name}. It is right in {accuracy(best, 0):.1%} of the clean samples, and in "
        f"{accuracy(best, -1):.1%} with every concept corrected."
    ]
    leads = {entry.name: scores(best).mean() - scores(entry).mean() for entry in others}
    close = [
        entry.name
        for entry in others
        if leads[entry.name] <= MARGIN or scores(entry).max() >= scores(best).min()
    ]
    if close:
        sentences.append(
            f"{listed(close)} would do about as well: its lead is within {100 * MARGIN:g} points, "
            "or within the spread of the seeds."
        )
    elif others:
        name = others[0].name
        sentences.append(
            f"It leads {name} by {100 * leads[name]:.1f} points, averaged over every number of "
            "corrections and every set."
        )
    else:
        sentences.append("No other model that can be corrected was compared with it.")
    for entry in comparison.entries:
        if (
            not entry.takes_corrections
            and (cost := accuracy(entry, 0) - accuracy(best, 0)) > MARGIN
        ):
            sentences.append(
                f"If nobody will correct it, {entry.name} is {100 * cost:.1f} points more accurate."
            )
    for condition in comparison.conditions:
        if (judged := verdict(best, condition, "guarded")).grade != "good":
            sentences.append(f"Take care on the set {condition}. {judged.text}")
    if len(best.trials) == 1 and others:
        sentences.append("Each was trained once, so another seed could change the order.")
    return Recommendation(best.name, sentences)
