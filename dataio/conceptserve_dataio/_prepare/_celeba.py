"""CelebA (Liu et al., 2015), as the task of the CEM and MixCEM papers."""

from pathlib import Path

import numpy as np

from ._download import Download, Sample, draw_splits, find, records, shuffled

_SHOWN, _HIDDEN = 6, 2
# The papers use a twelfth of the 202,599 images.
_SAMPLES = 16_883


def read_celeba(source: Path) -> Download:
    """The label spells out the eight most balanced attributes; the first six are the concepts."""
    lines = records(find(source, "list_attr_celeba.txt"))
    _count, names = next(lines, []), next(lines, [])
    by_file = {file: bytes(mark == "1" for mark in marks) for file, *marks in lines}
    present = np.array([np.frombuffer(row, np.uint8) for row in by_file.values()])
    present = present.reshape(len(by_file), len(names))
    by_balance = np.argsort(np.abs(present.mean(axis=0) - 0.5), kind="stable").tolist()
    shown, hidden = sorted(by_balance[:_SHOWN]), sorted(by_balance[_SHOWN : _SHOWN + _HIDDEN])

    splits = draw_splits(shuffled(by_file)[:_SAMPLES], {"val": 0.1, "test": 0.2})
    samples = []
    for file in sorted(splits):
        bits = [by_file[file][attribute] for attribute in shown + hidden]
        label = f"class_{int(''.join(map(str, bits)), 2):03}"
        samples.append(Sample(file, label, splits[file], bits[: len(shown)]))

    images = find(source, "img_align_celeba")
    return Download(images, [names[attribute] for attribute in shown], samples)
