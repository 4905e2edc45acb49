"""The calls that answer for a model: Predict, Intervene and Counterfactual.

Each raises a `ConceptError` for what is wrong with its request.
"""

import asyncio
import copy
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from conceptserve_runtime._advice import Advice, AdviceRequest, FoundCounterfactual
from conceptserve_runtime._common import ConceptError, InvalidInputError, PreconditionError
from conceptserve_runtime._decision import (
    CorrectionValue,
    Encoded,
    HeatMaps,
    Outcome,
    Review,
    Task,
    pack_state,
    resolve,
    unpack_state,
)
from conceptserve_runtime._inputs import (
    MAX_TEXT_CHARACTERS,
    FeatureValue,
    RawPixels,
    Recording,
    check_text,
)
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._models import ServedModel
from conceptserve_server._process import Settings
from conceptserve_server._queues import (
    LONGEST_CASE_ID,
    Arrival,
    SentInput,
    require_short_case_id,
    require_within,
)
from conceptserve_server._stores import AnsweredCase, MemoryEntry, case_key
from ._service import Service
from ._shadows import show_to_shadow

# Of one batch. Enough to keep a GPU's encoder busy.
_ITEMS_AT_ONCE = 64
#: The most files, and channels' names, of a signal. A protocol need read only one more.
MOST_SIGNAL_PARTS = 512
_NUMBER_TYPE = re.compile(r"u?int8|(u?int|float)(16|32|64)")
#: Names with their values. A protocol may read them lazily, so the count is checked first.
SentCorrections = Collection[tuple[str, CorrectionValue]]


@dataclass(slots=True)
class ReviewOptions:
    """What Predict and Intervene both take, beside the input or the state."""

    corrections: SentCorrections = ()
    mode: str | None = None
    case_id: str = ""
    advice: AdviceRequest | None = None
    #: Whether to look in the memory for similar inputs.
    recall: bool = False


@dataclass(slots=True)
class PredictRequest:
    """One input for a model. With no `model`, the only one; with no `version`, its latest."""

    model: str
    version: str
    options: ReviewOptions
    image: bytes | RawPixels | None = None
    features: Iterable[tuple[str, FeatureValue]] | None = None
    frame: int | None = None
    heat_maps: bool = False
    text: str | None = None
    signal: Recording | None = None
    graph: bytes | None = None


@dataclass(slots=True)
class Answer:
    """What a model said about one input, for a protocol to write out."""

    model: ServedModel
    prediction_id: str
    outcome: Outcome
    #: From Predict only.
    state: bytes = b""
    advice: Advice | None = None
    recalled: Sequence[MemoryEntry] = ()
    #: From Predict, on a server with a case store.
    case_key: str = ""
    heat_maps: HeatMaps | None = None
    #: From Predict, for a model with a captioner.
    sentence: str = ""


async def predict(service: Service, request: PredictRequest, call: Call) -> Answer:
    """Answers for a new input, and makes the state from which Intervene can answer again."""
    model, options = service.models.named(request.model, request.version, "model"), request.options
    call.model = model.name
    # Everything that can be refused is, before the encoder is paid for.
    if service.audit or service.cases:
        require_short_case_id(options.case_id)
    if service.cases and "\0" in options.case_id:  # PostgreSQL's text cannot hold it.
        message = "A case id cannot hold the character NUL."
        raise InvalidInputError(message, reason="INVALID_CASE_ID", field="case_id")
    advise = _adviser(service, model, options, call)
    mode = model.engine.mode(options.mode)
    if request.heat_maps and "heat_maps" not in model.engine.extras:
        raise PreconditionError(
            f"The model {model.name!r} has no heat maps. GetModel lists its capabilities.",
            reason="HEAT_MAPS_MISSING",
            field="heat_maps",
        )
    require_within(service.settings, "max_corrections", len(options.corrections), "corrections")
    if corrections := list(options.corrections):
        resolve(model.manifest, corrections, np.ones(len(model.manifest.concepts), np.float32))

    given = checked_input(service.settings, request, model)
    if captioner := model.engine.captioner:
        given = await model.encoder_queue.captioned(given, call)
    encoded = await model.encoder_queue.encode(given, call)
    if len(options.case_id) <= LONGEST_CASE_ID:  # No audit log would take a longer one.
        encoded.case_id = options.case_id
    review = model.engine.review(encoded, corrections, mode)
    labelled = replace(encoded, model_name=model.label) if model.version else encoded
    state = pack_state(labelled, service.state_keys.value)
    outcome = await model.head_queue.submit(review, Arrival.SAME_TURN)
    answer = Answer(model, encoded.prediction_id, outcome, state)
    if captioner:
        answer.sentence = given.text or ""
    if advise:
        await advise(review, answer)
    if request.heat_maps:
        prepared = await model.encoder_queue.decode(given, call)
        answer.heat_maps = await service.pools.searchers.run(call, model.engine.heat_maps, prepared)
    if service.audit:
        reviewed = review, corrections, options.case_id, outcome
        await service.audit.record_review("predict", call, model, *reviewed, frame=given.frame)
    if service.cases or service.models.shadows:
        key = case_key(model.name, encoded.case_id, encoded.input_digest)
        case = AnsweredCase(key, call.caller, model, given, encoded, state, corrections, outcome)
        if service.cases:
            answer.case_key = key
            await service.cases.keep(case)
        if not request.version:
            show_to_shadow(service, case)
    labels, reasons = _counted_labels(model.engine.task, outcome), outcome.refer_reasons
    service.metrics.record_prediction(model.name, labels, outcome.shift_score, reasons)
    model.corrections.record(encoded.prediction_id, review.corrections.named)
    return answer


