"""The audit's four methods.

TCAV (Kim et al., ICML 2018), CAR (Crabbe and van der Schaar, NeurIPS 2022), completeness with
ConceptSHAP (Yeh et al., NeurIPS 2020), and the effect of a correction.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from conceptserve_evaluate._answers import Encoded, answerer
from conceptserve_evaluate._measures import corrected_labels, random_turns
from conceptserve_runtime._common import Floats, Indices
from conceptserve_runtime._decision import Engine, Mode

_RUNS = 20
_EXAMPLES = 100
_LEAST_EXAMPLES = 5
_KERNEL_SAMPLES = 1000
_ORDERS = 8


@dataclass(frozen=True)
class Scores:
    """A method's results, each [K, L], with NaN for a concept or a class with too few samples."""

    score: np.ndarray
    p_value: np.ndarray
    #: In logits for TCAV; for CAR, the score less that of the other classes.
    effect: np.ndarray


@dataclass(frozen=True)
class Completeness:
    """The completeness of all concepts and of none, and how the groups divide the difference."""

    of_all: float
    of_none: float
    #: [G], with their standard errors.
    shares: np.ndarray
    errors: np.ndarray


class TrueClassLogits:
    """Each sample's logit for its own class, less the mean logit, as its features `h` move."""

    def __init__(self, logits: Callable[[Floats], Floats], h: Floats, labels: Indices) -> None:
        self._logits, self._h, self.labels = logits, h, labels
        step = 0.02 * float(h.std(axis=0).mean()) or 1e-3
        nudges = np.vstack([np.zeros(h.shape[1]), step * np.eye(h.shape[1])])
        around = np.array(
            [self._at(row + nudges, label) for row, label in zip(h, labels, strict=True)]
        )
        #: [N, width], by differences.
        self.gradients = (around[:, 1:] - around[:, :1]) / step

    def rise_across(self, vector: Floats) -> Floats:
        """Returns each logit's rise [N] over a whole vector: where a model is sure, it is flat."""
        half = np.pad(vector, (0, self._h.shape[1] - len(vector))) / 2
        return self._at(self._h + half, self.labels) - self._at(self._h - half, self.labels)

    def _at(self, h: np.ndarray, labels: Indices) -> Floats:
        logits = self._logits(h.astype(np.float32))
        own: Floats = logits[np.arange(len(h)), labels] - logits.mean(axis=1)
        return own


def tcav(h: Floats, concepts: Floats, own: TrueClassLogits, classes: int) -> Scores:
    """The share of a class whose logit rises along a concept's vector, against random concepts.

    `h` and `concepts` are examples, which may lack the last feature. `own` is of other samples.
    """
    random, members = np.random.default_rng(0), np.eye(classes)[own.labels]
    members /= np.where(members.any(axis=0), members.sum(axis=0), np.nan)
    gradients = own.gradients[:, : h.shape[1]]

    def runs(positives: Indices, negatives: Indices) -> tuple[np.ndarray, np.ndarray]:
        vectors = np.array([_vector(h, positives, negatives, random) for _ in range(_RUNS)])
        rises = own.rise_across(vectors.mean(axis=0))
        return (vectors @ gradients.T > 0) @ members, rises @ members

    everything = np.arange(len(h))
    chance = np.concatenate([runs(everything, everything)[0] for _ in range(3)])
    found = np.full((3, concepts.shape[1], classes), np.nan)
    for column, truth in enumerate(concepts.T):
        positives, negatives = np.flatnonzero(truth > 0.5), np.flatnonzero(truth <= 0.5)
        if min(len(positives), len(negatives)) >= _LEAST_EXAMPLES:
            scores, effect = runs(positives, negatives)
            found[:, column] = scores.mean(axis=0), _welch(scores, chance), effect
    return Scores(*found)


