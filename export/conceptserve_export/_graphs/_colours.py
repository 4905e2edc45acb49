"""A summary of a site's colours, which an encoder carries so that `adapt` can match another's."""

import warnings
from typing import Self

import numpy as np
import onnx
from pydantic import BaseModel
from sklearn.cluster import KMeans

from conceptserve_runtime._common import Pixels

_KEY = "training_colours"
# A look is the mean of at least about this many pictures, so that it is nobody's own.
_PICTURES_FOR_A_LOOK, _MOST_LOOKS = 8, 32


class Colours(BaseModel, frozen=True):
    """The mean and covariance of some pictures' pixels, and the `looks` that the pictures have.

    A picture's look is the mean and the standard deviation of each of its three channels.
    """

    mean: list[float]
    covariance: list[list[float]]
    looks: list[list[float]]

    @classmethod
    def of(cls, pictures: Pixels) -> Self:
        """Measures pictures [N, H, W, 3], on a grid of their pixels."""
        step = -(-max(pictures.shape[1:3]) // 64)
        pixels = pictures[:, ::step, ::step].reshape(len(pictures), -1, 3).astype(np.float64)
        count = int(np.clip(len(pictures) // _PICTURES_FOR_A_LOOK, 1, _MOST_LOOKS))
        with warnings.catch_warnings(action="ignore"):  # Fewer distinct looks do no harm.
            method = KMeans(count, n_init=1, random_state=0)
            looks = method.fit(
                np.hstack([pixels.mean(axis=1), pixels.std(axis=1)])
            ).cluster_centers_
        return cls(
            mean=pixels.mean(axis=(0, 1)).round(2).tolist(),
            covariance=np.cov(pixels.reshape(-1, 3).T).round(2).tolist(),
            looks=looks.round(2).tolist(),
        )

    @classmethod
    def stored_in(cls, encoder: onnx.ModelProto) -> Self | None:
        """Returns the training pictures' colours, if the encoder has them."""
        found = (each.value for each in encoder.metadata_props if each.key == _KEY)
        return next(map(cls.model_validate_json, found), None)

    def store_in(self, encoder: onnx.ModelProto) -> None:
        """Adds them to the encoder's metadata."""
        encoder.metadata_props.add(key=_KEY, value=self.model_dump_json())
