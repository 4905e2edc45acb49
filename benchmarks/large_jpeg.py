"""The CPU time to read a 12-megapixel JPEG, against a full decode and resize with Pillow.

    python -m benchmarks.large_jpeg [PHOTO...]

With no photo, it makes one with a phone's size and compression.
"""

import io
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from conceptserve_runtime._bundle._preprocessing import Preprocessing
from conceptserve_runtime._inputs._images._input import read_image

SIDE = 224
ROUNDS = 9


def synthetic_photo() -> bytes:
    """Detail at every scale, fading towards the finest, as in a photograph."""
    random = np.random.default_rng(0)
    pixels = np.full((3000, 4000, 3), 128, dtype=np.float32)
    for width, contrast in ((8, 0.5), (60, 0.3), (400, 0.15), (1600, 0.08)):
        noise = Image.fromarray(random.integers(0, 256, (width * 3 // 4, width, 3), dtype=np.uint8))
        pixels += contrast * (np.asarray(noise.resize((4000, 3000)), dtype=np.float32) - 128)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
        file := io.BytesIO(), "JPEG", quality=90
    )
    return file.getvalue()


def compare(name: str, content: bytes) -> None:
    """The two take turns, so that a busy machine slows both alike."""
    preprocessing = Preprocessing(height=SIDE, width=SIDE)
    ours, full = [], []
    for _ in range(ROUNDS):
        start = time.process_time()
        read_image(content, preprocessing)
        middle = time.process_time()
        Image.open(io.BytesIO(content)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        ours.append(middle - start)
        full.append(time.process_time() - middle)
    ours_ms, full_ms = (1000 * statistics.median(times) for times in (ours, full))
    print(
        f"{name} ({len(content) / 1e6:.2f} MB): {ours_ms:.2f} ms against {full_ms:.2f} ms, "
        f"{ours_ms / full_ms:.2f} of the time"
    )


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        compare(path.name, path.read_bytes())
    if not sys.argv[1:]:
        compare("a synthetic photo", synthetic_photo())
