"""DICOM's lookup tables: modality, VOI, presentation and palette."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.pixels.processing import apply_color_lut

from conceptserve_runtime._common import Pixels
from .._depth import to_bytes
from .._ranges import Depth, Samples

_WORD = 2**16


@dataclass(frozen=True, slots=True)
class Table:
    """The value `first` gives the first entry. Values beyond either end give the entry there."""

    entries: Samples
    #: As it was parsed, which may have the wrong sign.
    first: int
    bits: int

    @classmethod
    def of(cls, item: Dataset, dataset: Dataset, name: str = "LUT") -> Self:
        """From the elements `<name>Descriptor` and `<name>Data`."""
        descriptor: Sequence[int] = item[f"{name}Descriptor"].value
        count, first, bits = descriptor
        order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        return cls(_entries(item[f"{name}Data"], count % _WORD or _WORD, bits, order), first, bits)

    def look_up(self, values: Samples, depth: Depth) -> Samples:
        """`depth` is that of `values`."""
        positions = values.astype(np.float32) - self._start(depth)
        found: Samples = self.entries[
            positions.round().clip(0, len(self.entries) - 1).astype(np.int32)
        ]
        return found

    def in_bytes(self) -> Self:
        """With entries from 0 to 255."""
        # Some files state 16 bits for entries that have 12, or 8 for those that have more.
        used = int(self.entries.max()).bit_length()
        full_scale = 2 ** (self.bits if 0 <= self.bits - used < 4 else used) - 1
        return replace(self, entries=to_bytes(self.entries, 0, full_scale), bits=8)

    def _start(self, depth: Depth) -> int:
        """Signed if the input can be (PS3.3 C.11.2.1.1), whatever this picture's values are."""
        unsigned = self.first % _WORD
        if unsigned < _WORD // 2:
            return unsigned
        signed, lowest = unsigned - _WORD, depth.stated[0] if depth.stated else -np.inf
        is_reached = signed + len(self.entries) > lowest
        return signed if is_reached and min(lowest, self.first) < 0 else unsigned


def palette_colours(indices: Samples, dataset: Dataset) -> Pixels:
    """Scaled by the whole palette, not by the colours that this frame happens to use."""
    palette = _palette(dataset)
    full_scale = 255 if palette.entries.max() < 256 else _WORD - 1
    in_bytes = replace(palette, entries=to_bytes(palette.entries, 0, full_scale))
    return in_bytes.look_up(indices, Depth.of(indices))


def _palette(dataset: Dataset) -> Table:
    if "RedPaletteColorLookupTableData" in dataset:
        names = (f"{colour}PaletteColorLookupTable" for colour in ("Red", "Green", "Blue"))
        tables = [Table.of(dataset, dataset, name) for name in names]
        return replace(tables[0], entries=np.stack([table.entries for table in tables], axis=1))
    # A segmented palette, which pydicom expands unless it takes it for a supplement to grey.
    dataset.pop("PixelPresentation", None)
    count, first, bits = dataset.RedPaletteColorLookupTableDescriptor
    entries = apply_color_lut(first + np.arange(count or _WORD), dataset)
    return Table(entries[:, :3], first, bits)


def _entries(element: DataElement, count: int, bits: int, order: str) -> Samples:
    """Entries of 8 bits come two to a word, the first in its low byte, or else one to a word."""
    data = element.value
    if not isinstance(data, bytes):
        words = np.array(data, ndmin=1).astype("<u2")
        is_packed = bits <= 8 and len(words) < count <= 2 * len(words)
        return words.view(np.uint8)[:count] if is_packed else words
    if len(data) >= 2 * count:
        return np.frombuffer(data, f"{order}u2", count)
    if order == ">" and element.VR == "OW":
        data = np.frombuffer(data, ">u2").astype("<u2").tobytes()
    return np.frombuffer(data, np.uint8, count)
