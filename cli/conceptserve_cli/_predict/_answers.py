"""Gets the answers of `conceptserve predict` from a server or a bundle, and prints them."""

import json
import math
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import typer

from conceptserve import Client, ConceptServeError, ModelInfo, Prediction
from conceptserve._transport import DEFAULT_ADDRESS
from conceptserve_cli._common import Case, read_cases, with_groups
from conceptserve_runtime import Answer, ConceptModel
from conceptserve_runtime._bundle import Manifest, read_manifest
from conceptserve_runtime._common import ConceptError
from conceptserve_runtime._decision import rule_text

# Enough to keep a server's cores busy, and few enough to keep big images out of memory.
_IN_FLIGHT = 8
Result = Answer | Prediction | ConceptError | ConceptServeError

_ALWAYS = ("label", "probabilities", "concepts", "mode", "trust", "shift_score", "missing")
_DECISION = ("decision", "refer", "refer_reasons", "out_of_range")
_FLAGS = {
    "shifted": "The input is unlike the training data, so the model may be confidently wrong.",
    "low_confidence": "The confidence is low.",
    "overruled": "The model alone would give another label.",
}
_CLASSES_SHOWN = 3
_QUESTIONS_SHOWN = 5


class Predictor(NamedTuple):
    """A model, on a server or in a bundle."""

    predict: Callable[..., Answer | Prediction]
    describe: Callable[[], Manifest | ModelInfo]


@contextmanager
def open_predictor(
    address: str | None,
    bundle: Path | None,
    model: str | None,
    options: Mapping[str, Any],
    credentials: Mapping[str, Any],
) -> Iterator[Predictor]:
    """Opens the bundle if there is one, else the server. `options` are keywords of `predict`."""
    if bundle:
        predict = partial(ConceptModel(bundle, threads=1).predict, **options)
        yield Predictor(predict, partial(read_manifest, bundle))
    else:
        with Client(address or DEFAULT_ADDRESS, **credentials) as client:
            describe = partial(client.get_model, model, version=options.get("version"))
            yield Predictor(partial(client.predict, model=model, **options), describe)


def gather_cases(
    model: Manifest | ModelInfo, files: Sequence[str], features: Sequence[str], encoding: str | None
) -> list[Case]:
    """Reads the inputs from the files, or else the one row of `features`."""
    columns = with_groups(model.feature_names)
    if files:
        return list(read_cases(files, columns, encoding))
    return [Case(features=_split_pairs(features, columns))]


def predict_all(
    predictor: Predictor,
    model: Manifest | ModelInfo,
    cases: Sequence[Case],
    corrections: Sequence[str],
) -> Iterator[tuple[Case, Result]]:
    """Yields each input with its answer or its error, in the order given."""
    settled = _split_pairs(corrections, with_groups(model.concepts))

    def attempt(case: Case) -> tuple[Case, Result]:
        frame = {} if case.frame is None else {"frame": case.frame}
        try:
            return case, case.error or predictor.predict(
                image=case.image, features=case.features, corrections=settled, **frame
            )
        except (ConceptError, ConceptServeError) as error:
            return case, error

    with ThreadPoolExecutor(_IN_FLIGHT) as pool:
        pending: deque[Future[tuple[Case, Result]]] = deque()
        for case in cases:
            pending.append(pool.submit(attempt, case))
            if len(pending) == _IN_FLIGHT:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _split_pairs(pairs: Sequence[str], known: Collection[str]) -> dict[str, str]:
    """Splits each NAME=VALUE where the name is a known one: `age>=50=yes` has two signs."""
    values: dict[str, str] = {}
    for pair in pairs:
        signs = [at for at, character in enumerate(pair) if character == "="]
        at = next((at for at in reversed(signs) if pair[:at].strip() in known), signs[0])
        if (name := pair[:at].strip()) in values:
            raise typer.BadParameter(f"{name!r} is given twice.")
        values[name] = pair[at + 1 :]
    return values


def print_json(case: Case, result: Result) -> None:
    """Prints one object on one line of stdout."""
    line: dict[str, object] = {"file": case.file}
    if case.row is not None:
        line["row"] = case.row
    if case.kept:
        line["columns"] = {name: _plain(value) for name, value in case.kept.items()}
    if isinstance(result, Exception):
        code = result.code if isinstance(result, ConceptError) else result.code.name
        line["error"] = {"code": code, "reason": result.reason, "message": result.message}
    else:
        line.update({name: getattr(result, name) for name in (*_ALWAYS, *_DECISION, *_FLAGS)})
        if version := getattr(result, "version", ""):
            line["version"] = version
        if result.rule:
            line["rule"] = result.rule
        if result.policy:
            line["policy"] = result.policy
            line["suggestions"] = [each._asdict() for each in result.suggestions]
        if result.explanation:
            line["explanation"] = asdict(result.explanation)
    print(json.dumps(line), flush=True)


def _plain(value: object) -> object:
    """A cell as JSON can hold it: Parquet also has dates, bytes and NaN."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def print_text(case: Case, result: Result) -> None:
    """Prints the likeliest classes, the decision and the concepts; or the error, on stderr."""
    if isinstance(result, Exception):
        print(f"Error: {case}: {result.message}", file=sys.stderr)
        return
    ranked = sorted(result.probabilities.items(), key=lambda entry: -entry[1])[:_CLASSES_SHOWN]
    best, *others = (f"{name} ({probability:.1%})" for name, probability in ranked)
    print(f"{case}: {best}, then {', '.join(others)}")
    print(f"  Decision: {result.decision}")
    if result.refer:
        print(f"  Refer to a person: {', '.join(result.refer_reasons)}")
    if result.out_of_range:
        print(f"  Far outside the training range: {', '.join(result.out_of_range)}")
    for flag, warning in _FLAGS.items():
        if getattr(result, flag):
            print(f"  Warning: {warning}")
    if result.missing:
        print(f"  Missing, and imputed by the model: {', '.join(result.missing)}")
    if result.rule:
        print(f"  Rule: {rule_text(result.rule)}")

    why = result.explanation.classes[result.label] if result.explanation else None
    for name, probability in result.concepts.items():
        contribution = f"{why.contributions[name]:+6.2f}  " if why else ""
        print(f"  {probability:.2f}  {contribution}{name}")
    if why and result.explanation:
        print(
            f"  The second column is what each adds to the model's score for {result.label}; "
            f"{why.bypass_share:.0%} bypassed the concepts."
        )
        if (first := result.explanation.uncorrected_label) != result.label:
            print(f"  Before the corrections: {first}.")
    if result.policy:
        groups = [each.group for each in result.suggestions[:_QUESTIONS_SHOWN]]
        print(f"  Check next ({result.policy}): {', '.join(groups) or 'nothing is left'}")
