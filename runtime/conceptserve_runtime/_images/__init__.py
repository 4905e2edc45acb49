"""Decodes and resizes pictures, the same way for training, evaluation and serving."""

import io

import numpy as np
from PIL import Image

from conceptserve_runtime._arrays import Pixels
from conceptserve_runtime._manifest import Preprocessing


def read_image(content: bytes, preprocessing: Preprocessing) -> Pixels:
    """The uint8 [height, width, 3] array that the encoder sees."""
    image = Image.open(io.BytesIO(content)).convert("RGB")
    size = (preprocessing.width, preprocessing.height)
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR))
