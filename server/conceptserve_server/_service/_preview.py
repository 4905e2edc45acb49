"""The call that shows what a model sees of a picture or a signal."""

import io

from PIL import Image

from conceptserve_runtime._inputs import InputKind, Prepared
from conceptserve_server._call import Call
from ._answers import PredictRequest, checked_input
from ._service import Service


async def preview(service: Service, request: PredictRequest, call: Call) -> bytes:
    """Returns, as a PNG, the very pixels that the encoder would be given, or a signal's traces."""
    model = service.models.named(request.model, request.version, "model")
    call.model = model.name
    given = checked_input(service.settings, request, model)
    prepared = await model.encoder_queue.decode_alone(given, call)
    return await service.pools.decoders.run(call, _png, model.engine.input.parts[0], prepared)


def _png(kind: InputKind, prepared: Prepared) -> bytes:
    pixels = kind.picture(prepared)
    assert pixels is not None  # The request can hold neither a text nor a row.
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
