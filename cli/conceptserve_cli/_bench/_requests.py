"""Makes the requests of a load test once, so that sending them costs as little as it can."""

import io
import logging
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from PIL import Image

from conceptserve import Client, ConceptServeError, ModelInfo
from conceptserve._calls import Values, add_corrections, mode_number, predict_request
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_cli._common import read_cases, with_groups
from conceptserve_runtime._bundle import GROUP_SEPARATOR
from conceptserve_runtime._common import InvalidInputError, NotFoundError
from ._load import Requests, Target

_log = logging.getLogger(__name__)
_MOST_INPUTS = 64
_MADE_UP_INPUTS = 8

#: Its name for messages, and an image or a row.
_Input = tuple[str, bytes | Path | None, Values | None]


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
        for seed, (name, image, row) in enumerate(islice(inputs, _MOST_INPUTS)):
            try:
                first = client.predict(image, features=row, model=model, mode=mode)
            except ConceptServeError as error:
                if error.code.name != "INVALID_ARGUMENT":
                    raise
                _log.warning("Left out %s: %s", name, error.message)
                continue
            predict = predict_request(image, row, model, None)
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
    for case in read_cases(list(map(str, files)), with_groups(info.feature_names), encoding):
        if case.error:
            _log.warning("Left out %s: %s", case, case.error.message)
        else:
            yield str(case), Path(case.image) if case.image else None, case.features


def _made_up(info: ModelInfo) -> Iterator[_Input]:
    _log.info("The inputs are made up. Give your own files: decoding is part of the cost.")
    draws = random.Random(0)
    for _ in range(_MADE_UP_INPUTS):
        if info.image_size:
            blotches = Image.frombytes("RGB", (16, 16), draws.randbytes(16 * 16 * 3))
            blotches.resize(info.image_size[::-1]).save(file := io.BytesIO(), "JPEG", quality=90)
            yield "a made-up image", file.getvalue(), None
        else:
            columns = (name.partition(GROUP_SEPARATOR) for name in info.feature_names)
            row = {name: category or draws.random() for name, _, category in columns}
            yield "a made-up row", None, row


def _corrections(info: ModelInfo, count: int, draws: random.Random) -> dict[str, bool]:
    """Draws one concept from each of several groups, so that they can never conflict."""
    groups = draws.sample(info.groups, min(count, len(info.groups)))
    return {draws.choice(g.concepts): g.exclusive or draws.random() < 0.5 for g in groups}
