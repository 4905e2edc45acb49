"""Whether the heat map for `malignant` peaks inside the lesion that a radiologist outlined.

python -m benchmarks.heat_maps BUNDLE DATA [--split test]

BUNDLE is trained on DATA, the BrEaST folder, which has `masks/NAME_tumor.png` for each picture.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from conceptserve_evaluate._answers import reader_for
from conceptserve_runtime._decision import Engine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    options = parser.parse_args()

    engine = Engine(options.bundle)
    data = reader_for(engine.manifest)(options.data).split(options.split)
    malignant = engine.manifest.classes.index("malignant")
    rows = []
    for path in data.take(np.flatnonzero(data.labels == malignant)).images:
        outline = Image.open(options.data / "masks" / f"{path.stem}_tumor.png").convert("L")
        heat = engine.heat_maps(engine.prepare(path.read_bytes())).classes[malignant]
        shown = np.asarray(Image.fromarray(heat).resize(outline.size, Image.Resampling.BICUBIC))
        inside = np.asarray(outline) > 0
        peak = heat.any() and inside.flat[shown.argmax()]
        rows.append((peak, inside.mean(), inside[outline.height // 2, outline.width // 2]))
    peak, random, centre = np.mean(rows, axis=0)
    print(f"Inside the lesion, of {len(rows)} malignant cases:")
    print(f"  the heat map's peak   {peak:6.1%}  ({peak / random:.1f} times a random point)")
    print(f"  a random point        {random:6.1%}")
    print(f"  the picture's centre  {centre:6.1%}")


if __name__ == "__main__":
    main()
