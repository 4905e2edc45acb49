"""Gets the answers of `conceptserve predict` from a server or a bundle."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import typer

from conceptserve import Client, ConceptServeError, ModelInfo, Prediction
from conceptserve._transport import DEFAULT_ADDRESS
from conceptserve_cli._common import Case, input_of, read_cases, with_groups
from conceptserve_runtime import Answer, ConceptModel
from conceptserve_runtime._bundle import Manifest, read_manifest
from conceptserve_runtime._common import ConceptError

# Enough to keep a server's cores busy, and few enough to keep big images out of memory.
_IN_FLIGHT = 8
Result = Answer | Prediction | ConceptError | ConceptServeError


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
    model: Manifest | ModelInfo,
    files: Sequence[str],
    texts: Sequence[str],
    features: Sequence[str],
    encoding: str | None,
) -> list[Case]:
    """Reads the inputs. The row of `features` stands alone, or goes with each file or text."""
    if files and features and not (input_of(model) and model.feature_names):
        raise typer.BadParameter("Give one or more FILEs, or one row as --feature NAME=VALUE.")
    cases = [*read_cases(files, model, encoding), *(Case(given={"text": each}) for each in texts)]
    if not features:
        return cases
    if table := next((case.file for case in cases if case.row), None):
        raise typer.BadParameter(f"{table} has its own rows, so leave out --feature.")
    row = {"features": _split_pairs(features, with_groups(model.feature_names))}
    return [replace(case, given=case.given | row) for case in cases or [Case()]]


def predict_all(
    predictor: Predictor,
    model: Manifest | ModelInfo,
    cases: Sequence[Case],
    corrections: Sequence[str],
) -> Iterator[tuple[Case, Result]]:
    """Yields each input with its answer or its error, in the order given."""
    settled = _split_pairs(corrections, with_groups(model.concepts))

    def attempt(case: Case) -> tuple[Case, Result]:
        try:
            return case, case.error or predictor.predict(**case.given, corrections=settled)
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
