"""Completeness and ConceptSHAP (Yeh et al., NeurIPS 2020), and CaCE (Goyal et al., 2019)."""

import numpy as np

from conceptserve_evaluate._answers import Encoded, answerer
from conceptserve_evaluate._measures import corrected_labels, random_turns
from conceptserve_runtime._decision import Engine, Mode

_ORDERS = 8


def concept_shap(engine: Engine, data: Encoded) -> tuple[float, np.ndarray, np.ndarray]:
    """The completeness, each group's Shapley share of it [G], and that share's standard error.

    Completeness is what the true concepts gain over no evidence, over what the model gains.
    Each sample draws its own orders of the groups, so the shares add up to it exactly.
    """
    schema, nothing = engine.manifest, np.zeros_like(data.concepts)
    alone = answerer(engine, Mode.CORRECTIONS_ONLY)
    gains = np.zeros((len(data.labels), len(schema.groups)))
    for seed in range(_ORDERS):
        turns = random_turns(len(data.labels), len(schema.groups), seed)
        right = corrected_labels(alone, schema, data.encodings, data.concepts, turns) == data.labels
        gains += np.take_along_axis(np.diff(right.astype(float), axis=0).T, turns, axis=1) / _ORDERS

    model = answerer(engine, Mode.AS_TRAINED)(data.encodings, nothing, nothing)
    lead = np.mean(model.argmax(axis=1) == data.labels) - right[0].mean()
    shares = gains / lead if lead > 0 else np.full_like(gains, np.nan)
    return (
        float(shares.sum(axis=1).mean()),
        shares.mean(axis=0),
        shares.std(axis=0) / len(gains) ** 0.5,
    )


def causal_effects(engine: Engine, data: Encoded) -> tuple[np.ndarray, np.ndarray]:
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