async def intervene(
    service: Service,
    state: bytes,
    options: ReviewOptions,
    call: Call,
    resent: int = 0,
    arrival: Arrival = Arrival.ALONE,
) -> Answer:
    """Answers again from a state, with the caller's corrections applied.

    The first `resent` corrections were in an earlier call, perhaps to another replica, and so are
    not counted again.
    """
    model, encoded, corrections = open_state(service, state, options.corrections, call)
    review = model.engine.review(encoded, corrections, options.mode)
    advise = _adviser(service, model, options, call)
    outcome = await model.head_queue.submit(review, arrival)
    answer = Answer(model, encoded.prediction_id, outcome)
    if advise:
        await advise(review, answer)
    if service.audit:
        await service.audit.record_review(
            "intervene", call, model, review, corrections, options.case_id, outcome
        )
    if not resent or review.corrections.judgeable is None:  # A column for each one, in order.
        new = review.corrections.named[resent:]
    else:
        new = resolve(model.manifest, corrections[resent:], encoded.outputs["concept_probs"]).named
    model.corrections.record(encoded.prediction_id, new)
    return answer


async def counterfactual(
    service: Service,
    state: bytes,
    options: ReviewOptions,
    target: str,
    max_size: int | None,
    call: Call,
) -> tuple[FoundCounterfactual, Answer] | None:
    """Finds few further corrections that make `target` the label."""
    model, encoded, corrections = open_state(service, state, options.corrections, call)
    search = partial(model.adviser.counterfactual, encoded, corrections, options.mode)
    found = await service.pools.searchers.run(call, search, target, max_size)
    if service.audit:
        review = model.engine.review(encoded, corrections, options.mode)
        added, supposed = (found.corrections, found.outcome) if found else (None, None)
        await service.audit.record_review(
            "counterfactual",
            call,
            model,
            review,
            corrections,
            supposed=supposed,
            target=target,
            found=added,
        )
    if found is None:
        return None
    return found, Answer(model, encoded.prediction_id, found.outcome)


async def batch_predict(
    service: Service, requests: Collection[PredictRequest], call: Call
) -> list[Answer | ConceptError]:
    """Answers for several inputs. One that fails, fails alone."""
    require_within(service.settings, "max_batch_items", len(requests), "requests")
    calls = service.calls
    if (more := len(requests) - 1) > 0:  # It came in as one request, and counts as one for each.
        calls.inputs.admit(call, more, 0)
        if calls.access:
            calls.access.charge(call.caller, more)
    # A version that arrives meanwhile is not for this batch.
    service = replace(service, models=copy.copy(service.models))
    results: dict[int, Answer | ConceptError] = {}
    unstarted = enumerate(requests)

    async def answer_items() -> None:
        for position, request in unstarted:
            item = partial(predict, service, request)
            results[position] = await calls.run(call.item("predict"), item, authenticate=False)

    # Started all at once, the items would hold up the event loop, and each copy its input.
    async with asyncio.TaskGroup() as tasks:
        for count in range(1, min(len(requests), _ITEMS_AT_ONCE) + 1):
            tasks.create_task(answer_items())
            if count % 8 == 0:
                await asyncio.sleep(0)
    return [results[position] for position in range(len(requests))]


