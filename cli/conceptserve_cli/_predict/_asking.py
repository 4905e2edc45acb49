"""The work behind `conceptserve predict`: asks a server or a bundle."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import typer

from conceptserve import Client, ConceptServeError
from conceptserve._transport import DEFAULT_ADDRESS
from conceptserve_cli._common import Case, read_cases
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._bundle import GROUP_SEPARATOR, read_manifest
from conceptserve_runtime._common import ConceptError
from ._output import Result

# Enough to keep a server's cores busy, and few enough to keep big images out of memory.
_IN_FLIGHT = 8


class _Server:
    def __init__(self, client: Client, model: str | None, options: Mapping[str, Any]) -> None:
        self._client = client
        self._model = model
        self._version = options.get("version")
        self.predict = partial(client.predict, model=model, **options)

    def names(self) -> tuple[Sequence[str], Sequence[str]]:
        info = self._client.get_model(self._model, version=self._version)
        return info.concepts, info.feature_names


class _Bundle:
    def __init__(self, folder: Path, options: Mapping[str, Any]) -> None:
        self.predict = partial(ConceptModel(folder, threads=1).predict, **options)
        self._manifest = read_manifest(folder)

    def names(self) -> tuple[Sequence[str], Sequence[str]]:
        return self._manifest.concepts, self._manifest.feature_names


Predictor = _Server | _Bundle


@contextmanager
def open_predictor(
    address: str | None,
    bundle: Path | None,
    model: str | None,
    options: Mapping[str, Any],
    credentials: Mapping[str, Any],
) -> Iterator[Predictor]:
    """The bundle if there is one, else the server. `options` are keywords of `predict`."""
    if bundle:
        yield _Bundle(bundle, options)
    else:
        with Client(address or DEFAULT_ADDRESS, **credentials) as client:
            yield _Server(client, model, options)


def predict_all(
    predictor: Predictor,
    files: Sequence[str],
    features: Sequence[str],
    corrections: Sequence[str],
    encoding: str | None,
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
        read_cases(files, columns, encoding)
        if files
        else [Case(features=_split_pairs(features, columns))]
    )

    def attempt(case: Case) -> tuple[Case, Result]:
        try:
            return case, case.error or predictor.predict(
                image=case.image, features=case.features, corrections=settled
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
