"""An image, a text, a signal or a graph together with a row of features."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conceptserve_runtime._common import Flags, Floats, Inputs
from ._kind import Feed, InputKind, Occlusions, Prepared, Preview
from ._row import Features, RowInput


class WithRow(InputKind):
    """Another kind of input, and a row. Its array is a record, with a field for each."""

    is_fixed = False

    def __init__(self, main: InputKind, row: RowInput) -> None:
        self._main, self._row = main, row
        self.name, self.noun = main.name, f"{main.noun} with {row.noun}"
        self.dtype = self._record_for(main.shape)
        self.has_occlusions = main.has_occlusions
        self.shape, self.row_width, self.allows_missing = [], row.row_width, row.allows_missing

    @property
    def parts(self) -> tuple[InputKind, ...]:
        return self._main, self._row

    @property
    def files(self) -> Mapping[str, bytes]:
        return self._main.files

    @property
    def fields(self) -> dict[str, Any]:
        return self._main.fields | self._row.fields

    def prepare(
        self, given: tuple[Any, Features], frame: int | None, max_pixels: int, max_bytes: int | None
    ) -> Prepared:
        # The row first, which is quick to refuse.
        row = self._row.prepare(given[1], None, max_pixels, max_bytes)
        main = self._main.prepare(given[0], frame, max_pixels, max_bytes)
        digest = hashlib.sha256((main.digest + row.digest).encode()).hexdigest()
        return replace(main, array=self.join(main.array, row.array), digest=digest)

    def join(self, main: Inputs, rows: Floats | None) -> Inputs:
        batch_axes = main.ndim - len(self._main.shape)
        joined = np.empty(main.shape[:batch_axes], self._record_for(main.shape[batch_axes:]))
        joined[self._main.name], joined[self._row.name] = main, rows
        return joined

    def split(self, inputs: Inputs) -> Feed:
        return {each.name: inputs[each.name] for each in self.parts}

    def stack(self, arrays: Sequence[Inputs]) -> Inputs:
        main, rows = (each.stack([array[each.name] for array in arrays]) for each in self.parts)
        return self.join(main, rows)

    def synthetic(self, count: int) -> Inputs:
        return self.join(self._main.synthetic(count), self._row.synthetic(count))

    def check(self, synthetic: Inputs) -> None:
        self._main.check(synthetic[self._main.name])

    def blank(self, count: int) -> Inputs:
        return self.join(self._main.blank(count), self._row.blank(count))

    def describe(self) -> dict[str, Any]:
        return self._main.describe()

    def summary(self) -> str:
        return f"{self._main.summary()}, and {self._row.summary()}"

    def is_quick(self, given: Any) -> bool:
        return self._main.is_quick(given)

    def preview(self, prepared: Prepared) -> Preview | None:
        return self._main.preview(replace(prepared, array=prepared.array[self._main.name]))

    def occlusions(self, prepared: Prepared) -> Occlusions:
        main, row = self.split(prepared.array).values()
        of_main = self._main.occlusions(replace(prepared, array=main))
        return of_main._replace(inputs=self.join(of_main.inputs, row))

    def run(
        self, graph: Callable[[Feed], Sequence[Floats]], inputs: Inputs, beside: Feed | None = None
    ) -> Sequence[Floats]:
        main, rows = self.split(inputs).values()
        return self._main.run(graph, main, {self._row.name: np.ascontiguousarray(rows)})

    def rows_of(self, inputs: Inputs) -> Floats:
        rows: Floats = inputs[self._row.name]
        return rows

    def far_outside(self, rows: Floats) -> Flags | None:
        return self._row.far_outside(rows)

    def names_of(self, marked: Iterable[object]) -> tuple[str, ...]:
        return self._row.names_of(marked)

    def _record_for(self, shape: Sequence[int]) -> np.dtype[Any]:
        shapes = zip(self.parts, (shape, self._row.shape), strict=True)
        return np.dtype([(each.name, each.dtype, tuple(own)) for each, own in shapes])
