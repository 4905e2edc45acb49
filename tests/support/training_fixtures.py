"""Runs that the tests of training, export and evaluation share."""

from contextlib import suppress
from functools import cache

import pytest

from tests.support.training import (
    FEATURES,
    TINY_BACKBONE,
    WARD_FEATURES,
    image_folder,
    table_folder,
    ward_folder,
)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONCEPTSERVE_CACHE", str(tmp_path_factory.mktemp("cache")))
        # Models this small gain nothing from threads.
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def one_table_of_onnx_operators():
    """PyTorch builds the same table for every graph, which is nearly half of a small export."""
    with pytest.MonkeyPatch.context() as patch:
        with suppress(ImportError, AttributeError):  # It is private: without it, tests are slower.
            from torch.onnx._internal.exporter._registration import ONNXRegistry

            remembered = staticmethod(cache(ONNXRegistry.from_torchlib))
            patch.setattr(ONNXRegistry, "from_torchlib", remembered)
        yield


@pytest.fixture(scope="session")
def table_data(tmp_path_factory):
    return table_folder(tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="session")
def image_data(tmp_path_factory):
    return image_folder(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="session")
def table_run(table_data, tmp_path_factory):
    from conceptserve_train import TrainConfig, train

    config = TrainConfig(features=FEATURES, epochs=8, hidden_layers=(32,), learning_rate=0.01)
    return train(table_data, tmp_path_factory.mktemp("runs") / "table", config)


@pytest.fixture(scope="session")
def image_run(image_data, tmp_path_factory):
    from conceptserve_train import TrainConfig, train

    config = TrainConfig(**TINY_BACKBONE, epochs=10, batch_size=16, learning_rate=0.005)
    return train(image_data, tmp_path_factory.mktemp("runs") / "images", config)


@pytest.fixture(scope="session")
def ward_run(tmp_path_factory):
    from conceptserve_train import TrainConfig, train

    config = TrainConfig(features=WARD_FEATURES, epochs=8, hidden_layers=(32,), learning_rate=0.01)
    folder = tmp_path_factory.mktemp("ward")
    return train(ward_folder(folder / "data"), folder / "run", config)


@pytest.fixture(scope="session")
def ward_bundle(ward_run):
    """A MixCEM named "ward", trained on rows with gaps."""
    from conceptserve_export import export

    return export(ward_run, ward_run.path.with_name("ward")).path
