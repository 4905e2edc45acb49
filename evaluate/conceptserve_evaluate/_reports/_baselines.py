"""Fits logistic regression and gradient boosting, to show what a table model is up against."""

import warnings
from dataclasses import dataclass

import numpy as np

from conceptserve_dataio import LabelledData
from conceptserve_evaluate._answers import Decided
from conceptserve_evaluate._measures import GroupFigures, group_figures
from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import ClassTask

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

        truth, scores = self.decided.labels == label, self.decided.probs[:, label]
        alarms, found, _ = roc_curve(truth, scores, drop_intermediate=False)
        return float(1 - alarms[found >= sensitivity - 1e-9].min())


def baselines(train: LabelledData, measured: LabelledData, seed: int) -> list[Contender]:
    """Fits both on `train`, which has two classes or more, and scores them on `measured`."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    stops_early = np.unique(train.labels, return_counts=True)[1].min() >= _LEAST_TO_STOP_EARLY
    methods = {
        "Logistic regression": make_pipeline(
            SimpleImputer(strategy="median", add_indicator=True),
            StandardScaler(),
            LogisticRegression(max_iter=1000),
        ),
        "Gradient boosting": HistGradientBoostingClassifier(
            learning_rate=0.05, max_iter=300, early_stopping=bool(stops_early), random_state=0
        ),
    }
    inputs, rows = (data.load_inputs(None).astype(np.float64) for data in (train, measured))
    has_values = ~np.isnan(inputs).all(axis=0)
    classes, fitted = measured.schema.classes, []
    for name, method in methods.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            method.fit(inputs[:, has_values], train.labels)
        probs: Floats = np.zeros((len(rows), len(classes)), np.float32)
        probs[:, method.classes_] = method.predict_proba(rows[:, has_values])
        never = {"uncertain": np.zeros(len(rows), np.bool_)}
        decided = Decided(classes, measured.labels, probs, ClassTask.labels(probs), never)
        fitted.append(Contender(name, decided, group_figures(decided, seed)))
    return fitted
