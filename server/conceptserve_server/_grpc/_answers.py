"""The road of a unary RPC, and the messages of Predict, Intervene and Counterfactual.

A method reads its request into plain values, calls the service, and fills in its reply.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from time import perf_counter
from typing import Any, TypeVar, cast

import grpc
import numpy as np
from google.protobuf.message import DecodeError, Message
from google.protobuf.struct_pb2 import Struct, Value

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._advice import AdviceRequest
from conceptserve_runtime._common import ConceptError, InvalidInputError, quoted
from conceptserve_runtime._decision import CANNOT_JUDGE, CorrectionValue, Mode
from conceptserve_runtime._inputs import FeatureValue, RawPixels, Recording
from conceptserve_server._call import Call
from conceptserve_server._queues import UNREAD_BYTES, Arrival
from conceptserve_server._service import (
    MOST_SIGNAL_PARTS,
    Answer,
    PredictRequest,
    ReviewOptions,
    SentCorrections,
    Service,
    batch_predict,
    counterfactual,
    intervene,
    predict,
)
from ._advice import POLICY_NUMBERS, correction_messages, write_advice, write_heat_maps
from ._context import GrpcPeer, abort, error_message
from ._raw_views import RawProbabilities

Request = TypeVar("Request", bound=Message)
Item = TypeVar("Item")
#: (service, request, reply, call)
Method = Callable[[Service, Any, Any, Call], Awaitable[None]]

# Other calls get the event loop between this many replies of a batch.
_REPLIES_AT_ONCE = 8
_FEW_CORRECTIONS = 16
_WIRE_FLOAT = np.dtype("<f4")
_MODE_NUMBERS = {mode: getattr(pb, f"MODE_{mode.name}") for mode in Mode}
# A number that is in neither is passed on as text, for the runtime to refuse.
_MODES = {pb.MODE_UNSPECIFIED: None} | {number: mode for mode, number in _MODE_NUMBERS.items()}
_POLICIES = {pb.POLICY_UNSPECIFIED: None} | {n: policy for policy, n in POLICY_NUMBERS.items()}


def unary_handler(
    service: Service, rpc: str, types: tuple[Any, Any], method: Method
) -> "grpc.RpcMethodHandler[bytes, bytes]":
    """Wraps a method for gRPC. `types` are the classes of its request and its reply."""
    (request_type, reply_type), calls = types, service.calls
    queue, upload = calls.entrance(rpc)

    async def answer(call: Call) -> bytes:
        content = await upload(call, cast(GrpcPeer, call.peer).context.read)
        call.started = perf_counter()
        request, reply = parse(request_type, content), reply_type()
        queue.admit(call, 1, len(content))
        answering = method(service, request, reply, call)
        del content, request  # Each is a copy of the input, and only one is counted.
        await answering
        return cast(bytes, reply.SerializeToString())

    async def handle(_: object, context: Any) -> bytes:
        call = Call(rpc, GrpcPeer(context), context.peer())
        result = await calls.run(call, answer, queue, None)
        if isinstance(result, bytes):
            return result
        if not call.size:
            calls.uploads.settle(call, UNREAD_BYTES)
        return await abort(context, call, result)

    # Declared as a stream, a request can be refused before it is read. Callers cannot tell.
    return grpc.stream_unary_rpc_method_handler(handle)


def parse(request_type: type[Request], content: Any) -> Request:
    """Parses a request. `content` is gRPC's EOF if the caller sent none."""
    # gRPC would do this for us, but answers a malformed request with UNKNOWN and a traceback.
    try:
        return request_type.FromString(content)
    except (DecodeError, TypeError):
        raise InvalidInputError(
            f"The request is not a valid {request_type.__name__}.", reason="MALFORMED_REQUEST"
        ) from None


async def predict_rpc(
    service: Service, request: pb.PredictRequest, reply: pb.PredictResponse, call: Call
) -> None:
    """Answers a Predict."""
    asked, known_model_id = _read_predict(request), request.known_model_id
    del request
    answer = await predict(service, asked, call)
    _write_first_answer(service, reply, answer, known_model_id)


async def intervene_rpc(
    service: Service,
    request: pb.InterveneRequest,
    reply: pb.InterveneResponse,
    call: Call,
    arrival: Arrival = Arrival.ALONE,
) -> None:
    """Answers an Intervene."""
    options = _read_options(request)
    answer = await intervene(service, request.state, options, call, request.resent, arrival)
    write_prediction(service, reply.prediction, answer, request.known_model_id)


