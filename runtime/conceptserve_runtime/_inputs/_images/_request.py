"""What a decoder is asked for, and the limits that it checks before it allocates pixels."""

import operator
from dataclasses import dataclass, field

from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing
from conceptserve_runtime._common import quoted
from ._formats import Format
from ._ranges import Gauge, Scale
from ._refusals import refusal, undecodable

MAX_PIXELS = 100_000_000
# JPEG's own limit. Resizing a far longer strip takes gigabytes, however few pixels it has.
MAX_SIDE = 65_535


@dataclass(frozen=True, slots=True)
class Request:
    """Everything but the file itself."""

    kind: Format
    preprocessing: Preprocessing | None
    frame: int | None
    max_pixels: int
    gauge: Gauge | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.frame is not None:
            if not hasattr(self.frame, "__index__") or self.frame < 0:
                message = f"A frame is a whole number, counted from 0, not {quoted(self.frame)}."
                raise refusal(message, "FRAME_OUT_OF_RANGE", "frame")
            object.__setattr__(self, "frame", operator.index(self.frame))

    @property
    def edition(self) -> int:
        """Of the rules. A model keeps those that it was trained with."""
        return self.preprocessing.edition if self.preprocessing else LATEST_EDITION

    @property
    def scale(self) -> Scale:
        """For samples of more than 8 bits."""
        return self.gauge or Scale(self.preprocessing)

    def choose_frame(self, count: int) -> int:
        """Never the first by default: the finding may be in another."""
        if self.frame is None and count > 1:
            raise refusal(
                f"The image has {count} frames or pages. Give `frame` (--frame), from 0 to "
                f"{count - 1}, to say which one you mean.",
                "IMAGE_HAS_SEVERAL_FRAMES",
            )
        if self.frame is not None and self.frame >= count:
            has = f"frames 0 to {count - 1}" if count > 1 else "only frame 0"
            message = f"There is no frame {self.frame}: the image has {has}."
            raise refusal(message, "FRAME_OUT_OF_RANGE", "frame")
        return self.frame or 0


def check_size(width: int, height: int, max_pixels: int) -> None:
    """From the header alone."""
    if width * height > max_pixels or max(width, height) > MAX_SIDE:
        raise too_large(max_pixels)
    if min(width, height) < 1:
        raise undecodable("it has no pixels")


def too_large(max_pixels: int) -> Exception:
    """Names the limit."""
    return refusal(
        f"The image has too many pixels. The limit is {max_pixels / 1e6:g} megapixels "
        f"(max_pixels is {max_pixels}), and {MAX_SIDE} pixels a side.",
        "IMAGE_TOO_LARGE",
    )
