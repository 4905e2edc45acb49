"""The layer that `adapt` puts after the backbone. Its gate keeps it from home's inputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch import Tensor, nn

from conceptserve_runtime._common import Floats, Indices

# Each is a share of the mean variance, or of the mean squared length, of the features.
_SHRINKAGE, _RIDGE = 3.0, 0.1
# All of the training site's typical inputs together count as this many confirmed cases.
_HOME_WEIGHT = 12
_DRAWN_AROUND_EACH = 8


@dataclass(frozen=True)
class Home:
    """What a bundle knows of its training data: typical features, with the model's labels."""

    typical: Floats  # [T, width]
    labels: Indices
    #: Turns the training features' spread into white noise.
    whiten: Floats

    @cached_property
    def drawn(self) -> Floats:
        """Makes up features of that site. They spread too far, which keeps a gate from them."""
        rows = self.typical.repeat(_DRAWN_AROUND_EACH, axis=0)
        noise = np.random.default_rng(0).standard_normal(rows.shape, np.float32)
        drawn: Floats = rows + 0.7 * noise @ np.linalg.inv(self.whiten)
        return drawn


class FeatureMatch(nn.Module):
    """Moves the new site's features to where the training site has those of the same class.

    A ridge classifier says which class that is. What sets an input apart from its class is kept,
    so its concepts are still its own, and the head and its corrections work as before.

    Args:
        home: The training site.
        views: The features [V, N, width] of the confirmed cases, each seen in V ways.
        labels: Their classes [N].
    """

    def __init__(self, home: Home, views: Floats, labels: Indices) -> None:
        super().__init__()
        #: How far the features are moved, from 0 to 1; and what multiplies the classifier's scores.
        self.strength, self.sharpness = 1.0, 1.0
        # A table's features end in its most extreme value, which must stay as it is.
        self.width = home.typical.shape[1]
        site, weight = views[..., : self.width].reshape(-1, self.width), 1 / len(views)
        # A class that the model gives none of its typical inputs has no place to be moved to.
        classes, labels = np.unique(home.labels), np.tile(labels, len(views))
        is_home, is_site = (
            np.equal.outer(y, classes).astype(np.float32) for y in (home.labels, labels)
        )
        at_home = _means(home.typical, is_home)
        self.gate_weights, self.gate_bias = _gate(site, home)
        self.weights, self.bias = _classifier(home.typical, is_home, site, is_site, weight)

        # A class with few cases has moved about as far as the others have.
        moves = site - is_site @ at_home
        counted = is_site.any(axis=1)
        common = moves[counted].mean(axis=0) if counted.any() else 0 * at_home[0]
        own = is_site.T @ (moves - common) / (is_site.sum(axis=0)[:, None] + len(views))
        self.at_home, self.at_site = as_buffer(at_home), as_buffer(at_home + common + own)
        axes = np.linalg.svd(at_home - at_home.mean(axis=0), full_matrices=False)[2]
        self.class_axes = as_buffer(axes[: max(len(classes) - 1, 1)])

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the moved features, and [N, 1]: 1 for an input that is surely the site's."""
        h = features[:, : self.width]
        gate = (h @ self.gate_weights + self.gate_bias).sigmoid()
        scores = (h.sign() * h.abs().sqrt()) @ self.weights + self.bias
        shares = (self.sharpness * scores).softmax(dim=1)
        own = h - shares @ self.at_site
        moved = shares @ self.at_home + own - own @ self.class_axes.T @ self.class_axes
        # Closed for all that is likelier home's, or home's unknown inputs would go unflagged too.
        is_site = (4 * gate - 2).clamp(0, 1)
        change = self.strength * gate * (moved - h)
        return features + nn.functional.pad(change, (0, features.shape[1] - self.width)), is_site


def _gate(site: Floats, home: Home) -> tuple[Tensor, Tensor]:
    """Tells the sites apart on the shift score's scale, so it sees what that score objects to."""
    centre, rows = home.drawn.mean(axis=0), np.vstack([site, home.drawn])
    white, is_site = (rows - centre) @ home.whiten, np.arange(len(rows)) < len(site)
    scale = np.sqrt(white[~is_site].var(axis=0).mean())
    model = LogisticRegression(C=0.1, class_weight="balanced", max_iter=500)
    weights = home.whiten @ model.fit(white / scale, is_site).coef_.T / scale
    return as_buffer(weights), as_buffer(model.intercept_ - centre @ weights)


def _classifier(
    home: Floats, is_home: Floats, site: Floats, is_site: Floats, weight: float
) -> tuple[Tensor, Tensor]:
    """Fits on the cases, and on the typical inputs moved to them, which stand in for rare classes.

    It takes the features' square roots, and discounts what varies within a class at home.
    """
    home, site = (np.sign(rows) * np.sqrt(np.abs(rows)) for rows in (home, site))
    means = _means(home, is_home)
    within = home - is_home @ means
    covariance = (within.T @ within).astype(np.float64) / len(home)
    floor = _SHRINKAGE * covariance.diagonal().mean() + 1e-6 * site.var() + 1e-12
    whiten = matrix_power(covariance + floor * np.eye(len(covariance)), -0.5)

    rows = np.vstack([site, home + (site - is_site @ means).mean(axis=0)]) @ whiten
    weights = np.repeat([weight, _HOME_WEIGHT / len(home)], [len(site), len(home)])
    model = Ridge(_RIDGE * rows[: len(site)].var(axis=0).sum() + 1e-9)
    model.fit(rows, np.vstack([is_site, is_home]), weights)
    return as_buffer(whiten @ np.atleast_2d(model.coef_).T), as_buffer(model.intercept_)


def _means(rows: Floats, membership: Floats) -> Floats:
    means: Floats = membership.T @ rows / membership.sum(axis=0)[:, None]
    return means


def matrix_power(symmetric: np.ndarray, exponent: float) -> np.ndarray:
    """Raises a positive definite matrix to a power."""
    values, axes = np.linalg.eigh(symmetric)
    return np.asarray(axes * values**exponent @ axes.T)


def as_buffer(values: object) -> Tensor:
    """Makes a layer's float32 constant."""
    return nn.Buffer(torch.tensor(np.asarray(values), dtype=torch.float32))