async def counterfactual_rpc(
    service: Service,
    request: pb.CounterfactualRequest,
    reply: pb.CounterfactualResponse,
    call: Call,
) -> None:
    """Answers a Counterfactual."""
    options = ReviewOptions(read_corrections(request.corrections), _read_mode(request.mode))
    max_size = request.max_size if request.HasField("max_size") else None
    found = await counterfactual(service, request.state, options, request.target, max_size, call)
    reply.found = found is not None
    if found:
        reply.proposed = bool(found[0].proposal)
        reply.proposal.extend(correction_messages(found[0].proposal))
        reply.corrections.extend(correction_messages(found[0].corrections))
        write_prediction(service, reply.prediction, found[1], request.known_model_id)


async def batch_predict_rpc(
    service: Service, request: pb.BatchPredictRequest, reply: pb.BatchPredictResponse, call: Call
) -> None:
    """Answers a BatchPredict."""
    requests = _Lazy(request.requests, lambda _, item: _read_predict(item))
    results = await batch_predict(service, requests, call)
    for count, (item, result) in enumerate(zip(request.requests, results, strict=True), start=1):
        if count % _REPLIES_AT_ONCE == 0:
            await asyncio.sleep(0)
        if isinstance(result, ConceptError):
            reply.results.add(error=error_message(result))
        else:
            _write_first_answer(service, reply.results.add().predict, result, item.known_model_id)


class _Lazy(Collection[Item]):
    """A repeated field that is read as it is used, so that a million entries are refused unread."""

    def __init__(self, field: Collection[Any], read: Callable[[int, Any], Item]) -> None:
        self._field, self._read = field, read

    def __len__(self) -> int:
        return len(self._field)

    def __iter__(self) -> Iterator[Item]:
        return map(self._read, itertools.count(), self._field)

    def __contains__(self, item: object) -> bool:
        return item in list(self)


def read_corrections(corrections: Collection[pb.Correction]) -> SentCorrections:
    """Reads each correction's name and value. The runtime says what they mean."""
    if len(corrections) <= _FEW_CORRECTIONS:
        with suppress(InvalidInputError):  # It is raised again once the call is its model's.
            return list(map(_read_correction, range(len(corrections)), corrections))
    return _Lazy(corrections, _read_correction)


def read_pixels_message(raw: pb.Pixels) -> RawPixels:
    """Reads a picture that the caller has decoded."""
    return RawPixels(raw.height, raw.width, raw.channels, raw.dtype, raw.data)


def read_signal_message(raw: pb.Signal) -> Recording:
    """Reads a recording. One file or channel too many is enough for the service to refuse it."""
    files = tuple((each.name, each.content) for each in raw.files[: MOST_SIGNAL_PARTS + 1])
    rate = raw.rate if raw.HasField("rate") else None
    return Recording(files, rate, tuple(raw.channels[: MOST_SIGNAL_PARTS + 1]), raw.unit)


def _read_predict(request: pb.PredictRequest) -> PredictRequest:
    read = PredictRequest(request.model, request.version, _read_options(request))
    read.frame = request.frame if request.HasField("frame") else None
    read.heat_maps = request.heat_maps
    match request.WhichOneof("input"):
        case "image":
            read.image = request.image
        case "pixels":
            read.image = read_pixels_message(request.pixels)
        case "features":
            read.features = _read_row(request.features)
        case "text":
            read.text = request.text
        case "signal":
            read.signal = read_signal_message(request.signal)
        case "graph":
            read.graph = request.graph
    if request.HasField("row"):
        read.features = _read_row(request.row) if read.features is None else _second_row()
    return read


def _read_row(row: Struct) -> Collection[tuple[str, FeatureValue]]:
    values = row.fields
    return _Lazy(values, lambda _, name: _read_feature(name, values[name]))


def _second_row() -> Iterator[tuple[str, FeatureValue]]:
    """Raises once it is read, so that an item of a batch fails alone."""
    yield from ()
    message = "`row` goes with another input, such as an image. With `features`, leave it out."
    raise InvalidInputError(message, reason="WRONG_INPUT_KIND", field="row")


def _read_options(request: pb.PredictRequest | pb.InterveneRequest) -> ReviewOptions:
    corrections = read_corrections(request.corrections)
    options = ReviewOptions(corrections, _read_mode(request.mode), request.case_id)
    if request.HasField("advice"):
        asked, suggest = request.advice, request.advice.suggest
        options.recall = asked.recall
        options.advice = AdviceRequest(
            asked.HasField("suggest"),
            _POLICIES.get(suggest.policy, str(suggest.policy)),
            suggest.costs,
            suggest.cost_weight if suggest.HasField("cost_weight") else None,
            asked.explain.classes if asked.HasField("explain") else None,
        )
    return options


