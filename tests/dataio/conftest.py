import pytest


@pytest.fixture(scope="session")
def folder_with(tmp_path_factory):
    """Makes a data folder whose labels.csv has the given lines."""

    def make(*lines, encoding="utf-8"):
        folder = tmp_path_factory.mktemp("data")
        (folder / "labels.csv").write_bytes("\n".join(lines).encode(encoding))
        return folder

    return make
