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
    """A lookup table that starts at the value `first`. Values beyond an end get its entry."""

    entries: Samples
    #: As it was parsed, which may have the wrong sign.
    first: int
    bits: int

    @classmethod
    def of(cls, item: Dataset, dataset: Dataset, name: str = "LUT") -> Self:
        """Reads the elements `<name>Descriptor` and `<name>Data`."""
        descriptor: Sequence[int] = item[f"{name}Descriptor"].value
        count, first, bits = descriptor
        order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        return cls(_entries(item[f"{name}Data"], count % _WORD or _WORD, bits, order), first, bits)

    def look_up(self, values: Samples, depth: Depth) -> Samples:
        """Returns each value's entry. `depth` is that of `values`."""
        positions = values.astype(np.float32) - self._start(depth)
        found: Samples = self.entries[
            positions.round().clip(0, len(self.entries) - 1).astype(np.int32)
        ]
        return found

    def in_bytes(self) -> Self:
        """Returns the table with entries from 0 to 255."""
        # Some files state 16 bits for entries that have 12, or 8 for those that have more.
        used = int(self.entries.max()).bit_length()
        full_scale = 2 ** (self.bits if 0 <= self.bits - used < 4 else used) - 1
        return replace(self, entries=to_bytes(self.entries, 0, full_scale), bits=8)

    def _start(self, depth: Depth) -> int:
        """Returns `first`, signed if the input can be (PS3.3 C.11.2.1.1), whatever its values."""
        unsigned = self.first % _WORD
        if unsigned < _WORD // 2:
            return unsigned
        signed, lowest = unsigned - _WORD, depth.stated[0] if depth.stated else -np.inf
        is_reached = signed + len(self.entries) > lowest
        return signed if is_reached and min(lowest, self.first) < 0 else unsigned


def palette_colours(indices: Samples, dataset: Dataset) -> Pixels:
    """Looks the colours up, scaled by the whole palette and not by those in this frame."""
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
    """Reads the entries. Those of 8 bits come two to a word, low byte first, or else one."""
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
