"""Collects and simplifies the rules that a rule-based model uses on its training data."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from conceptserve_runtime._bundle import Rule, Schema
from conceptserve_train._data import Samples
from conceptserve_train._families import Batch
from conceptserve_train._runs import Network

# A conjunction: (concept column, whether it must be present).
Term = frozenset[tuple[int, bool]]

_BATCH = 128
_MOST_RULES_A_CLASS = 100


@torch.no_grad()
def collect_rules(network: Network, schema: Schema, h: Tensor, train: Samples) -> tuple[Rule, ...]:
    """Lists each class's rules. The true concepts are given, so the encoder plays no part."""
    family, used, truths = network.family, [], []
    for parts in zip(*(x.split(_BATCH) for x in (h, train.concepts, train.labels)), strict=True):
        batch = Batch.of(*parts)
        outputs = family.head(*family.encode(network.neck(batch.h)), batch.known, batch.concepts)
        answers = outputs["logits"].argmax(dim=1)
        literals = outputs["rule_literals"][torch.arange(len(answers)), answers]
        truths.append(truth := outputs["concepts"] > 0.5)
        holds = ((literals == 0) | ((literals > 0) == truth)).all(dim=1) & literals.any(dim=1)
        used.append(torch.cat([answers[:, None], literals.long()], dim=1)[holds])

    distinct, counts = np.unique(torch.cat(used).numpy(), axis=0, return_counts=True)
    by_use, concepts, rules = distinct[np.argsort(-counts, kind="stable")], torch.cat(truths), []
    for label in range(len(schema.classes)):
        rows = by_use[by_use[:, 0] == label, 1:][:_MOST_RULES_A_CLASS].tolist()
        terms = (frozenset((c, sign > 0) for c, sign in enumerate(row) if sign) for row in rows)
        records = [_record(t, label, schema, concepts, train.labels) for t in simplify(terms)]
        rules += sorted(records, key=lambda rule: (-rule.support, list(rule.literals.items())))
    return tuple(rules)


def simplify(terms: Iterable[Term]) -> set[Term]:
    """Shortens a disjunction without changing it: `a OR (NOT a AND b)` is `a OR b`."""
    current = set(terms)
    while True:
        current = {term for term in current if not any(other < term for other in current)}
        shorter = {
            term - {(column, present)}
            for term in current
            for column, present in term
            if len(term) > 1
            and any(other <= term ^ {(column, present), (column, not present)} for other in current)
        }
        if not shorter:
            return current
        current |= shorter


def _record(term: Term, label: int, schema: Schema, concepts: Tensor, labels: Tensor) -> Rule:
    columns, wanted = zip(*sorted(term), strict=True)
    holds = (concepts[:, list(columns)] == torch.tensor(wanted)).all(dim=1)
    return Rule(
        label=schema.classes[label],
        literals={schema.concepts[column]: present for column, present in sorted(term)},
        support=int(holds.sum()),
        precision=round(float((labels[holds] == label).double().mean()), 4),
    )
