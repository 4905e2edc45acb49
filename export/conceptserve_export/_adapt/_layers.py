"""The two layers that `adapt` adds. Each has a gate, which home inputs do not open."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch import Tensor, nn

from conceptserve_export._graphs import Colours
from conceptserve_runtime._common import Floats, Indices

# Each is a share of the mean variance, or of the mean squared length, of the features.
_SHRINKAGE, _RIDGE = 3.0, 0.1
# All of the training site's typical inputs together count as this many confirmed cases.
_HOME_WEIGHT = 12
_DRAWN_AROUND_EACH = 8
# In grey levels squared. It keeps grey pictures, whose channels are equal, from dividing by zero.
_COLOUR_NOISE = 4.0


@dataclass(frozen=True)
class Home:
    """What a bundle knows of its training data: typical features, with the model's labels."""

    typical: Floats  # [T, width]
    labels: Indices
    #: Turns white noise into noise with the covariance of the training features.
    colouring: Floats

    def drawn(self) -> Floats:
        """Makes up features of that site. They spread too far, which keeps a gate from them."""
        rows = self.typical.repeat(_DRAWN_AROUND_EACH, axis=0)
        noise = np.random.default_rng(0).standard_normal(rows.shape, np.float32)
        drawn: Floats = rows + 0.7 * noise @ self.colouring
        return drawn


class ColourMatch(nn.Module):
    """Gives pictures that look like the new site's the training pictures' mean and covariance."""

    def __init__(self, site: Colours, home: Colours) -> None:
        super().__init__()
        ours, theirs = (np.add(c.covariance, _COLOUR_NOISE * np.eye(3)) for c in (site, home))
        # Of the linear maps that do so, this moves the colours least (Monge-Kantorovich).
        root, inverse_root = _power(ours, 0.5), _power(ours, -0.5)
        matrix = inverse_root @ _power(root @ theirs @ root, 0.5) @ inverse_root
        self.change = _buffer(matrix - np.eye(3))
        self.offset = _buffer(home.mean - site.mean @ matrix)
        self.site_looks, self.home_looks = _buffer(site.looks), _buffer(home.looks)

    def forward(self, image: Tensor) -> tuple[Tensor]:
        """Turns uint8 pictures [N, H, W, 3] into the same."""
        pixels = image.flatten(1, 2).float()
        mean = pixels.mean(dim=1, keepdim=True)
        spread = (pixels - mean).square().mean(dim=1, keepdim=True).sqrt()
        look = torch.cat([mean, spread], dim=2)  # [N, 1, 6]
        to_site, to_home = (
            (look - looks).square().sum(dim=2).amin(dim=1).sqrt()
            for looks in (self.site_looks, self.home_looks)
        )
        gate = (to_home - to_site).sigmoid()[:, None, None]
        matched = pixels + gate * (pixels @ self.change + self.offset)
        return (matched.clamp(0, 255).round().to(torch.uint8).reshape(image.shape),)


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
        self.gate_weights, self.gate_bias = _gate(site, home.drawn())
        self.weights, self.bias = _classifier(home.typical, is_home, site, is_site, weight)

        # A class with few cases has moved about as far as the others have.
        moves = site - is_site @ at_home
        counted = is_site.any(axis=1)
        common = moves[counted].mean(axis=0) if counted.any() else 0 * at_home[0]
        own = is_site.T @ (moves - common) / (is_site.sum(axis=0)[:, None] + len(views))
        self.at_home, self.at_site = _buffer(at_home), _buffer(at_home + common + own)
        axes = np.linalg.svd(at_home - at_home.mean(axis=0), full_matrices=False)[2]
        self.class_axes = _buffer(axes[: max(len(classes) - 1, 1)])

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the moved features, and how surely each input is of the new site [N, 1]."""
        h = features[:, : self.width]
        gate = (h @ self.gate_weights + self.gate_bias).sigmoid()
        scores = (h.sign() * h.abs().sqrt()) @ self.weights + self.bias
        shares = (self.sharpness * scores).softmax(dim=1)
        own = h - shares @ self.at_site
        moved = shares @ self.at_home + own - own @ self.class_axes.T @ self.class_axes
        change = self.strength * gate * (moved - h)
        return features + nn.functional.pad(change, (0, features.shape[1] - self.width)), gate


def _gate(site: Floats, home: Floats) -> tuple[Tensor, Tensor]:
    centre, scale = home.mean(axis=0), np.sqrt(home.var(axis=0).mean()) + 1e-12
    rows, is_site = np.vstack([site, home]), np.arange(len(site) + len(home)) < len(site)
    model = LogisticRegression(C=0.1, class_weight="balanced", max_iter=500)
    weights = model.fit((rows - centre) / scale, is_site).coef_.T / scale
    return _buffer(weights), _buffer(model.intercept_ - centre @ weights)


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
    whiten = _power(covariance + floor * np.eye(len(covariance)), -0.5)

    rows = np.vstack([site, home + (site - is_site @ means).mean(axis=0)]) @ whiten
    weights = np.repeat([weight, _HOME_WEIGHT / len(home)], [len(site), len(home)])
    model = Ridge(_RIDGE * rows[: len(site)].var(axis=0).sum() + 1e-9)
    model.fit(rows, np.vstack([is_site, is_home]), weights)
    return _buffer(whiten @ np.atleast_2d(model.coef_).T), _buffer(model.intercept_)


def _means(rows: Floats, membership: Floats) -> Floats:
    means: Floats = membership.T @ rows / membership.sum(axis=0)[:, None]
    return means


def _power(symmetric: np.ndarray, exponent: float) -> np.ndarray:
    values, axes = np.linalg.eigh(symmetric)
    return np.asarray(axes * values**exponent @ axes.T)


def _buffer(values: object) -> Tensor:
    return nn.Buffer(torch.tensor(np.asarray(values), dtype=torch.float32))
