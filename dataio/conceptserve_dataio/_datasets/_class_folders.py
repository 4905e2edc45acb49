"""Reads a folder of class folders as the table that would describe it."""

import io
import logging
from collections import Counter
from pathlib import Path

from conceptserve_dataio._columns import INPUT_COLUMNS, SPLIT_SPELLINGS, TRAIN
from conceptserve_dataio._tables import Table, csv_bytes, open_text, parse_table
from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_runtime._inputs import recording_files
from ._class_concepts import class_concepts_file
from ._folders import is_hidden, is_input_file, is_table_file, visible_files

_log = logging.getLogger(__name__)
# Stands where a message would name the table's file.
_SOURCE = "(class folders)"
_PRECEDENCE = {"image": 9, "signal": 3, "text": 1, "graph": 0.01}


def table_of_class_folders(folder: Path, encoding: str | None) -> Table | None:
    """Reads `CLASS/FILE` or `SPLIT/CLASS/FILE`, sorted by path. None if it is neither."""
    splits = _split_folders(folder)
    classes = [each for parent in splits or [folder] for each in _subfolders(parent)]
    files = [path for each in classes for path in visible_files(each)]
    inputs = {kind: [f for f in files if is_input_file(f, kind)] for kind in INPUT_COLUMNS}
    inputs["signal"] = [f for f in inputs["signal"] if not is_input_file(f, "text")]
    # A picture or a recording often has a text or JSON beside it, such as its annotation.
    kind = max(inputs, key=lambda each: len(inputs[each]) * _PRECEDENCE[each])
    depth, paths = 2 if splits else 1, [path.relative_to(folder) for path in inputs[kind]]
    sizes = Counter(path.parts[depth - 1] for path in paths)
    if len(sizes) < 2:
        return None

    _log.info("%s has no labels.csv, so its folders are the classes: %s.", folder, _listed(sizes))
    companions = (
        each for path in inputs[kind] if kind == "signal" for each in recording_files(path)
    )
    if others := {*files}.difference(inputs[kind], companions):
        _log.info("Left out %d other file(s), such as %s.", len(others), min(others))
    beside = (f for parent in (folder, *splits) for f in sorted(parent.iterdir()) if f.is_file())
    loose = [f for f in beside if is_input_file(f, kind) or is_table_file(f)]
    if loose := [f for f in loose if not is_hidden(f.name) and f != class_concepts_file(folder)]:
        _log.warning("Left out %d file(s) in no class folder, such as %s.", len(loose), loose[0])
    if empty := [each.name for each in classes if each.name not in sizes]:
        _log.warning("Left out the folder(s) %s, with no %s in them.", quoted(empty), kind)
    header = [kind, "label", "split"][: depth + 1]
    rows = ([_cell(folder, path, kind, encoding), *reversed(path.parts[:depth])] for path in paths)
    text = io.StringIO(csv_bytes([header, *rows]).decode(), newline="")
    return parse_table(folder / _SOURCE, text, header)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if each.is_dir() and not is_hidden(each.name))


def _split_folders(folder: Path) -> list[Path]:
    """The folders `train`, `val` and `test`, if the classes lie in those."""
    splits = {each: SPLIT_SPELLINGS.get(each.name.casefold()) for each in _subfolders(folder)}
    named = [each for each, split in splits.items() if split is not None]
    if TRAIN not in splits.values() and len(named) < len(splits):
        return []
    if not any(map(_subfolders, named)):
        return [] if len(named) < len(splits) else named  # "train" can be a class, beside "car".
    if others := [each.name for each in splits if each not in named]:
        raise InvalidInputError(
            f"{folder} has the split folder {quoted(named[0].name)}, and beside it "
            f"{quoted(others)}. Keep only train, val and test there, with the classes in them.",
            reason="UNKNOWN_SPLIT",
        )
    return named


def _cell(folder: Path, path: Path, kind: str, encoding: str | None) -> str:
    if (name := path.as_posix()) != name.encode(errors="replace").decode():
        raise InvalidInputError(
            f"The name {str(folder / path)!a} is not valid text. Rename it.", reason="INVALID_PATH"
        )
    if kind != "text":
        return name
    if not (text := open_text(folder / path, None, encoding).read()).strip():
        raise InvalidInputError(f"{folder / path} is empty. Delete it.", reason="EMPTY_CELL")
    return text


def _listed(sizes: Counter[str]) -> str:
    shown = [f"{quoted(name)} ({size})" for name, size in list(sizes.items())[:8]]
    return ", ".join(shown) + (f" and {len(sizes) - 8} more" if len(sizes) > 8 else "")
