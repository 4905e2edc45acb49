"""The same requests in each server's own format, with the answers that they must get."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from benchmarks.serving.connections import Grpc, Http
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._engine import Engine
from conceptserve_runtime._state import pack_state

_OURS = "/conceptserve.v1.ConceptService/"
_KSERVE = "/inference.GRPCInferenceService/"
CORRECTIONS = {"c0": True, "c1": False, "c2": True}


@dataclass(frozen=True)
class Workload:
    connect: Callable[[int], Grpc | Http]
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
        corrected = engine.review(self._encoded[0], CORRECTIONS).corrections
        self._rows = [
            np.concatenate([corrected.mask, corrected.values, o["concept_probs"], o["context"]])
            for o in (each.outputs for each in self._encoded)
        ]

    def expected(self, kind: str, mode: str = "as-trained") -> np.ndarray:
        given = {} if "predict" in kind else CORRECTIONS
        outcomes = self._engine.decide([self._engine.review(e, given, mode) for e in self._encoded])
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
            common["corrections"] = [{"name": n, "present": p} for n, p in CORRECTIONS.items()]
            states = states or list(map(pack_state, self._encoded))
            requests = [pb.InterveneRequest(state=state, **common) for state in states]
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

    def empty(self, streamed: bool = False) -> Workload:
        """Carries a correction's bytes, and gets none back."""
        bodies = self._raw("intervene")
        nothing = np.zeros((len(bodies), 0))
        connect = partial(
            Grpc, path="/Empty/Stream" if streamed else "/Empty/Call", streamed=streamed
        )
        return Workload(connect, bodies, lambda reply: (nothing[0], None), nothing)

    def triton(self, kind: str, streamed: bool = False) -> Workload:
        def request(number: int, raw: bytes) -> bytes:
            datatype, size = (b"UINT8", len(raw)) if "predict" in kind else (b"FP32", len(raw) // 4)
            tensor = _message({1: b"in", 2: datatype, 3: _varint(1) + _varint(size)})
            return _message({1: kind.encode(), 3: b"%d" % number, 5: tensor, 7: raw})

        def read(reply: bytes) -> tuple[np.ndarray, int]:
            fields = _fields(_fields(reply).get(2, b"") if streamed else reply)
            return _floats(fields.get(6, b"")), int(fields.get(3, 0))

        path = _KSERVE + ("ModelStreamInfer" if streamed else "ModelInfer")
        bodies = [request(*pair) for pair in enumerate(self._raw(kind))]
        connect = partial(Grpc, path=path, streamed=streamed)
        return Workload(connect, bodies, read, self.expected(kind))

    def mosec(self, kind: str) -> Workload:
        connect = partial(Http, path=f"/{kind}")
        return Workload(connect, self._raw(kind), lambda r: (_floats(r), None), self.expected(kind))

    def mlserver(self, kind: str) -> Workload:
        def request(raw: bytes) -> bytes:
            tensor = _message({1: b"in", 2: b"BYTES", 3: _varint(1), 5: _message({8: raw})})
            return _message({1: kind.encode(), 5: tensor})

        def read(reply: bytes) -> tuple[np.ndarray, None]:
            return _floats(_fields(_fields(_fields(reply)[5])[5])[8]), None

        connect = partial(Grpc, path=_KSERVE + "ModelInfer")
        return Workload(connect, list(map(request, self._raw(kind))), read, self.expected(kind))

    def _raw(self, kind: str) -> list[bytes]:
        return self._files if "predict" in kind else [row.tobytes() for row in self._rows]


# KServe's messages, by field number: tritonclient's stubs need an older protobuf than ours.
def _message(fields: dict[int, bytes]) -> bytes:
    return b"".join(bytes([n << 3 | 2]) + _varint(len(v)) + v for n, v in fields.items())


def _fields(message: bytes) -> dict[int, bytes]:
    return {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(message))}


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _floats(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.float32)
