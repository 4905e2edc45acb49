import csv

import pytest

from tests.support.databases import cases_url, postgres, postgres_url  # noqa: F401


@pytest.fixture
def export(run_command, tmp_path):
    """Exports a store to a new folder, and returns that with the rows of its labels.csv."""

    def run(url, *flags):
        out = tmp_path / f"export-{len(list(tmp_path.glob('export-*')))}"
        finished = run_command("cases", "export", "--cases", url, "--out", out, *flags)
        assert finished.code == 0, finished.err
        with (out / "labels.csv").open(newline="", encoding="utf-8") as file:
            return out, list(csv.DictReader(file))

    return run