def car(
    h: Floats, concepts: Floats, held_out: Floats, truth: Floats, labels: Indices, classes: int
) -> tuple[Scores, np.ndarray]:
    """The share of a class inside each concept's region, and the regions' balanced accuracy [K]."""
    h, concepts = h[:_KERNEL_SAMPLES], concepts[:_KERNEL_SAMPLES]
    gamma = 1 / (float(h.var(axis=0).sum()) or 1)
    among, towards = rbf_kernel(h, gamma=gamma), rbf_kernel(held_out, h, gamma=gamma)
    members = np.eye(classes)[labels]
    sizes = np.where(members.any(axis=0), members.sum(axis=0), np.nan)
    others = np.where(sizes < len(labels), len(labels) - sizes, np.nan)

    found, accuracy = np.full((3, truth.shape[1], classes), np.nan), np.full(truth.shape[1], np.nan)
    for column, values in enumerate(concepts.T):
        if min((values > 0.5).sum(), (values <= 0.5).sum()) < _LEAST_EXAMPLES:
            continue
        known = ~np.isnan(values)
        region = SVC(kernel="precomputed", class_weight="balanced")
        inside = region.fit(among[known][:, known], values[known] > 0.5).predict(towards[:, known])
        share, overall = inside @ members / sizes, inside.mean()
        gap = share - inside @ (1 - members) / others
        error = np.sqrt(max(overall * (1 - overall), 1e-9) * (1 / sizes + 1 / others))
        found[:, column] = share, 2 * stats.norm.sf(np.abs(gap) / error), gap
        checked = ~np.isnan(truth[:, column])
        if len(np.unique(present := truth[checked, column] > 0.5)) == 2:
            accuracy[column] = balanced_accuracy_score(present, inside[checked])
    return Scores(*found), accuracy


def _vector(
    h: Floats, positives: Indices, negatives: Indices, random: np.random.Generator
) -> Floats:
    """A linear classifier's normal, as long as the gap between the two sets along it."""
    sets = [h[random.choice(rows, _EXAMPLES)] for rows in (positives, negatives)]
    method = RidgeClassifier(alpha=float(h[:_EXAMPLES].var(axis=0).sum()) or 1)
    normal = method.fit(np.concatenate(sets), np.repeat([1, 0], _EXAMPLES)).coef_.ravel()
    normal /= np.linalg.norm(normal) or 1
    vector: Floats = normal * ((sets[0].mean(axis=0) - sets[1].mean(axis=0)) @ normal)
    return vector


def _welch(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    parts = [(x.mean(axis=0), x.std(axis=0, ddof=1) + 1e-6, len(x)) for x in (first, second)]
    return np.asarray(stats.ttest_ind_from_stats(*parts[0], *parts[1], equal_var=False).pvalue)


def concept_shap(engine: Engine, data: Encoded) -> Completeness | None:
    """The completeness and each group's Shapley share; None if the model is no better than chance.

    Completeness is what the true concepts gain over a random guess, over what the model gains.
    Each sample draws its own orders of the groups, so the shares add up exactly.
    """
    schema, nothing = engine.manifest, np.zeros_like(data.concepts)
    alone = answerer(engine, Mode.CORRECTIONS_ONLY)
    gains = np.zeros((len(data.labels), len(schema.groups)))
    for seed in range(_ORDERS):
        turns = random_turns(len(data.labels), len(schema.groups), seed)
        right = corrected_labels(alone, schema, data.encodings, data.concepts, turns) == data.labels
        gains += np.take_along_axis(np.diff(right.astype(float), axis=0).T, turns, axis=1) / _ORDERS

    model = answerer(engine, Mode.AS_TRAINED)(data.encodings, nothing, nothing)
    chance = 1 / len(schema.classes)
    if (lead := np.mean(model.argmax(axis=1) == data.labels) - chance) <= 0:
        return None
    of_none, of_all = (float((right[step].mean() - chance) / lead) for step in (0, -1))
    shares = gains / lead
    return Completeness(
        of_all, of_none, shares.mean(axis=0), shares.std(axis=0) / len(gains) ** 0.5
    )


def correction_effects(engine: Engine, data: Encoded) -> tuple[np.ndarray, np.ndarray]:
    """[K, L]: each class's mean probability with a concept set present, less with it set absent.

    Also [K]: the mean size of that change, which shows an effect whose sign varies, as in XOR.
    """
    schema, predicted = engine.manifest, data.encodings["concept_probs"]
    answer = answerer(engine, Mode.AS_TRAINED)
    effects, sizes = [], []
    for column in range(len(schema.concepts)):
        group = schema.group_of[column]
        members = schema.group_columns[group] if schema.groups[group].exclusive else (column,)
        mask, present = np.zeros((2, *predicted.shape), np.float32)
        mask[:, members], present[:, column] = 1, 1
        # Absent from an exclusive group, it leaves its probability to the other members.
        absent = (predicted + 1e-9) * (mask - present)
        absent /= np.maximum(absent.sum(axis=1, keepdims=True), 1e-30)
        change = answer(data.encodings, mask, present) - answer(data.encodings, mask, absent)
        effects.append(change.mean(axis=0))
        sizes.append(np.abs(change).sum(axis=1).mean() / 2)
    return np.array(effects), np.array(sizes)
