"""Answers in words: how many does the model miss, for whom, and when does it not know?"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from conceptserve_evaluate._measures import FEW_CASES, DecisionFigures, Evaluation
from conceptserve_runtime._decision import TASKS
from ._numbers import furthest_off, how_far_off
from ._words import Finding, Share, listed, percent, span

_RUNNERS_UP = 2
_COLUMNS_NAMED = 4
REASONS = {
    "uncertain": "it is not sure enough",
    "shifted": "the input is unlike its training data",
    "out_of_range": "a value is far outside the training range",
}
_NO_SUBGROUPS = Finding(
    "For whom?",
    "Not measured",
    "To see for whom, give --by a column of the table, such as age, sex or site.",
    [],
)


class _GroupMisses(NamedTuple):
    column: str
    value: str
    misses: Share
    is_small: bool

    @property
    def name(self) -> str:
        return f'{self.column} is "{self.value}"'

    def __str__(self) -> str:
        mark = ", a small group" if self.is_small else ""
        return f"{self.misses} ({percent(self.misses.rate)}{mark})"


def conclusion(result: Evaluation) -> list[Finding]:
    """Answers the three questions."""
    if not TASKS[result.task].is_discrete:
        for_whom = furthest_off(result) if result.subgroups else _NO_SUBGROUPS
        return [how_far_off(result), for_whom, _referrals(result)]
    watched = result.watched_classes
    return [_misses(result, watched), _for_whom(result, watched), _referrals(result)]


def miss_counts(decisions: Mapping[str, DecisionFigures], watched: Sequence[str]) -> Share:
    """How many samples of the watched classes got another decision."""
    figures = [decisions[name] for name in watched]
    return Share(sum(each.missed for each in figures), sum(each.samples for each in figures))


def cases_of(result: Evaluation, watched: Sequence[str]) -> str:
    """Names the samples of the watched classes, such as `"died" cases`."""
    if len(watched) == len(result.decisions):
        return "cases" if TASKS[result.task].is_exclusive else "findings"
    return listed([f'"{name}"' for name in watched], "or") + " cases"


def _misses(result: Evaluation, watched: Sequence[str]) -> Finding:
    question, cases = "How many does it miss?", cases_of(result, watched)
    misses = miss_counts(result.decisions, watched)
    if not misses.total:
        return Finding(question, "Unknown", f"This data has no {cases} to miss.", [])
    verb = "misses the true class of" if cases == "cases" else "misses"
    answer = f"It {verb} {misses} {cases} ({percent(misses.rate)})."
    details = [f"On similar data, expect {span(misses.interval)}."]
    details += filter(None, (_against_aim(result, name) for name in result.thresholds))
    if len(watched) == 1:
        figures = result.decisions[watched[0]]
        if (alarms := Share(figures.false_alarms, result.samples - figures.samples)).total:
            details.append(
                f'It wrongly says "{watched[0]}" for {alarms} other cases ({percent(alarms.rate)}).'
            )
    elif misses.part:
        by_class = {name: miss_counts(result.decisions, [name]) for name in watched}
        worst = max((n for n in watched if by_class[n].total), key=lambda n: by_class[n].rate)
        details.append(f'It misses "{worst}" most often: {by_class[worst]}.')
    if result.kappa is not None and misses.part:
        far = sum(
            n
            for at, row in enumerate(result.confusion)
            for to, n in enumerate(row)
            if abs(at - to) > 1
        )
        details.append(
            f"Its label is more than one grade off in {Share(far, result.samples)} cases."
        )
    if result.f1 is not None:
        alarms_count = sum(result.decisions[name].false_alarms for name in watched)
        details += [f"It names {alarms_count:,} findings that are not there."] * (len(watched) > 1)
    if result.decisions_corrected:
        corrected = miss_counts(result.decisions_corrected, watched)
        details.append(f"With every concept corrected, it misses {corrected.part:,}.")
    return Finding(question, f"{percent(misses.rate)} missed", answer, details)


def _against_aim(result: Evaluation, name: str) -> str | None:
    figures, aim = result.decisions[name], result.thresholds[name].get("sensitivity")
    if figures.sensitivity is None or aim is None:
        return None
    chance = figures.intervals["sensitivity"][1] >= aim
    outcome = _outcome(figures.sensitivity >= aim, chance)
    return f'It was set to find {100 * aim:g}% of "{name}", and {outcome}.'


def _outcome(is_met: bool, may_be_chance: bool) -> str:
    if is_met:
        return "does so here"
    return "falls short here, possibly by chance" if may_be_chance else "clearly FAILS to here"


def _for_whom(result: Evaluation, watched: Sequence[str]) -> Finding:
    question, overall = "For whom?", miss_counts(result.decisions, watched)
    if not overall.total:
        return Finding(question, "Unknown", "So it is unknown for whom it would miss them.", [])
    if not result.subgroups:
        return _NO_SUBGROUPS
    groups = [
        _GroupMisses(column, value, misses, group.small or misses.total < FEW_CASES)
        for column, by_value in result.subgroups.items()
        for value, group in by_value.items()
        if (misses := miss_counts(group.decisions, watched)).total
    ]
    columns = list(result.subgroups)
    if len(columns) > _COLUMNS_NAMED + 1:
        columns[_COLUMNS_NAMED:] = [f"{len(columns) - _COLUMNS_NAMED} more columns"]
    compared = f"Groups were compared by {listed(columns)}."
    # By the least that the rate can be, so that 1 of 1 does not outrank 26 of 30.
    worse = [each for each in groups if each.misses.rate > overall.rate]
    worse.sort(key=lambda each: -each.misses.interval[0])
    if not worse:
        answer = "No group has a higher share of misses than the rest."
        return Finding(question, "No group stands out", answer, [compared])
    worst, *others = worse[: 1 + _RUNNERS_UP]
    details = [f"Next: where {each.name}, {each}." for each in others]
    if small := sum(each.is_small for each in groups):
        details.append(f"Groups with too few cases to judge: {small} of {len(groups)}.")
    details.append(compared)
    if worst.misses.interval[0] > overall.rate:
        answer = (
            f"It misses most where {worst.name}: {worst}, against {percent(overall.rate)} overall."
        )
        return Finding(question, f"{worst.column}: {worst.value}", answer, details)
    answer = (
        f"No group is clearly worse. Where {worst.name}, it misses {worst}, which may be chance."
    )
    return Finding(question, "Not certain", answer, details)


def _referrals(result: Evaluation) -> Finding:
    referred = Share(round(result.referred * result.samples), result.samples)
    answer = f"It refers {referred} cases to a person ({percent(referred.rate)})"
    by_reason = sorted(result.refer_reasons.items(), key=lambda pair: -pair[1])
    counts = {REASONS[name]: round(share * result.samples) for name, share in by_reason if share}
    details = []
    if len(counts) > 1:
        answer += f", mostly because {next(iter(counts))}"
        details.append(f"Why: {'; '.join(f'{why} ({n:,})' for why, n in counts.items())}.")
    elif counts:
        answer += f", because {next(iter(counts))}"
    if (error := result.accepted_error) is not None:
        accepted = referred.total - referred.part
        wrong = Share(round(error * accepted), accepted)
        details.append(f"Where it decides alone, it is wrong in {wrong} ({percent(error)}).")
        if (limit := result.max_error) is not None:
            outcome = _outcome(error <= limit, wrong.interval[0] <= limit)
            details.append(f"It was set to keep that within {100 * limit:g}%, and {outcome}.")
    watched = result.watched_classes
    if missed := miss_counts(result.decisions, watched).part:
        unseen = sum(result.decisions[name].missed_not_referred for name in watched)
        details.append(f"Misses that it does not refer: {Share(unseen, missed)}.")
    if result.max_error is None and TASKS[result.task].is_discrete:
        details.append("No limit was set on its errors, so it never refers for being unsure.")
    return Finding(
        'When does it say "I don\'t know"?',
        f"{percent(referred.rate)} referred",
        answer + ".",
        details,
    )
