"""Trains and exports a comparison's models in one folder, and reuses what is already there."""

import logging
from pathlib import Path

import torch

from conceptserve_export._bundling import build, manifest_of, splits_of
from conceptserve_export._graphs import Backbone
from conceptserve_export._guard import with_extremity
from conceptserve_runtime._bundle import MANIFEST_FILE, write_bundle
from conceptserve_runtime._common import InvalidInputError
from conceptserve_train import Run, TrainConfig, train
from conceptserve_train._data import weights_digest
from conceptserve_train._runs import WEIGHTS_FILE
from ._contenders import BLACK_BOX, Contender, searched_values

_log = logging.getLogger(__name__)


class Workshop:
    """`folder` gets `runs/` and `bundles/`, with an entry `NAME-SEED` for each model."""

    def __init__(self, data: Path, folder: Path) -> None:
        self._data, self._folder = data, folder
        self._backbone: Backbone | None = None

    def choose(self, contender: Contender) -> TrainConfig:
        """The candidate with the largest area under its validation curve, as in the paper."""
        if len(contender.candidates) == 1:
            return contender.candidates[0]
        figure = "task_accuracy" if contender.name == BLACK_BOX else "curve_auc"
        scores = []
        for number, config in enumerate(contender.candidates):
            run = self._train(f"search/{contender.name}-{number}", config)
            scores.append(run.metrics["validation"][figure])
            values = searched_values(config, contender.searched)
            _log.info("%s with %s: %s %.4f", contender.name, values, figure, scores[-1])
        return contender.candidates[int(torch.tensor(scores).argmax())]

    def bundle(self, name: str, config: TrainConfig) -> Path:
        """The fp32 bundle of a model, trained and exported if it is not yet."""
        run, folder = self._train(name, config), self._folder / "bundles" / name
        written, trained = folder / MANIFEST_FILE, run.path / WEIGHTS_FILE
        if written.exists() and written.stat().st_mtime_ns > trained.stat().st_mtime_ns:
            return folder
        manifest, splits = manifest_of(run, name, "fp32"), splits_of(run, self._data)
        network = with_extremity(run._network, splits.train)
        module, last = network.backbone.eval(), self._backbone
        if last is None or not last.is_of(weights_digest(module), manifest):
            last = Backbone(module, manifest, splits.train, frozen=config.freeze_backbone)
        self._backbone = last
        write_bundle(build(network, manifest, last, splits).bundle, folder)
        return folder

    def _train(self, name: str, config: TrainConfig) -> Run:
        folder = self._folder / "runs" / name
        try:
            return train(self._data, folder, config)
        except InvalidInputError as error:
            if error.reason != "OUTPUT_EXISTS":
                raise
            raise InvalidInputError(
                f"{folder} was trained with other settings or data. Delete it, or choose "
                "another --work folder.",
                reason=error.reason,
            ) from None
