"""The work behind `conceptserve predict`: asks a server or a bundle, and prints the answers."""

import json
import sys
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import typer

from conceptserve import Client, ConceptServeError, Prediction
from conceptserve._channel import DEFAULT_ADDRESS
from conceptserve_cli._cases import Case, read_cases
from conceptserve_runtime import Answer, ConceptError, ConceptModel
from conceptserve_runtime._bundle import read_manifest
from conceptserve_runtime._schema import GROUP_SEPARATOR

Failure = ConceptError | ConceptServeError
Result = Answer | Prediction | Failure

# Enough to keep a server's cores busy, and few enough to keep big images out of memory.
_IN_FLIGHT = 8
_CLASSES_SHOWN = 3


class _Server:
    def __init__(self, client: Client, model: str | None, frame: int | None) -> None:
        self._frame = frame
        self._client = client
        self._model = model

    def names(self) -> tuple[Sequence[str], Sequence[str]]:
        info = self._client.get_model(self._model)
        return info.concepts, info.feature_names

    def answer(self, case: Case, corrections: dict[str, str]) -> Prediction:
        first = self._client.predict(
            case.image, features=case.features, frame=self._frame, model=self._model
        )
        return self._client.intervene(first, corrections) if corrections else first


class _Bundle:
    def __init__(self, folder: Path, frame: int | None) -> None:
        self._frame = frame
        self._model = ConceptModel(folder, threads=1)
        self._manifest = read_manifest(folder)

    def names(self) -> tuple[Sequence[str], Sequence[str]]:
        return self._manifest.concepts, self._manifest.feature_names

    def answer(self, case: Case, corrections: dict[str, str]) -> Answer:
        first = self._model.predict(case.image, features=case.features, frame=self._frame)
        return self._model.intervene(first, corrections) if corrections else first


Predictor = _Server | _Bundle


@contextmanager
def open_predictor(
    address: str | None, bundle: Path | None, model: str | None, frame: int | None
) -> Iterator[Predictor]:
    """The bundle if there is one, else the server."""
    if bundle:
        yield _Bundle(bundle, frame)
    else:
        with Client(address or DEFAULT_ADDRESS) as client:
            yield _Server(client, model, frame)


def predict_all(
    predictor: Predictor, files: Sequence[str], features: Sequence[str], corrections: Sequence[str]
) -> Iterator[tuple[Case, Result]]:
    """Each input with its answer or its error, in the order given."""
    try:
        concepts, feature_names = predictor.names()
    except ConceptServeError as error:  # No server, or no such model: every file fails alike.
        yield from ((case, error) for case in [*map(Case, files)] or [Case()])
        return
    columns = _with_groups(feature_names)
    settled = _split_pairs(corrections, _with_groups(concepts))
    cases = (
        read_cases(files, columns) if files else [Case(features=_split_pairs(features, columns))]
    )

    def attempt(case: Case) -> tuple[Case, Result]:
        try:
            return case, case.error or predictor.answer(case, settled)
        except (ConceptError, ConceptServeError) as error:
            return case, error

    with ThreadPoolExecutor(_IN_FLIGHT) as pool:
        pending: deque[Future[tuple[Case, Result]]] = deque()
        for case in cases:
            pending.append(pool.submit(attempt, case))
            if len(pending) == _IN_FLIGHT:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def print_json(case: Case, result: Result) -> None:
    """One object on one line of stdout."""
    line: dict[str, object] = {"file": case.file}
    if case.row is not None:
        line["row"] = case.row
    if isinstance(result, Exception):
        code = result.code if isinstance(result, ConceptError) else result.code.name
        line["error"] = {"code": code, "reason": result.reason, "message": result.message}
    else:
        line.update(
            label=result.label, probabilities=result.probabilities, concepts=result.concepts
        )
    print(json.dumps(line), flush=True)


def print_text(case: Case, result: Result) -> None:
    """The likeliest classes and every concept on stdout, or the error on stderr."""
    if isinstance(result, Exception):
        print(f"Error: {case}: {result.message}", file=sys.stderr)
        return
    ranked = sorted(result.probabilities.items(), key=lambda entry: -entry[1])[:_CLASSES_SHOWN]
    best, *others = (f"{name} ({probability:.1%})" for name, probability in ranked)
    print(f"{case}: {best}, then {', '.join(others)}")
    for name, probability in result.concepts.items():
        print(f"  {probability:.2f}  {name}")


def _with_groups(names: Sequence[str]) -> set[str]:
    return {*names, *(name.partition(GROUP_SEPARATOR)[0] for name in names)}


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
