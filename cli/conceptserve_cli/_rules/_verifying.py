"""Proves that a class's rules hold only where a property does, or finds a case against it."""

from collections.abc import Iterator
from dataclasses import dataclass

from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import PreconditionError, quoted
from conceptserve_runtime._logic import (
    OTHERWISE,
    Expression,
    Names,
    Operation,
    cases,
    described,
    parse,
    split_rule,
)

_WHERE = "--verify"


@dataclass(frozen=True)
class Counterexample:
    """A `rule`, and `concepts` for which it holds and the property does not."""

    rule: str
    concepts: dict[str, bool]


@dataclass(frozen=True)
class Verdict:
    """Whether `expression` is true whenever one of the class's `rules` is."""

    label: str
    expression: str
    rules: int
    holds: bool
    counterexamples: list[Counterexample]

    def __str__(self) -> str:
        claim = f"{self.label}: {self.expression}"
        if self.holds:
            return f"`{claim}` holds for each of the class's {self.rules} rule(s)."
        lines = [f"`{claim}` fails for {len(self.counterexamples)} of {self.rules} rule(s):"]
        for each in self.counterexamples:
            lines += [f"  the rule   {each.rule}", f"  holds for  {described(each.concepts)}"]
        return "\n".join(lines)


def verify(manifest: Manifest, claim: str) -> Verdict:
    """Checks `CLASS: EXPRESSION` against every rule that the model has for the class."""
    if not manifest.rule_book and not manifest.logic:
        again = " Export its run again, to store the whole book." * (manifest.family == "cmr")
        raise PreconditionError(
            f"The model {quoted(manifest.name)} ({manifest.family}) has no fixed book of rules to "
            f"verify, as those of cmr and logic have.{again}",
            reason="RULES_UNAVAILABLE",
        )
    label, text = split_rule(claim, Names("class", manifest.classes), _WHERE)
    names = Names("concept", manifest.concepts)
    broken = Operation("not", (parse(text, names, _WHERE),))
    rules, found = list(_rules_of(manifest, label, names)), []
    for written, given, parts in rules:
        against = cases(Operation("and", (broken, *parts)), manifest, _WHERE, given)
        if (case := next(against, None)) is not None:
            found.append(Counterexample(written, case))
    return Verdict(label, text, len(rules), not found, found)


def _rules_of(
    manifest: Manifest, label: str, names: Names
) -> Iterator[tuple[str, dict[str, bool], list[Expression]]]:
    """Yields each rule's text, and the literals and expressions that it is the conjunction of."""
    for signs in manifest.rule_book.get(label, ()):
        roles = zip(manifest.concepts, signs, strict=True)
        literals = {name: sign == "1" for name, sign in roles if sign != "-"}
        yield described(literals) or "(no condition)", literals, []
    if manifest.rule_book:
        return
    if (text := manifest.logic[label]) != OTHERWISE:
        yield text, {}, [parse(text, names, _WHERE)]
    else:
        others = (parse(each, names, _WHERE) for each in manifest.logic.values() if each != text)
        yield text, {}, [Operation("not", (other,)) for other in others]
