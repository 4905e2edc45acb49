"""The blocking client and the asyncio client."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any, Self, Unpack

import grpc

from conceptserve._calls import (
    BatchResults,
    Call,
    CallBuilder,
    Features,
    Graph,
    Image,
    Input,
    Label,
    Options,
    Previous,
    Result,
    Signal,
    Values,
    cases_request,
    confirm_call,
    erase_call,
    get_case_call,
    read_case,
    read_entry,
    read_model,
)
from conceptserve._results import Case, Counterfactual, MemoryEntry, ModelInfo, Prediction
from conceptserve._streams import AsyncReviewStream, ReviewStream
from conceptserve._transport import (
    DEFAULT_ADDRESS,
    Credentials,
    RetryState,
    call_metadata,
    open_channel,
)
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1.concept_service_pb2_grpc import ConceptServiceStub


class _BaseClient:
    """The connection and the settings of either client."""

    #: `grpc` or `grpc.aio`.
    _api: ModuleType

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        timeout: float = 30.0,
        retries: int = 4,
        **credentials: Unpack[Credentials],
    ) -> None:
        self._address = address
        self._timeout = timeout
        self._retries = retries
        self._metadata = call_metadata(credentials)
        self._channel = open_channel(self._api, address, credentials)
        self._stub = ConceptServiceStub(self._channel)
        self._builder = CallBuilder()

    def _open_stream(self, kind: Callable[..., Result]) -> Result:
        method = partial(self._stub.Review, metadata=self._metadata)
        return kind(method, self._builder, self._address, self._timeout)

    def _retry_state(self, timeout: float | None) -> RetryState:
        seconds = self._timeout if timeout is None else timeout
        return RetryState(self._address, seconds, self._retries)


class Client(_BaseClient):
    """A blocking client of a conceptserve server. Keep one open and share it between threads.

    Example:
        ```python
        with Client("localhost:50051") as client:
            first = client.predict("cell.png")
            print(client.intervene(first, {"cell_size": "big"}).label)
        ```

    Args:
        address: The server's `HOST:PORT`.
        timeout: Seconds that a call may take, with all its tries.
        retries: Further tries, if the server is unreachable or asks for a pause.
        **credentials: `api_key` is sent with every call; without TLS it can be read on the way.
            `tls=True` trusts gRPC's public authorities, and the PEM file `tls_ca` names others.
            `tls_cert` and `tls_key` are PEM files for mutual TLS. Any of the files implies `tls`.

    Raises:
        ConceptServeError: Here, if the credentials cannot be used; from any method, if its call
            fails. The error's `reason` says why.
    """

    _api = grpc
    _channel: grpc.Channel

    def predict(
        self,
        image: Image | None = None,
        *,
        frame: int | None = None,
        features: Features | None = None,
        text: str | None = None,
        signal: Signal | None = None,
        graph: Graph | None = None,
        model: str | None = None,
        corrections: Values | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> Prediction:
        """Predicts the label and the concepts of one image, text, signal, graph or row.

        Args:
            image: A path, a file's bytes, or a NumPy array. The file of a signal or a graph can
                stand here too.
            frame: Which frame or page of the file, counted from 0.
            features: The row by column name, alone or beside another input. None is a missing
                value.
            text: For a model of texts, the text itself.
            signal: For a model of signals: a path, a file's bytes, several files' bytes by name,
                or a NumPy array. Of a WFDB record, the header and its files beside it are sent.
            graph: For a model of graphs: a path, a file's bytes, or `networkx.node_link_data(G)`.
            model: The model's name, where several are served.
            corrections: Concepts that are known in advance. Send them to `intervene` too.
            timeout: Seconds for this call, in place of the client's.

        Keyword Args:
            mode (str): "guarded", "as-trained" or "corrections-only". By default guarded, if the
                model has a guard.
            suggest (bool | str): Ranks the groups to check next, by this policy or the best one.
            costs (Mapping[str, float]): For the policy "coop", each group's cost.
            cost_weight (float): What the most costly group loses from its score.
            explain (bool | str | Iterable[str]): The classes to explain, or True for the label.
            recall (bool): Whether to look for similar inputs in the server's memory.
            version (str | int): The model's version. By default the latest.
            case_id (str): Your own name for the case, for the audit log and the case store.
            heat_maps (bool): Whether to show where in the input each concept and class is seen.
            rate (float): A signal's samples a second, if its file does not say.
            channels (str | Iterable[str]): Its channels' names in order, if its file does not say.
            unit (str): The unit of its values, such as "uV", if its file does not say.

        Returns:
            The answer, which `intervene` can correct.
        """
        arguments = Input(image, frame, features, text, signal, graph), model, corrections, options
        return self._run(self._builder.predict(*arguments), timeout)

    def intervene(
        self,
        previous: Previous,
        corrections: Values,
        *,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> Prediction:
        """Answers again with corrections applied, without encoding the input again.

        Args:
            previous: An earlier prediction for the input, or its `state`.
            corrections: The whole set so far: leave one out to undo it. A concept takes a boolean
                or a probability, a measured one a number in its own unit, and a group a member's
                name. Each takes `CANNOT_JUDGE`.
            timeout: Seconds for this call, in place of the client's.
            **options: The keywords of `predict`, except `version` and those of the input.

        Returns:
            The corrected answer.
        """
        return self._run(self._builder.intervene(previous, corrections, options), timeout)

    def counterfactual(
        self,
        previous: Previous,
        target: str,
        corrections: Values | None = None,
        *,
        mode: str | None = None,
        max_size: int | None = None,
        timeout: float | None = None,
    ) -> Counterfactual | None:
        """Finds few further corrections that make `target` the label.

        Args:
            previous: An earlier prediction for the input, or its `state`.
            target: The class to reach. For multi-label "a" or "not a"; for a number "<2" or ">2".
            corrections: Those made so far, which are kept.
            mode: As in `predict`.
            max_size: The most corrections to add, from 1 to 64. By default 16.
            timeout: Seconds for this call, in place of the client's.

        Returns:
            The corrections with their answer, or None if none were found.
        """
        call = self._builder.counterfactual(previous, target, corrections, mode, max_size)
        return self._run(call, timeout)

    def predict_batch(
        self,
        inputs: Iterable[Image | Features] | None = None,
        *,
        texts: Iterable[str] | None = None,
        features: Iterable[Features] | None = None,
        model: str | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> BatchResults:
        """Predicts for several inputs in one call.

        Args:
            inputs: Images, the files of signals or graphs, or rows of features.
            texts: Texts, in place of `inputs`.
            features: For a model that takes a row beside its input, each input's row.
            model: The model's name, where several are served.
            timeout: Seconds for this call, in place of the client's.
            **options: The keywords of `predict`.

        Returns:
            For each input in order, its `Prediction` or its `ConceptServeError`.
        """
        call = self._builder.predict_batch(inputs, texts, features, model, options)
        return self._run(call, timeout)

    def stream(self) -> ReviewStream:
        """Opens a `ReviewStream`, on which each correction costs less. Use it in `with`."""
        return self._open_stream(ReviewStream)

    def confirm(
        self,
        previous: Previous | Case,
        label: Label | None = None,
        corrections: Values | None = None,
        *,
        replaces: int = 0,
        timeout: float | None = None,
    ) -> Case:
        """Stores what an expert settled on, in the server's case store. Safe to repeat.

        Args:
            previous: A prediction for the input, its `state`, or a stored case.
            label: The expert's class, list of classes, or number. By default the prediction's
                `decision`, which accepts it.
            corrections: All that the expert said of the concepts, as in `intervene`. By default
                those that the prediction was asked with.
            replaces: The `number` of the case's confirmation, to replace it. Otherwise one that
                differs from it is kept as a dissent, and fails with "CONFIRMATION_CONFLICT".
            timeout: Seconds for this call, in place of the client's.

        Returns:
            The case, once the confirmation is on disk.
        """
        return self._run(confirm_call(previous, label, corrections, replaces), timeout)

    def get_case(self, key: str, *, timeout: float | None = None) -> Case:
        """Gives one stored case, whose prediction `intervene` can go on from.

        Args:
            key: The case's `key`.
            timeout: Seconds for this call, in place of the client's.

        Returns:
            The case.
        """
        return self._run(get_case_call(key), timeout)

    def list_cases(
        self,
        model: str | None = None,
        *,
        case_id: str | None = None,
        status: str | None = None,
        timeout: float | None = None,
    ) -> list[Case]:
        """Lists the stored cases.

        Args:
            model: Only this model's. By default all.
            case_id: Only those with this case id.
            status: Only those that are "open", "confirmed" or "disputed".
            timeout: Seconds for each page of the list, in place of the client's.

        Returns:
            The cases, oldest first.
        """
        pages = self._pages(self._stub.ListCases, cases_request(model, case_id, status), timeout)
        return [read_case(case) for page in pages for case in page.cases]

    def erase_case(self, case_id: str, *, timeout: float | None = None) -> int:
        """Removes a patient's inputs, answers, confirmations and embeddings from the store.

        Args:
            case_id: The `case_id` that `predict` was given, or one case's `key`.
            timeout: Seconds for this call, in place of the client's.

        Returns:
            How many cases were removed.
        """
        return self._run(erase_call(case_id), timeout)

    def remember(
        self, previous: Previous, corrections: Values, *, timeout: float | None = None
    ) -> MemoryEntry:
        """Has the server keep confirmed corrections, to suggest them for similar inputs.

        Args:
            previous: An earlier prediction for the input, or its `state`.
            corrections: What the person confirmed, as in `intervene`.
            timeout: Seconds for this call, in place of the client's.

        Returns:
            The stored entry.
        """
        return self._run(self._builder.remember(previous, corrections), timeout)

    def list_memory(
        self, model: str | None = None, *, timeout: float | None = None
    ) -> list[MemoryEntry]:
        """Lists the corrections that the server remembers.

        Args:
            model: Only this model's. By default all.
            timeout: Seconds for each page of the list, in place of the client's.

        Returns:
            The entries, oldest first.
        """
        request = pb.ListMemoryEntriesRequest(model=model)
        pages = self._pages(self._stub.ListMemoryEntries, request, timeout)
        return [read_entry(entry) for page in pages for entry in page.entries]

    def forget(self, entry_id: int, *, timeout: float | None = None) -> None:
        """Deletes one entry of the server's memory.

        Args:
            entry_id: The entry's `id`.
            timeout: Seconds for this call, in place of the client's.
        """
        request = pb.DeleteMemoryEntryRequest(id=entry_id)
        self._send(self._stub.DeleteMemoryEntry, request, timeout)

    def get_model(
        self, model: str | None = None, *, version: str | None = None, timeout: float | None = None
    ) -> ModelInfo:
        """Describes a served model.

        Args:
            model: The model's name, where several are served.
            version: Its version. By default the latest.
            timeout: Seconds for this call, in place of the client's.

        Returns:
            Its inputs, classes and concepts.
        """
        return self._run(self._builder.get_model(model, version), timeout)

    def list_models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """Describes every served model.

        Args:
            timeout: Seconds for each page of the list, in place of the client's.

        Returns:
            The models, ordered by name.
        """
        pages = self._pages(self._stub.ListModels, pb.ListModelsRequest(), timeout)
        return [read_model(model) for page in pages for model in page.models]

    def close(self) -> None:
        """Closes the connection."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, call: Call[Result], timeout: float | None) -> Result:
        method = getattr(self._stub, call.rpc)
        return call.read(self._send(method, call.request, timeout))

    def _pages(self, method: Any, request: Any, timeout: float | None) -> list[Any]:
        pages = [self._send(method, request, timeout)]
        while token := pages[-1].next_page_token:
            request.page_token = token
            pages.append(self._send(method, request, timeout))
        return pages

    def _send(self, method: Any, request: object, timeout: float | None) -> Any:
        retry = self._retry_state(timeout)
        while True:
            try:
                return method(request, timeout=retry.seconds_left(), metadata=self._metadata)
            except grpc.RpcError as failure:
                time.sleep(retry.pause_after(failure))


