"""Fits logistic regression and gradient boosting, to show what a table model is up against."""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np

from conceptserve_dataio import LabelledData
from conceptserve_evaluate._answers import Decided
from conceptserve_evaluate._measures import GroupFigures, group_figures
from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import TASKS, Labels

# Boosting stops early on a tenth of the rows, which must hold every class.
_LEAST_TO_STOP_EARLY = 20


@dataclass(frozen=True)
class Contender:
    """A model's answers and figures on the measured rows."""

    name: str
    decided: Decided
    figures: GroupFigures

    def specificity_at(self, label: int, sensitivity: float) -> float:
        """The best specificity for a class, among the thresholds that reach that sensitivity."""
        from sklearn.metrics import roc_curve

        truth, scores = self.decided.truth[:, label], self.decided.probs[:, label]
        alarms, found, _ = roc_curve(truth, scores, drop_intermediate=False)
        return float(1 - alarms[found >= sensitivity - 1e-9].min())


def baselines(train: LabelledData, measured: LabelledData, seed: int) -> list[Contender]:
    """Fits both on `train`, which has two labels or more, and scores them on `measured`."""
    from sklearn.exceptions import ConvergenceWarning

    inputs, rows = (np.asarray(data.features, np.float64) for data in (train, measured))
    has_values = ~np.isnan(inputs).all(axis=0)
    task, fitted = TASKS[measured.schema.task](measured.schema.classes), []
    for boosted in (False, True):
        fit = partial(_fitted, boosted, inputs[:, has_values], rows[:, has_values])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if task.has_one_class:
                probs = fit(train.labels, len(task.classes))
            elif task.is_discrete:
                probs = np.stack([fit(each.astype(int), 2)[:, 1] for each in train.labels.T], 1)
            else:
                probs = task.targets(fit(train.labels, 0))
        linear = "Logistic regression" if task.is_discrete else "Linear regression"
        never = {"uncertain": np.zeros(len(rows), np.bool_)}
        decided = Decided(task, measured.labels, probs, task.labels(probs), never)
        name = "Gradient boosting" if boosted else linear
        fitted.append(Contender(name, decided, group_figures(decided, seed)))
    return fitted


def _fitted(
    boosted: bool, inputs: np.ndarray, rows: np.ndarray, labels: Labels, classes: int
) -> Floats:
    """Returns the `rows`' probabilities of so many classes or, with none, their estimates."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    seen, counts = np.unique(labels, return_counts=True)
    if boosted:
        kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
        stops_early = (counts.min() if classes else len(labels)) >= _LEAST_TO_STOP_EARLY
        method = kind(
            learning_rate=0.05, max_iter=300, early_stopping=bool(stops_early), random_state=0
        )
    else:
        method = make_pipeline(
            SimpleImputer(strategy="median", add_indicator=True),
            StandardScaler(),
            LogisticRegression(max_iter=1000) if classes else Ridge(),
        )
    if not classes:
        return np.asarray(method.fit(inputs, labels).predict(rows), np.float32)
    probs: Floats = np.zeros((len(rows), classes), np.float32)
    probs[:, seen] = method.fit(inputs, labels).predict_proba(rows) if len(seen) > 1 else 1
    return probs