def _read_mode(number: pb.Mode) -> str | None:
    return _MODES[number] if number in _MODES else str(number)


def _read_correction(position: int, correction: pb.Correction) -> tuple[str, CorrectionValue]:
    kind = correction.WhichOneof("value")
    if kind is None or (kind == "cannot_judge" and not correction.cannot_judge):
        raise InvalidInputError(
            f"The correction of {quoted(correction.name)} has no value. "
            "Set `present`, `probability`, `text` or `cannot_judge`.",
            reason="INVALID_CORRECTION_VALUE",
            field=f"corrections[{position}]",
        )
    return correction.name, CANNOT_JUDGE if kind == "cannot_judge" else getattr(correction, kind)


def _read_feature(name: str, value: Value) -> tuple[str, FeatureValue]:
    kind = value.WhichOneof("kind")
    if kind is None or kind in ("struct_value", "list_value"):
        raise InvalidInputError(
            f"The feature {quoted(name)} must be a number, a boolean, text or null.",
            reason="INVALID_FEATURE_VALUE",
            field="features",
            metadata={"feature": name},
        )
    return name, None if kind == "null_value" else getattr(value, kind)


def _write_first_answer(
    service: Service, reply: pb.PredictResponse, answer: Answer, known_model_id: str
) -> None:
    reply.state = answer.state
    if answer.case_key:
        reply.case_key = answer.case_key
    write_prediction(service, reply.prediction, answer, known_model_id)
    if answer.sentence:
        reply.prediction.sentence = answer.sentence
    if answer.heat_maps:
        write_heat_maps(reply.prediction.heat_maps, answer.model.manifest, answer.heat_maps)


def write_prediction(
    service: Service, reply: pb.Prediction, answer: Answer, known_model_id: str
) -> None:
    """Fills `reply` in place. A caller that knows the model's names gets the numbers alone."""
    model, outcome, task = answer.model, answer.outcome, answer.model.engine.task
    reply.model = model.name
    reply.model_id = model.model_id
    reply.prediction_id = answer.prediction_id
    reply.label = task.label(outcome)
    reply.decision = task.decision(outcome)
    reply.mode = _MODE_NUMBERS[outcome.mode]
    reply.trust = outcome.trust
    # Setting a field to its default costs more than testing for that.
    if model.version:
        reply.version = model.version
    if outcome.shift_score is not None:
        reply.shift_score = outcome.shift_score
    if outcome.shifted:
        reply.shifted = True
    if reasons := outcome.refer_reasons:
        reply.refer = True
        reply.refer_reasons.extend(reasons)
        reply.out_of_range.extend(outcome.out_of_range)
    if outcome.overruled:
        reply.overruled = True
    if outcome.is_below(service.settings.min_confidence):
        reply.low_confidence = True
    if outcome.missing:
        reply.missing.extend(outcome.missing)
    if outcome.truncated:
        reply.truncated = True
    if outcome.likely_mistake:
        reply.likely_mistake = True
    if outcome.class_uncertainty is not None:
        reply.class_uncertainty = outcome.class_uncertainty
        reply.concept_uncertainty.extend(outcome.concept_uncertainty or ())
    if outcome.labels:
        reply.labels.extend(outcome.labels)
    if outcome.value is not None:
        reply.value = outcome.value
        reply.interval.extend(outcome.interval or ())
    if outcome.rule:
        reply.rule.extend(pb.Literal(concept=c, present=p) for c, p in outcome.rule.items())
    if answer.advice:
        write_advice(reply, answer.advice, answer.recalled)
    if known_model_id == model.model_id:
        classes = outcome.class_probs.astype(_WIRE_FLOAT, copy=False).tobytes()
        concepts = outcome.concept_probs.astype(_WIRE_FLOAT, copy=False).tobytes()
        raw = RawProbabilities(classes=classes, concepts=concepts)
        reply.packed.MergeFromString(raw.SerializeToString())
        return
    for name, probability in task.probabilities(outcome).items():
        reply.classes.add(name=name, probability=probability)
    for name, value in zip(model.manifest.concepts, outcome.concept_probs.tolist(), strict=True):
        reply.concepts.add(name=name, probability=value)
