"""One server with a model of each task and of each input, a case store and an audit log."""

import shutil

import pytest

from tests.support import inputs, tasks
from tests.support.servers import server_process

#: The models' names.
NAMES = (*tasks.KINDS, "text", "signal", "graph", "image-row")


def built(name):
    """A model's `bundle`, `data` and `run`."""
    is_task = name in tasks.KINDS
    return tasks.task_bundle(name) if is_task else inputs.input_bundle(name.replace("-", "+"))


def given(name):
    """One input of a model, as the keywords of `predict`."""
    return {"features": dict(tasks.ROW)} if name in tasks.KINDS else built(name).given


@pytest.fixture(scope="session")
def every_kind(tmp_path_factory):
    """Also has the paths `cases` and `audit_log`. Tests keep apart by their case ids."""
    folder = tmp_path_factory.mktemp("every-kind")
    for name in NAMES:
        shutil.copytree(built(name).bundle, folder / "models" / name)
    stores = {"cases": folder / "cases.db", "audit_log": folder / "audit.jsonl"}
    with server_process(folder / "models", http_port=0, min_confidence=0.9, **stores) as running:
        vars(running).update(stores)
        yield running
