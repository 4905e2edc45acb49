"""From a checkpoint of the CEM authors' code (github.com/mateoespinosa/cem) to a bundle."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from conceptserve_evaluate._answers import Reader
from conceptserve_export._bundling import Exported, Splits, build, model_name
from conceptserve_export._graphs import Backbone
from conceptserve_runtime._bundle import Manifest, Precision, check_destination, write_bundle
from conceptserve_runtime._common import InvalidInputError, quoted
from conceptserve_train._data import folder_samples
from conceptserve_train._runs import Network
from ._backbones import load_backbone
from ._checkpoint import Checkpoint
from ._config import ImportConfig
from ._config_file import read_config
from ._families import fit_percentiles, load_family
from ._names import feature_names_of, schema_of
from ._synthetic import check_on_synthetic_inputs

_log = logging.getLogger(__name__)


def import_checkpoint(
    weights: str | os.PathLike[str],
    config: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    precision: Precision = "fp32",
    data: str | os.PathLike[str] | None = None,
    name: str | None = None,
    encoding: str | None = None,
) -> Exported:
    """Writes a CBM, CEM, IntCEM or MixCEM of the authors' code as a bundle.

    `config`, a JSON file or its content, states what the checkpoint does not. With `data`, the
    bundle gets the guard and is checked on validation data; without, on synthetic inputs.
    """
    if precision not in get_args(Precision):
        raise InvalidInputError(f"The precision is fp32, fp16 or int8, not {quoted(precision)}.")
    check_destination(folder := Path(out))
    stated = read_config(config)
    if data is None:
        _refuse_what_needs_data(stated, precision)

    checkpoint = Checkpoint(Path(weights))
    schema = schema_of(stated, checkpoint)
    trunk = load_backbone(stated, checkpoint)
    family_name, family = load_family(stated, checkpoint, schema, trunk)
    checkpoint.review_unused()
    network = Network(trunk.module, family, trunk.width).eval()
    manifest = Manifest(
        **schema.model_dump(),
        name=model_name(name, folder),
        family=family_name,
        precision=precision,
        preprocessing=stated.preprocessing.for_manifest() if stated.preprocessing else None,
        feature_names=feature_names_of(stated, trunk.features),
    )

    _log.info("Importing %s as %s in %s.", weights, family_name, precision)
    splits = None if data is None else _splits(Path(data), manifest, stated, encoding)
    if splits and stated.lacks_percentiles:
        fit_percentiles(network, splits.train)
    backbone = Backbone(network.backbone, manifest, splits.train if splits else None)
    built = build(network, manifest, backbone, splits)
    parity = built.parity or check_on_synthetic_inputs(network, built.graphs)
    write_bundle(built.bundle, folder)
    return Exported(folder, parity, built.corrections)


def _refuse_what_needs_data(config: ImportConfig, precision: Precision) -> None:
    if precision == "int8":
        raise InvalidInputError(
            "int8 is calibrated on training inputs. Give them with --data.", reason="DATA_MISSING"
        )
    if config.lacks_percentiles:
        raise InvalidInputError(
            "A logit CBM is corrected to percentiles of its training logits, which a checkpoint "
            "does not hold. State 'active_intervention_values' and 'inactive_intervention_values' "
            "in the config, or give the training data with --data.",
            reason="INVALID_CONFIG",
        )


def _splits(folder: Path, manifest: Manifest, config: ImportConfig, encoding: str | None) -> Splits:
    try:
        data = Reader.of(manifest, encoding)(folder)
    except InvalidInputError as error:
        keys = ["class_names", "concept_names", *["feature_names"] * bool(manifest.feature_names)]
        unnamed = [key for key in keys if getattr(config, key) is None]
        if not unnamed or error.reason not in ("MISSING_COLUMN", "UNKNOWN_CLASS"):
            raise
        # Matching by position would be a guess, and a wrong one would go unnoticed.
        raise InvalidInputError(
            f"{error} Data is matched by name: list {', '.join(map(repr, unnamed))} in the config, "
            "in the order that the model was trained with.",
            reason=error.reason,
        ) from None
    train, val = (folder_samples(data.split(s), manifest.preprocessing) for s in ("train", "val"))
    return Splits(train, val)