def open_state(
    service: Service, state: bytes, corrections: SentCorrections, call: Call
) -> tuple[ServedModel, Encoded, list[tuple[str, CorrectionValue]]]:
    """Verifies a state. Returns the version that it is for, its content, and the corrections."""
    require_within(service.settings, "max_corrections", len(corrections), "corrections")
    encoded = unpack_state(state, service.state_keys.value)
    model = service.models.maker_of(encoded)
    call.model = model.name
    return model, encoded, list(corrections)


def checked_input(settings: Settings, request: PredictRequest, model: ServedModel) -> SentInput:
    """Checks that the request has an input, within the server's limits, and decodes nothing."""
    image, text, signal, graph = request.image, request.text, request.signal, request.graph
    row = None
    if request.features is not None:  # One too many is enough for the runtime to name.
        row = list(islice(request.features, 2 * len(model.manifest.feature_names) + 1))
    if isinstance(image, RawPixels):
        require_within(settings, "max_request_bytes", len(image.data), "pixels")
    elif image is not None:
        require_within(settings, "max_request_bytes", len(image), "image")
    elif text is not None:
        require_within(settings, "max_request_bytes", len(text), "text")
        if len(text) > MAX_TEXT_CHARACTERS:  # Its refusal need not wait for the encoder.
            check_text(text)
    elif signal is not None:
        if max(len(signal.files), len(signal.channels)) > MOST_SIGNAL_PARTS:
            message = f"A signal has at most {MOST_SIGNAL_PARTS} files, and as many channels."
            raise InvalidInputError(message, reason="SIGNAL_TOO_LARGE", field="signal")
        size = sum(len(content) for _, content in signal.files)
        require_within(settings, "max_request_bytes", size, "signal")
    elif graph is not None:
        require_within(settings, "max_request_bytes", len(graph), "graph")
    elif row is None:
        field = model.engine.input.name
        raise InvalidInputError(
            f"The request has no input. Set `{field}`.", reason="MISSING_INPUT", field=field
        )
    # A client cannot tell what kind of file or array it sends.
    if image is not None and model.engine.input.name == "signal":
        signal, image = Recording.of(image if isinstance(image, bytes) else _samples(image)), None
    elif isinstance(image, bytes) and model.engine.input.name == "graph":
        graph, image = image, None
    return SentInput(image, row, request.frame, text, signal, graph)


def _samples(sent: RawPixels) -> np.ndarray:
    """A signal's array, which came as a picture's but may have numbers of any type."""
    if _NUMBER_TYPE.fullmatch(sent.dtype) and min(sent.height, sent.width) > 0:
        with suppress(ValueError):
            values = np.frombuffer(sent.data, np.dtype(sent.dtype).newbyteorder("<"))
            return values.reshape(sent.height, sent.width)
    message = "The model takes a signal, and these are not its samples by channel. Use `signal`."
    raise InvalidInputError(message, reason="WRONG_INPUT_KIND", field="pixels")


def _counted_labels(task: Task, outcome: Outcome) -> tuple[str, ...]:
    """Single classes: a series for each number, or each set of labels, would have no bound."""
    if task.is_exclusive:
        return (task.classes[outcome.label_index],)
    return outcome.labels or (task.decision(outcome),)


def _adviser(
    service: Service, model: ServedModel, options: ReviewOptions, call: Call
) -> Callable[[Review, Answer], Awaitable[None]] | None:
    """Checks the request for advice, if any. Returns what adds it to an answer."""
    if options.advice is None:
        return None
    memory = service.require_memory() if options.recall else None
    advise = model.adviser.prepare(options.advice)

    async def add_advice(review: Review, answer: Answer) -> None:
        answer.advice = await service.pools.advisers.run(call, advise, review, answer.outcome)
        if not memory or (service.cases and service.cases.is_behind):
            return
        least = service.settings.memory_similarity
        try:
            answer.recalled = await service.use_memory(call, memory.recall, review.encoded, least)
        except RetryableError:
            if not service.cases:  # Answers go on while the case store's database is down.
                raise

    return add_advice