class AsyncClient(_BaseClient):
    """An asyncio client of a conceptserve server. Make and use it inside one running event loop.

    Its arguments, results and errors are those of `Client`.

    Example:
        ```python
        async with AsyncClient("localhost:50051") as client:
            answers = await asyncio.gather(*map(client.predict, files))
        ```
    """

    _api = grpc.aio
    _channel: grpc.aio.Channel

    async def predict(
        self,
        image: Image | None = None,
        *,
        frame: int | None = None,
        features: Features | None = None,
        text: str | None = None,
        signal: Signal | None = None,
        graph: Graph | None = None,
        model: str | None = None,
        corrections: Values | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> Prediction:
        """Predicts for one input, as `Client.predict` does."""
        arguments = Input(image, frame, features, text, signal, graph), model, corrections, options
        return await self._run(await self._builder.predict_async(*arguments), timeout)

    async def intervene(
        self,
        previous: Previous,
        corrections: Values,
        *,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> Prediction:
        """Answers again with the whole set of corrections so far, as `Client.intervene` does."""
        return await self._run(self._builder.intervene(previous, corrections, options), timeout)

    async def counterfactual(
        self,
        previous: Previous,
        target: str,
        corrections: Values | None = None,
        *,
        mode: str | None = None,
        max_size: int | None = None,
        timeout: float | None = None,
    ) -> Counterfactual | None:
        """Searches for corrections that make `target` the label, as `Client.counterfactual`."""
        call = self._builder.counterfactual(previous, target, corrections, mode, max_size)
        return await self._run(call, timeout)

    async def predict_batch(
        self,
        inputs: Iterable[Image | Features] | None = None,
        *,
        texts: Iterable[str] | None = None,
        features: Iterable[Features] | None = None,
        model: str | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> BatchResults:
        """Predicts for several inputs in one call, as `Client.predict_batch` does."""
        arguments = (inputs, texts, features, model, options)
        call = await asyncio.to_thread(self._builder.predict_batch, *arguments)
        return await self._run(call, timeout)

    def stream(self) -> AsyncReviewStream:
        """Opens an `AsyncReviewStream` for many corrections. Use it in `async with`."""
        return self._open_stream(AsyncReviewStream)

    async def confirm(
        self,
        previous: Previous | Case,
        label: Label | None = None,
        corrections: Values | None = None,
        *,
        replaces: int = 0,
        timeout: float | None = None,
    ) -> Case:
        """Stores what an expert settled on, as `Client.confirm` does."""
        return await self._run(confirm_call(previous, label, corrections, replaces), timeout)

    async def get_case(self, key: str, *, timeout: float | None = None) -> Case:
        """Gives one stored case, as `Client.get_case` does."""
        return await self._run(get_case_call(key), timeout)

    async def list_cases(
        self,
        model: str | None = None,
        *,
        case_id: str | None = None,
        status: str | None = None,
        timeout: float | None = None,
    ) -> list[Case]:
        """Lists the stored cases, oldest first, as `Client.list_cases` does."""
        request = cases_request(model, case_id, status)
        pages = await self._pages(self._stub.ListCases, request, timeout)
        return [read_case(case) for page in pages for case in page.cases]

    async def erase_case(self, case_id: str, *, timeout: float | None = None) -> int:
        """Removes all that is stored under a case id, as `Client.erase_case` does."""
        return await self._run(erase_call(case_id), timeout)

    async def remember(
        self, previous: Previous, corrections: Values, *, timeout: float | None = None
    ) -> MemoryEntry:
        """Has the server keep confirmed corrections, as `Client.remember` does."""
        return await self._run(self._builder.remember(previous, corrections), timeout)

    async def list_memory(
        self, model: str | None = None, *, timeout: float | None = None
    ) -> list[MemoryEntry]:
        """Lists the remembered corrections, oldest first, as `Client.list_memory` does."""
        request = pb.ListMemoryEntriesRequest(model=model)
        pages = await self._pages(self._stub.ListMemoryEntries, request, timeout)
        return [read_entry(entry) for page in pages for entry in page.entries]

    async def forget(self, entry_id: int, *, timeout: float | None = None) -> None:
        """Deletes one entry of the server's memory, as `Client.forget` does."""
        request = pb.DeleteMemoryEntryRequest(id=entry_id)
        await self._send(self._stub.DeleteMemoryEntry, request, timeout)

    async def get_model(
        self, model: str | None = None, *, version: str | None = None, timeout: float | None = None
    ) -> ModelInfo:
        """Describes a served model, as `Client.get_model` does."""
        return await self._run(self._builder.get_model(model, version), timeout)

    async def list_models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """Describes every served model, ordered by name, as `Client.list_models` does."""
        pages = await self._pages(self._stub.ListModels, pb.ListModelsRequest(), timeout)
        return [read_model(model) for page in pages for model in page.models]

    async def close(self) -> None:
        """Closes the connection."""
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _run(self, call: Call[Result], timeout: float | None) -> Result:
        method = getattr(self._stub, call.rpc)
        return call.read(await self._send(method, call.request, timeout))

    async def _pages(self, method: Any, request: Any, timeout: float | None) -> list[Any]:
        pages = [await self._send(method, request, timeout)]
        while token := pages[-1].next_page_token:
            request.page_token = token
            pages.append(await self._send(method, request, timeout))
        return pages

    async def _send(self, method: Any, request: object, timeout: float | None) -> Any:
        retry = self._retry_state(timeout)
        while True:
            try:
                return await method(request, timeout=retry.seconds_left(), metadata=self._metadata)
            except grpc.RpcError as failure:
                await asyncio.sleep(retry.pause_after(failure))
