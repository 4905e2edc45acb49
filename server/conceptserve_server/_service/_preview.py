"""The call that shows what a model sees of a picture, a signal or a graph."""

import io
from collections.abc import Sequence

from PIL import Image

from conceptserve_runtime._inputs import InputKind, Prepared, Spot
from conceptserve_server._call import Call
from ._answers import PredictRequest, checked_input
from ._service import Service


async def preview(
    service: Service, request: PredictRequest, call: Call
) -> tuple[bytes, Sequence[Spot]]:
    """Returns a PNG of the very pixels that the encoder would be given, or a drawing.

    With it comes the place of each node, if the input is a graph.
    """
    model = service.models.named(request.model, request.version, "model")
    call.model = model.name
    given = checked_input(service.settings, request, model)
    kind, prepared = await model.encoder_queue.decode_alone(given, call)
    return await service.pools.decoders.run(call, _drawn, kind, prepared)


def _drawn(kind: InputKind, prepared: Prepared) -> tuple[bytes, Sequence[Spot]]:
    shown = kind.preview(prepared)
    assert shown is not None  # The request can hold neither a text nor a row.
    Image.fromarray(shown.pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue(), shown.nodes
