"""CaCE (Goyal et al., 2019): what changing a concept in the input itself does to the answer."""

import numpy as np

from conceptserve_dataio import LabelledData
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats, Indices, InvalidInputError, quoted
from ._results import PairedEffect


def paired_sets(data: LabelledData, column_name: str, limit: int) -> list[Indices]:
    """The sets of rows that share a value in the column and hold a pair: about `limit` rows."""
    column = data._table.require(column_name, "--pairs names")
    codes = column.codes[data._rows]
    order = np.argsort(codes, kind="stable")
    sets = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    chosen, rows = [], 0
    for at in np.random.default_rng(0).permutation(len(sets)):
        members = sets[at][: max(limit, 2)]
        is_set = len(members) > 1 and column.values[codes[members[0]]]
        if is_set and rows < limit and len(_pairs(data.concepts[members], data.schema)):
            chosen.append(members)
            rows += len(members)
    if not chosen:
        raise InvalidInputError(
            f"No two rows of this split share a value in {quoted(column.name)} and differ in "
            "exactly one concept or exclusive group, so there is no pair for --pairs. Both rows "
            "of a pair need concept labels, and the same split.",
            reason="NO_PAIRS",
        )
    return chosen


def paired_effects(data: LabelledData, probs: Floats, sizes: list[int]) -> list[PairedEffect]:
    """Measures each concept that has pairs, strongest first. The rows come in sets of `sizes`."""
    schema, ends = data.schema, np.cumsum(sizes)[:-1]
    changes: dict[int, list[Floats]] = {}
    for concepts, answers in zip(np.split(data.concepts, ends), np.split(probs, ends), strict=True):
        having, lacking, columns = _pairs(concepts, schema).T
        for column in np.unique(columns).tolist():
            own = columns == column
            changes.setdefault(column, []).append(answers[having[own]] - answers[lacking[own]])

    found = []
    for column, by_set in changes.items():
        # A set's pairs share their rows, so each set counts once.
        means = np.array([each.mean(axis=0) for each in by_set], np.float64)
        errors = means.std(axis=0, ddof=1) / len(means) ** 0.5 if len(means) > 1 else None
        found.append(
            PairedEffect(
                concept=schema.concepts[column],
                pairs=sum(map(len, by_set)),
                size=float(np.mean([np.abs(each).sum(axis=1).mean() / 2 for each in by_set])),
                effects=dict(zip(schema.classes, means.mean(axis=0).tolist(), strict=True)),
                errors={}
                if errors is None
                else dict(zip(schema.classes, errors.tolist(), strict=True)),
            )
        )
    return sorted(found, key=lambda each: -each.size)


def _pairs(concepts: Floats, schema: Schema) -> Indices:
    """Returns [pairs, 3]: a row that has a concept, a row that lacks only that, and its column."""
    owners = np.array(
        [schema._exclusive_group_of.get(column, -1 - column) for column in range(concepts.shape[1])]
    )
    values, found = np.nan_to_num(concepts, nan=-1), []
    for row, own in enumerate(values):
        differs = values != own
        first = owners[differs.argmax(axis=1)]
        is_single = ~(differs & (owners != first[:, None])).any(axis=1)
        others, columns = np.nonzero(is_single[:, None] & (own == 1) & (values == 0))
        found.append(np.column_stack([np.full_like(others, row), others, columns]))
    return np.concatenate(found)
