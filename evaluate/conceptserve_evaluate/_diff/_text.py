"""Formats the differences between two bundles for a terminal."""

import textwrap
from collections.abc import Sequence

from conceptserve_evaluate._measures import FEW_CASES, SMALL
from conceptserve_evaluate._reports import aligned, percent
from conceptserve_runtime._decision import TASKS
from ._differences import Change, Differences
from ._drops import Rate, rates_by_kind

_SHOWN = 10
_WIDTH = 100


def as_text(found: Differences) -> str:
    """Formats the conclusion, and then the changes behind it."""
    rates = rates_by_kind(found)
    metric = TASKS[found.task].metric
    summary = [f"{metric.capitalize()}: {found.old_accuracy:.1%} -> {found.new_accuracy:.1%}"]
    for title, pair in [
        (f"Corrected {metric}", found.corrected_accuracy),
        ("Referred", found.referred),
    ]:
        if pair:
            summary.append(f"{title}: {pair.old:.1%} -> {pair.new:.1%}")
    summary += _changes("Labels", found.changed, found)
    if found.decisions_changed != found.changed:
        summary += _changes("Decisions", found.decisions_changed, found)
    parts = [
        textwrap.wrap(
            _conclusion(found, [rate for kind in rates.values() for rate in kind]), _WIDTH
        ),
        summary + _concepts(found),
        _table("Decisions", rates["decision"]),
        _table("Subgroups", rates["subgroup"]) + _left_out(found),
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _conclusion(found: Differences, rates: Sequence[Rate]) -> str:
    changed = found.decisions_changed
    opening = f"The new bundle decides all {found.samples:,} samples as the old one does."
    if changed:
        opening = (
            f"The new bundle decides {len(changed):,} of {found.samples:,} samples differently: "
            f"{_outcomes(changed, found)}."
        )
    worst, best = (pick(rates, key=lambda rate: rate.drop) for pick in (max, min))
    loss = f"Its largest loss is in {worst}." if worst.drop > 0 else "None of its rates is worse."
    gain = f" Its largest gain is in {best}." if best.drop < 0 else ""
    old, new = (percent(share) for share in (found.referred.old, found.referred.new))
    referrals = f" It refers {new} of the samples, against {old}." if old != new else ""
    return f"{opening} {loss}{gain}{referrals}"


def _outcomes(changed: Sequence[Change], found: Differences) -> str:
    fixed, broken = (sum(each.gain == gain for each in changed) for gain in (1, -1))
    better, worse = ("right", "wrong") if TASKS[found.task].is_discrete else ("nearer", "further")
    return f"{fixed} now {better}, {broken} now {worse}"


def _changes(what: str, changed: Sequence[Change], found: Differences) -> list[str]:
    share, outcomes = len(changed) / found.samples, _outcomes(changed, found)
    lines = [f"{what} changed: {len(changed)} of {found.samples} ({share:.1%}); {outcomes}"]
    for each in sorted(changed, key=lambda change: change.gain >= 0)[:_SHOWN]:
        lines.append(f"  {each.sample}: {each.old} -> {each.new} (truth: {each.truth})")
    return lines + _more(changed)


def _concepts(found: Differences) -> list[str]:
    flips = sorted(found.concept_flips.items(), key=lambda pair: -pair[1])
    lines = [f"Concepts that cross 0.5 on some sample: {len(flips)}"]
    lines += (f"  {name}: {count} ({count / found.samples:.1%})" for name, count in flips[:_SHOWN])
    lines += (f"{name} moves by {by:.3g} on average" for name, by in found.measured_moves.items())
    for title, names in [("Added", found.added), ("Removed", found.removed)]:
        if names:
            lines.append(f"{title} classes and concepts: {', '.join(names)}")
    return lines


def _table(title: str, rates: Sequence[Rate]) -> list[str]:
    worst = sorted(rates, key=lambda rate: -rate.drop)[:_SHOWN]
    rows = [[rate.name, percent(rate.old), percent(rate.new)] for rate in worst]
    header = [f"{title}, the largest loss first", "Old", "New"]
    return aligned([header, *rows]) + _more(rates) if rates else []


def _left_out(found: Differences) -> list[str]:
    if not found.subgroups.new:
        return []
    small = sum(group.small for groups in found.subgroups.new.values() for group in groups.values())
    return [
        f"Not compared: {small} group(s) of fewer than {SMALL} samples, and any rate of fewer than "
        f"{FEW_CASES}."
    ]


def _more(items: Sequence[object]) -> list[str]:
    return [f"  and {len(items) - _SHOWN} more, which --json lists"] if items[_SHOWN:] else []
