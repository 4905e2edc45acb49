"""WBCAtt (Tsutsui et al., 2023): attributes for the blood cells of PBC (Acevedo et al., 2020)."""

from pathlib import Path

from conceptserve_dataio._columns import SPLITS, texts_of
from conceptserve_dataio._tables import read_table
from ._download import Download, Sample, find

_IMAGES = "PBC_dataset_normal_DIB"
_NOT_CONCEPTS = ("img_name", "label", "path")


def read_wbcatt(source: Path) -> Download:
    """The official splits, from a folder that holds the three tables and PBC's images."""
    tables = [read_table(find(source, f"pbc_attr_v1_{s}.csv"), _NOT_CONCEPTS) for s in SPLITS]
    columns = [column.name for column in tables[0].columns if column.name not in _NOT_CONCEPTS]
    samples = []
    for split, table in zip(SPLITS, tables, strict=True):
        cells = (texts_of(table.require(n, "WBCAtt has")) for n in ("path", "label", *columns))
        for path, label, *concepts in zip(*cells, strict=True):
            samples.append(Sample(path.removeprefix(f"{_IMAGES}/"), label, split, concepts))
    return Download(find(source, _IMAGES), columns, samples)
