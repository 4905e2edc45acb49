"""The same requests in each server's own format, with the answers that they must get."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from benchmarks.serving.connections import Batches, Grpc, Http
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._decision._engine import Engine
from conceptserve_runtime._decision._state import pack_state
from conceptserve_server._grpc._advice import correction_messages

_OURS = "/conceptserve.v1.ConceptService/"
_KSERVE = "/inference.GRPCInferenceService/"


def corrections_of(number: int, concepts: int) -> dict[int, bool]:
    """Three concepts for each photograph. They differ, as a head gains from a batch that agrees."""
    columns = np.random.default_rng(number).choice(concepts, 3, replace=False).tolist()
    return dict(zip(columns, (True, False, True), strict=True))


@dataclass(frozen=True)
class Workload:
    connect: Callable[[int], Grpc | Batches | Http]
    requests: list[bytes]
    #: A reply's class and concept probabilities and, on a stream, the number of its request.
    read: Callable[[bytes], tuple[np.ndarray, int | None]]
    expected: np.ndarray

    def check(self, replies: list[tuple[int, bytes]]) -> None:
        for index, reply in set(replies):
            answer, own = self.read(reply)
            expected = self.expected[index if own is None else own]
            if len(answer) < len(expected) or not np.allclose(
                answer[: len(expected)], expected, rtol=2e-3, atol=1e-6
            ):
                raise ValueError(f"A wrong answer: {reply!r:.200}")


class Workloads:
    """`kind` is predict or intervene; for a peer, either may end in _batched."""

    def __init__(self, bundle: Path, files: list[bytes]) -> None:
        self._engine = engine = Engine(bundle, "cpu", 1)
        self._files = files
        self._encoded = [engine.encode([engine.prepare(file)])[0] for file in files]

    @cached_property
    def _given(self) -> list[dict[str, bool]]:
        """Made on demand, since they do not suit a model with exclusive groups."""
        names = self._engine.manifest.concepts
        return [
            {names[column]: value for column, value in corrections_of(number, len(names)).items()}
            for number in range(len(self._files))
        ]

    @cached_property
    def _rows(self) -> list[np.ndarray]:
        rows = []
        for review in map(self._engine.review, self._encoded, self._given):
            said = self._engine.batch([review])
            encodings = (said.encodings[name] for name in ("concept_probs", "context"))
            rows.append(np.hstack([said.mask, said.values, *encodings]))
        return rows

    def expected(self, kind: str, mode: str = "as-trained") -> np.ndarray:
        given = repeat({}) if "predict" in kind else self._given
        reviews = map(self._engine.review, self._encoded, given, repeat(mode))
        outcomes = self._engine.decide(list(reviews))
        return np.array([np.concatenate([o.class_probs, o.concept_probs]) for o in outcomes])

    def conceptserve(
        self,
        kind: str,
        mode: str = "as-trained",
        streamed: bool = False,
        states: list[bytes] | None = None,
    ) -> Workload:
        """As the Python client sends them, which knows the model's names from its first reply."""
        common = {
            "known_model_id": self._engine.manifest.model_id,
            "mode": f"MODE_{mode.upper().replace('-', '_')}",
        }
        if kind == "predict":
            requests = [pb.PredictRequest(image=file, **common) for file in self._files]
        else:
            states = states or list(map(pack_state, self._encoded))
            requests = [
                pb.InterveneRequest(state=state, corrections=correction_messages(given), **common)
                for state, given in zip(states, self._given, strict=True)
            ]
        if streamed:
            requests = [pb.ReviewRequest(id=str(n), **{kind: r}) for n, r in enumerate(requests)]

        def read(content: bytes) -> tuple[np.ndarray, int | None]:
            reply = (pb.ReviewResponse if streamed else pb.PredictResponse).FromString(content)
            packed = (getattr(reply, kind) if streamed else reply).prediction.packed
            return np.array([*packed.classes, *packed.concepts]), int(
                reply.id
            ) if streamed else None

        path = _OURS + ("Review" if streamed else kind.capitalize())
        bodies = [request.SerializeToString() for request in requests]
        connect = partial(Grpc, path=path, streamed=streamed)
        return Workload(connect, bodies, read, self.expected(kind, mode))

    def together(self, mode: str = "as-trained", states: list[bytes] | None = None) -> Workload:
        """Corrections on a stream as the Python clients send them: whatever is due is a batch."""

        def join(requests: list[bytes]) -> bytes:
            field = pb.ReviewRequestBatch.REQUESTS_FIELD_NUMBER
            batch = b"".join(length_delimited(field, request) for request in requests)
            return length_delimited(pb.ReviewRequest.BATCH_FIELD_NUMBER, batch)

        def split(content: bytes) -> list[bytes]:
            batch = pb.ReviewResponse.FromString(content).batch.responses
            return [reply.SerializeToString() for reply in batch] or [content]

        connect = partial(Batches, path=_OURS + "Review", streamed=True, join=join, split=split)
        return replace(self.conceptserve("intervene", mode, True, states), connect=connect)

    def empty(self, streamed: bool = False) -> Workload:
        """Carries a correction's bytes, and gets none back."""
        bodies = self._raw("intervene")
        nothing = np.zeros((len(bodies), 0))
        connect = partial(
            Grpc, path="/Empty/Stream" if streamed else "/Empty/Call", streamed=streamed
        )
        return Workload(connect, bodies, lambda reply: (nothing[0], None), nothing)

    def head_alone(self) -> Workload:
        """The empty call, but running the head on raw floats as the peers do."""
        return replace(self.mosec("intervene"), connect=partial(Grpc, path="/Empty/Head"))

    def triton(self, kind: str, streamed: bool = False) -> Workload:
        def read(reply: bytes) -> tuple[np.ndarray, int]:
            fields = _fields(_fields(reply).get(2, b"") if streamed else reply)
            return _floats(fields.get(6, b"")), int(fields.get(3, 0))

        path = _KSERVE + ("ModelStreamInfer" if streamed else "ModelInfer")
        bodies = [_triton_request(kind, n, [raw]) for n, raw in enumerate(self._raw(kind))]
        connect = partial(Grpc, path=path, streamed=streamed)
        return Workload(connect, bodies, read, self.expected(kind))

    def triton_stacked(self) -> Workload:
        """The caller stacks whatever corrections are due into one tensor."""

        width = len(self._engine.manifest.classes) + len(self._engine.manifest.concepts)

        def split(reply: bytes) -> list[bytes]:
            rows = _floats(_fields(reply)[6]).reshape(-1, width)
            return [row.tobytes() for row in rows]

        path, join = _KSERVE + "ModelInfer", partial(_triton_request, "intervene", 0)
        connect = partial(Batches, path=path, streamed=False, join=join, split=split)
        return replace(self.mosec("intervene"), connect=connect)

    def mosec(self, kind: str) -> Workload:
        connect = partial(Http, path=f"/{kind}")
        return Workload(connect, self._raw(kind), lambda r: (_floats(r), None), self.expected(kind))

    def mlserver(self, kind: str) -> Workload:
        def request(raw: bytes) -> bytes:
            tensor = _message({1: b"in", 2: b"BYTES", 3: varint(1), 5: _message({8: raw})})
            return _message({1: kind.encode(), 5: tensor})

        def read(reply: bytes) -> tuple[np.ndarray, None]:
            return _floats(_fields(_fields(_fields(reply)[5])[5])[8]), None

        connect = partial(Grpc, path=_KSERVE + "ModelInfer")
        return Workload(connect, list(map(request, self._raw(kind))), read, self.expected(kind))

    def _raw(self, kind: str) -> list[bytes]:
        return self._files if "predict" in kind else [row.tobytes() for row in self._rows]


def _triton_request(kind: str, number: int, rows: list[bytes]) -> bytes:
    datatype, item_size = (b"UINT8", 1) if "predict" in kind else (b"FP32", 4)
    shape = varint(len(rows)) + varint(len(rows[0]) // item_size)
    tensor = _message({1: b"in", 2: datatype, 3: shape})
    return _message({1: kind.encode(), 3: b"%d" % number, 5: tensor, 7: b"".join(rows)})


# KServe's messages, by field number: tritonclient's stubs need an older protobuf than ours.
def _message(fields: dict[int, bytes]) -> bytes:
    return b"".join(map(length_delimited, fields, fields.values()))


def _fields(message: bytes) -> dict[int, bytes]:
    return {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(message))}


def _floats(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.float32)


def length_delimited(field, content):
    """A protobuf field of bytes, numbered under 16. The peers' stubs are not installed here."""
    return bytes([field << 3 | 2]) + varint(len(content)) + content


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)
