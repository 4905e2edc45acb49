"""Warns of cells that can be read, but probably do not mean what they are read as."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from conceptserve_dataio._tables import Column, Table, as_number, name_key
from conceptserve_runtime._common import Flags, InvalidInputError, quoted
from conceptserve_runtime._inputs import is_missing_text
from ._cells import GAP_SIGNS, MOST_CATEGORIES, is_truth
from ._features import is_numeric, measurement_format, measurements
from ._inputs import InputColumn
from ._labels import LabelReader, parts_of
from ._row_splits import row_splits
from ._splits import TRAIN

_log = logging.getLogger(__name__)

_CODE = re.compile(r"-1|-9|-?9{2,}([78]|\.9+)?|-?8{3,}|-?7{3,}")
_MANY_VALUES = 10
_ANY_JOINER = re.compile(r"(?i)\s+(?:and|or|with|plus|und|et|y|e)\s+|[\W_]+")
_GAP_LIKE = GAP_SIGNS | {"missing", "unknown", "unlabelled", "unlabeled"}
_LONGEST_LABEL = 200
# A float32's last digit, as a share of the number.
_RESOLUTION = float(np.finfo(np.float32).eps)
# So many standard deviations away, a value swamps every other feature.
_SWAMPING = 1000


def log_notices(
    table: Table,
    inputs: Sequence[Column],
    concepts: Iterable[Column],
    ignore: Sequence[str],
    labels: LabelReader,
    measured: Sequence[Column],
    main: InputColumn | None = None,
) -> None:
    """Logs a warning for each doubtful column. What reading refuses is passed over here."""
    label, image = table.find("label"), table.find("image")
    found: list[tuple[Column, Iterable[str]]] = []
    if image and image not in map(table.find, ignore) and not (main and main.name == "image"):
        reads = f"its {main.name}." if main else "--features. To use both, add --input image."
        left_out = (
            f"the pictures are not used, because the model reads {reads} "
            "To say that you mean this, add --ignore image."
        )
        found.append((image, [left_out]))
    if label and labels.has_one_class:
        found += [(label, find(label)) for find in (_joined_classes, _spellings, _gap_like)]
    elif label:
        found.append((label, _notices_of_lists(label, labels)))
    numbers = [*measured, *([label] if label and labels.task == "number" else [])]
    found += [(column, _notices_of_codes(column, table.columns)) for column in numbers]
    found += [(c, _spellings(c)) for c in concepts if not all(map(is_truth, c.known))]
    is_training = _training_rows(table, inputs, labels, main) if inputs else np.ones(0, bool)
    for column in inputs:
        if is_numeric(column):
            found.append((column, _notices_of_numbers(column, inputs, is_training)))
        else:
            found += [(column, _notices_of_categories(column)), (column, _spellings(column))]
    for column, notices in found:
        with suppress(InvalidInputError):
            for notice in notices:
                _log.warning(
                    "Notice: %s, column %s: %s", column.source, quoted(column.name), notice
                )


def _training_rows(
    table: Table, inputs: Sequence[Column], labels: LabelReader, main: InputColumn | None
) -> Flags:
    try:
        return np.equal(row_splits(table, labels, main, inputs), TRAIN)
    except InvalidInputError:
        return np.ones(len(table), bool)


def _spellings(column: Column) -> Iterator[str]:
    """Notices short values that differ only in letter case. Reading refuses longer ones."""
    by_key = defaultdict(list)
    for value in column.known:
        if len(value) <= 2:
            by_key[name_key(value)].append(value)
    for spellings in by_key.values():
        if len(spellings) > 1:
            yield f"{quoted(spellings)} count as different values. If they are one, spell it alike."


def _gap_like(label: Column) -> Iterator[str]:
    """Notices labels that may mean "no label". Reading refuses NA and its like."""
    for value in label.known:
        is_sign = value == "-" and "+" in label.known
        if (value == "None" or value.casefold() in _GAP_LIKE) and not is_sign:
            yield f"{quoted(value)} becomes a class. If it means no label, delete those rows."


def _notices_of_lists(label: Column, labels: LabelReader) -> Iterator[str]:
    """Notices the cells of a multi-label column that may mean "not looked at"."""
    if labels.task == "multi-label" and "" in label.values:
        yield (
            f"{label.count([''])} empty cell(s) count as rows to which no class applies. If their "
            "labels are unknown, delete those rows. To say that you mean this, write `none`."
        )
    for name in dict.fromkeys(name for value in label.known for name in labels.named_by(value)):
        if name.casefold() in _GAP_LIKE | {"not applicable", "not available"}:
            yield f"{quoted(name)} becomes a class. If it means that none applies, write `none`."
        elif "," in name:
            yield f"{quoted(name)} becomes one class. If it lists several, join them with `;`."


def _joined_classes(label: Column) -> Iterator[str]:
    """Notices labels that seem to list classes. Reading refuses the plain cases."""
    if len(label.known) > 4 * MOST_CATEGORIES:
        return
    classes = {name_key(value) for value in label.known}
    joined = [
        value
        for value in label.known
        if as_number(value) is None and len(value) <= _LONGEST_LABEL and _joins(value, classes)
    ]
    if joined:
        yield (
            f"{len(joined)} of the {len(label.known)} labels, such as {quoted(joined[0])}, seem to "
            "name several classes. Each becomes a class of its own, unless you use "
            "--task multi-label."
        )


def _joins(value: str, classes: set[str]) -> bool:
    are_classes = [name_key(part) in classes for part in parts_of(value)]
    if ("&" in value and any(are_classes)) or (len(are_classes) > 1 and all(are_classes)):
        return True
    starts = [0]  # Where a class may begin: after another class, and whatever joins them.
    for joiner in _ANY_JOINER.finditer(value):
        if any(name_key(value[start : joiner.start()]) in classes for start in starts):
            starts.append(joiner.end())
    return any(name_key(value[start:]) in classes for start in starts[1:])


def _notices_of_categories(column: Column) -> Iterator[str]:
    values = [value for value in column.known if not is_missing_text(value)]
    texts = [value for value in values if as_number(value) is None]
    consequence = "Each value becomes a category, and any other will be refused."
    if form := measurement_format(values):
        description, advice = form
        yield f"{description} {consequence} {advice}"
    elif len(texts) < len(values) - 1:
        # Beside yes and no, a word such as "metastatic" is plainly a third answer.
        has_numbers = any(re.search(r"\d", value) for value in values if value not in texts)
        odd = [text for text in texts if has_numbers or text.casefold() in _GAP_LIKE]
        if odd:
            yield (
                f"it holds {quoted(odd[0])} beside numbers, or beside yes and no. {consequence} "
                "If that stands for a missing value, leave those cells empty."
            )


def _notices_of_numbers(
    column: Column, beside: Sequence[Column], is_training: Flags
) -> Iterator[str]:
    values = measurements(column, beside)
    is_known = ~np.isnan(values)
    known, training = values[is_known], values[is_known & is_training]
    if not len(known):
        return
    yield from _codes_among(known)
    if not len(training):
        yield "no training row has a value, so the model cannot learn from it."
    elif not np.ptp(training):
        return
    elif training.std() < 30 * _RESOLUTION * np.abs(training).mean():
        yield (
            "its training values differ only from about their sixth digit on, and a model keeps "
            "seven. If the differences matter, subtract a starting value."
        )
    elif np.abs(known - training.mean()).max() > _SWAMPING * training.std():
        yield (
            f"it hardly varies in the training rows ({training.min():.6g} to {training.max():.6g})"
            ", and lies far outside that range in others, where it will swamp every other feature."
        )


def _notices_of_codes(column: Column, beside: Sequence[Column]) -> Iterator[str]:
    values = measurements(column, beside)
    yield from _codes_among(values[~np.isnan(values)])


def _codes_among(known: NDArray[np.float64]) -> Iterator[str]:
    for code in _codes_for_missing(known):
        yield (
            f"{code:.15g}, in {np.sum(known == code)} row(s), stands apart from the other values, "
            "and is used as a number. If it means that there is none, leave those cells empty."
        )


def _codes_for_missing(known: NDArray[np.float64]) -> Iterator[float]:
    """Values like 999 or -1 that lie apart from the rest; and any that repeats, very far apart."""
    distinct, counts = np.unique(known, return_counts=True)
    # Tables use several codes at once, such as -999 and -998, so none is measured by the others.
    ends = {*distinct[:3].tolist(), *distinct[-3:].tolist()}
    codes = [value for value in sorted(ends) if _CODE.fullmatch(f"{value:.15g}")]
    rest = distinct[~np.isin(distinct, codes)]
    if len(rest) < 2:
        return
    span, step = rest[-1] - rest[0], np.median(np.diff(rest))
    for code in codes:
        gap = max(rest[0] - code, code - rest[-1])
        is_alone_below_zero = code < 0 <= rest[0] and gap > 3 * step
        if is_alone_below_zero or (gap > span / 2 and gap > 3 * step):
            yield code
    if len(rest) > _MANY_VALUES:
        for end, others in ((rest[0], rest[1:]), (rest[-1], rest[:-1])):
            is_far = np.abs(others - end).min() > 10 * np.ptp(others)
            if is_far and counts[distinct == end].item() > 1:
                yield float(end)
