"""The call that shows what a model sees of a picture."""

import io

import numpy as np
from PIL import Image

from conceptserve_server._call import Call
from ._answers import PredictRequest, checked_image
from ._service import Service


async def preview(service: Service, request: PredictRequest, call: Call) -> bytes:
    """Returns, as a PNG, the very pixels that the encoder would be given."""
    model = service.models.named(request.model, request.version, "model")
    call.model = model.name
    image = checked_image(service.settings, request, model)
    prepared = await model.encoder_queue.decode(image, request.frame, call)
    return await service.pools.decoders.run(call, _png, prepared.array)


def _png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
