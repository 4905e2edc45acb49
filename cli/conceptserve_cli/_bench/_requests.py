"""Makes the requests of a load test once, so that sending them costs as little as it can."""

import io
import logging
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from conceptserve import Client, ConceptServeError, GraphInput, ModelInfo
from conceptserve._calls import Input, Options, add_corrections, mode_number, predict_request
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_cli._common import read_cases
from conceptserve_runtime._bundle import GROUP_SEPARATOR
from conceptserve_runtime._common import InvalidInputError, NotFoundError
from ._load import Requests, Target

_log = logging.getLogger(__name__)
_MOST_INPUTS = 64
_MADE_UP_NODES = 30
_MADE_UP_INPUTS = 8
_WORDS = "the patient was seen today and is well with no pain or fever but has a cough at night"
_MADE_UP_WORDS = 60

#: Its name for messages, and the keywords of `predict`.
_Input = tuple[str, dict[str, Any]]


def prepare_requests(
    target: Target,
    model: str | None,
    paths: Sequence[Path],
    mode: str | None,
    corrections: int,
    encoding: str | None = None,
) -> tuple[str, Requests]:
    """Returns the model's name and the requests. Each input is predicted once, for its state."""
    requests: Requests = {"Predict": [], "Intervene": []}
    number = mode_number(mode)
    with Client(target.address, timeout=max(30, target.timeout), **target.credentials) as client:
        info = client.get_model(model)
        inputs = _read(paths, info, encoding) if paths else _made_up(info)
        for seed, (name, given) in enumerate(islice(inputs, _MOST_INPUTS)):
            try:
                first = client.predict(**given, model=model, mode=mode)
            except ConceptServeError as error:
                if error.code.name != "INVALID_ARGUMENT":
                    raise
                _log.warning("Left out %s: %s", name, error.message)
                continue
            parts = Input(*(given.pop(each, None) for each in Input._fields))
            predict = predict_request(parts, model, cast(Options, given))
            intervene = pb.InterveneRequest(state=first.state)
            add_corrections(intervene, _corrections(info, corrections, random.Random(seed)))
            for rpc, request in (("Predict", predict), ("Intervene", intervene)):
                request.known_model_id, request.mode = info.model_id, number
                requests[rpc].append(request.SerializeToString())
    if not requests["Predict"]:
        raise InvalidInputError(f"There is no input that the model {info.name!r} takes.")
    return info.name, requests


def _read(paths: Sequence[Path], info: ModelInfo, encoding: str | None) -> Iterator[_Input]:
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise NotFoundError(f"There is no file or folder {path}.")
        files += sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path]
    random.Random(0).shuffle(files)  # The first of a sorted folder would all be of one kind.
    for case in read_cases(list(map(str, files)), info, encoding):
        if case.error:
            _log.warning("Left out %s: %s", case, case.error.message)
        else:
            yield str(case), case.given


def _made_up(info: ModelInfo) -> Iterator[_Input]:
    _log.info("The inputs are made up. Give your own files: decoding is part of the cost.")
    draws = random.Random(0)
    for _ in range(_MADE_UP_INPUTS):
        given: dict[str, Any] = {}
        if info.image_size:
            blotches = Image.frombytes("RGB", (16, 16), draws.randbytes(16 * 16 * 3))
            blotches.resize(info.image_size[::-1]).save(file := io.BytesIO(), "JPEG", quality=90)
            given["image"] = file.getvalue()
        elif info.text:
            given["text"] = " ".join(draws.choices(_WORDS.split(), k=_MADE_UP_WORDS))
        elif signal := info.signal:
            if not signal.rate:
                raise InvalidInputError(
                    f"The model {info.name!r} does not say how long a signal is. Give a file."
                )
            shape = round(signal.seconds * signal.rate), len(signal.channels)
            given["signal"] = np.random.default_rng(draws.getrandbits(32)).random(shape, np.float32)
        elif graph := info.graph:
            given["graph"] = _made_up_tree(graph, draws)
        if info.feature_names:
            columns = (name.partition(GROUP_SEPARATOR) for name in info.feature_names)
            given["features"] = {name: category or draws.random() for name, _, category in columns}
        yield f"a made-up {next(iter(given)).replace('features', 'row')}", given


def _made_up_tree(taken: GraphInput, draws: random.Random) -> dict[str, Any]:
    def flags(count: int) -> dict[str, list[int]]:
        return {"features": draws.choices((0, 1), k=count)}

    nodes = [flags(taken.node_features) for _ in range(_MADE_UP_NODES)]
    ends = ({"source": draws.randrange(at), "target": at} for at in range(1, _MADE_UP_NODES))
    return {"nodes": nodes, "edges": [each | flags(taken.edge_features) for each in ends]}


def _corrections(info: ModelInfo, count: int, draws: random.Random) -> dict[str, bool | float]:
    """Draws one concept from each of several groups, so that they can never conflict."""
    groups = draws.sample(info.groups, min(count, len(info.groups)))
    drawn: dict[str, bool | float]
    drawn = {draws.choice(g.concepts): g.exclusive or draws.random() < 0.5 for g in groups}
    for name in filter(info.measured.__contains__, drawn):
        drawn[name] = draws.uniform(info.measured[name].lowest, info.measured[name].highest)
    return drawn
