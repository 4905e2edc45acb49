"""Draws a signal's channels one below the other, with time across the whole width."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from conceptserve_runtime._common import Inputs, Pixels

_WIDTH, _MOST_HEIGHT, _LANE, _LEAST_LANE = 1000, 720, 160, 12
_INK, _GRID, _NAME = (20, 30, 60), (235, 215, 215), (160, 30, 30)
_MOST_SECONDS_MARKED = 120


def draw_traces(signal: Inputs, channels: Sequence[str], rate: float | None) -> Pixels:
    """Draws [channels, samples], each channel to its own scale, with a line at each second."""
    lane = max(min(_LANE, _MOST_HEIGHT // len(signal)), _LEAST_LANE)
    image = Image.new("RGB", (_WIDTH, lane * len(signal)), "white")
    draw, samples = ImageDraw.Draw(image), signal.shape[1]
    if rate and samples / rate <= _MOST_SECONDS_MARKED:
        for x in np.arange(rate, samples, rate) * _WIDTH / samples:
            draw.line([(x, 0), (x, image.height)], _GRID)
    # Each column's least and greatest value, so that no spike falls between two pixels.
    starts = np.unique(np.arange(_WIDTH) * samples // _WIDTH)
    for number, (name, values) in enumerate(zip(channels, signal.astype(float), strict=True)):
        ends = np.stack([np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)])
        heights = (ends.T.ravel() - values.min()) / np.ptp(values) if np.ptp(values) else 0.5
        xs = starts.repeat(2) * _WIDTH / samples
        ys = np.broadcast_to(lane * (number + 0.95 - 0.9 * heights), xs.shape)
        draw.line(np.stack([xs, ys], axis=1).ravel().tolist(), _INK)
        draw.text((3, lane * number), name, _NAME, stroke_width=2, stroke_fill="white")
    return np.asarray(image)
