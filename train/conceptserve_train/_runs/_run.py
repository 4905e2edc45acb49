"""A run: its network, and its folder of `config.json`, `metrics.json`, `weights.safetensors`."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError, field_validator
from torch import Tensor, nn

from conceptserve_runtime._bundle import (
    AllowedRange,
    Captioning,
    GraphFormat,
    Manifest,
    Preprocessing,
    Schema,
    SignalFormat,
    TextFormat,
)
from conceptserve_runtime._common import (
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    describe_invalid,
    replace_file,
)
from conceptserve_runtime._inputs import InputKind, RowInput, input_column, input_kind
from conceptserve_train import _backbones
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Given
from conceptserve_train._families import EARLIER_OPTIONS, Family, family_options, find_family
from conceptserve_train._recipes import Recipe, recipe_for

RUN_FORMAT_VERSION = 2
CONFIG_FILE = "config.json"
METRICS_FILE = "metrics.json"
WEIGHTS_FILE = "weights.safetensors"
# Exists only while the run is unfinished.
CHECKPOINT_FILE = "checkpoint.ckpt"


class Network(nn.Module):
    """A whole model: input -> backbone -> neck -> h -> family."""

    def __init__(self, backbone: nn.Module, family: Family, width: int) -> None:
        super().__init__()
        self.backbone, self.width = backbone, width
        # Fitted to a frozen backbone's features, whose scale training cannot adjust.
        self.neck = _backbones.Standardise(width)
        self.family = family

    def forward(self, inputs: Given) -> tuple[Tensor, Tensor]:
        """The encoder's `concept_probs` and `context`."""
        return self.family.encode(self.neck(self.backbone(inputs)))


def build_network(
    config: TrainConfig, schema: Schema, backbone: nn.Module, example: Given
) -> Network:
    """Adds the family to a backbone, whose width it learns by running the batch `example`."""
    family = find_family(config.family, config.options)
    options = family_options(config.family, config.options)
    try:
        with torch.no_grad():
            if isinstance(example, Tensor):
                backbone = family._around(backbone, example, schema, options)
            width = backbone.eval()(example).shape[1]
    except (RuntimeError, AssertionError, ValueError, AttributeError) as error:
        shape = (example if isinstance(example, Tensor) else example[0]).shape
        raise InvalidInputError(
            f"The backbone does not turn inputs of the shape {list(shape[1:])} into one "
            f"tensor of features: {error}",
            reason="BACKBONE_MISMATCH",
        ) from error
    return Network(backbone, family(schema, width, options), width)


class RunRecord(BaseModel, frozen=True, extra="forbid"):
    """`config.json`: every setting, defaults included, so that a later release reads it alike."""

    format_version: int = RUN_FORMAT_VERSION
    config: TrainConfig
    task: Schema
    preprocessing: Preprocessing | None = None
    text: TextFormat | None = None
    signal: SignalFormat | None = None
    graph: GraphFormat | None = None
    feature_names: tuple[str, ...] = ()
    #: What wrote the texts, if `data caption` made them from pictures.
    captioner: Captioning | None = None
    #: What builds the backbone again, where its name would need a download.
    architecture: dict[str, Any] = Field(default_factory=dict)
    #: The SHA-256 of each file that the input needs, such as a tokenizer, in the run's folder.
    files: dict[str, str] = Field(default_factory=dict)
    #: Whether the backbone is the user's own module, which only their code can rebuild.
    own_backbone: bool
    #: The data folder; None for a user's Datasets.
    data: Path | None
    #: Of the training rows' labels and concepts.
    truth_digest: str
    #: Of all else that decides the weights, by name. A run begun in format 1 has none.
    digests: dict[str, str] = Field(default_factory=dict)
    #: Whether the backbone imputes a feature that is NaN.
    allow_missing: bool = False
    #: What the file in `config.ranges` said.
    ranges: dict[str, AllowedRange] = Field(default_factory=dict)
    #: The data folders after the first.
    more_data: tuple[Path, ...] = ()
    #: Whether its drawn splits are those in which a row keeps its place as others are added.
    stable_splits: bool = False

    @field_validator("config")
    @classmethod
    def _with_earlier_options(cls, config: TrainConfig) -> TrainConfig:
        earlier = EARLIER_OPTIONS.get(config.family, {})
        return config.model_copy(update={"options": {**earlier, **config.options}})


def blank_inputs(model: RunRecord | Manifest) -> Tensor:
    """Returns a blank batch of two in the shape of the encoder's input, without a row beside it."""
    return torch.from_numpy(input_kind(model).parts[0].blank(2))


def blank_example(kind: InputKind) -> Given:
    """Returns a blank batch of two, as the backbone takes it."""
    parts = [torch.from_numpy(part.blank(2)) for part in kind.parts]
    return parts[0] if len(parts) == 1 else parts


def _recipe_of(record: RunRecord, own: nn.Module | None) -> Recipe:
    """Returns the recipe that a run was trained by."""
    row = RowInput(record.feature_names, allow_missing=record.allow_missing)
    return recipe_for(input_column(record), row, own)


@dataclass(frozen=True)
class Run:
    """A finished training run, which `conceptserve_export.export` turns into a bundle.

    Attributes:
        path: Its folder.
        metrics: `validation` holds the final figures, and `epochs` each epoch's.
    """

    path: Path
    metrics: dict[str, Any]
    _record: RunRecord = field(repr=False)
    _network: Network = field(repr=False)
    _input: InputKind = field(repr=False)
    _datasets: Datasets | None = field(default=None, repr=False)


def load_run(path: str | os.PathLike[str], *, backbone: nn.Module | None = None) -> Run:
    """Opens a finished run.

    Args:
        path: The run's folder.
        backbone: For a run that was trained with your own module, that module again.

    Returns:
        The run, with its weights loaded.

    Raises:
        ConceptError: If the run is missing, unfinished or damaged, or needs `backbone`.
    """
    folder = Path(path)
    record, weights = read_record(folder), folder / WEIGHTS_FILE
    if not weights.exists():
        raise PreconditionError(
            f"The run {folder} is unfinished. Repeat its `train` command to resume it.",
            reason="RUN_UNFINISHED",
        )
    if record.own_backbone and backbone is None:
        raise InvalidInputError(
            f"The run {folder} was trained with your own nn.Module. Open it from Python, with "
            "load_run(path, backbone=module).",
            reason="BACKBONE_NEEDED",
        )
    kind = input_kind(record, files=_input_files(folder, record))
    wrapped = _recipe_of(record, backbone).rebuild(record.config, kind, record.architecture)
    network = build_network(record.config, record.task, wrapped, blank_example(kind))
    _backbones.load_weights(network, _backbones.read_weights(weights), str(weights))
    return Run(folder, _read_json(folder / METRICS_FILE), record, network.eval(), kind)


def _input_files(folder: Path, record: RunRecord) -> dict[str, bytes]:
    paths = {name: folder / Path(name).name for name in record.files}
    files = {name: path.read_bytes() for name, path in paths.items() if path.is_file()}
    for name, digest in record.files.items():
        if name not in files or hashlib.sha256(files[name]).hexdigest() != digest:
            raise _damaged(
                paths[name], "it is missing, or not the one that the run was trained with"
            )
    return files


def read_record(folder: Path) -> RunRecord:
    """Reads a run's `config.json`, and none of its weights."""
    path = folder / CONFIG_FILE
    if not path.is_file():
        cause = f"it has no {CONFIG_FILE}" if folder.is_dir() else "there is no such folder"
        raise NotFoundError(f"{folder} is not a training run: {cause}.", reason="RUN_MISSING")
    fields = _read_json(path)
    version = fields.get("format_version")
    if isinstance(version, int) and version > RUN_FORMAT_VERSION:
        raise PreconditionError(
            f"{folder} has run format {version}, and this release reads up to "
            f"{RUN_FORMAT_VERSION}. Upgrade conceptserve.",
            reason="RUN_TOO_NEW",
        )
    try:
        return RunRecord.model_validate(fields)
    except ValidationError as error:
        raise _damaged(path, describe_invalid(error)) from None


def started_run(folder: Path) -> RunRecord | None:
    """The run in `folder`, if it has trained for an epoch or more."""
    is_begun = (folder / CONFIG_FILE).exists() and any(map(Path.exists, _results(folder)))
    return read_record(folder) if is_begun else None


def open_for_training(
    folder: Path, record: RunRecord, files: Mapping[str, bytes], *, overwrite: bool
) -> None:
    """Starts a run, or accepts an earlier one with the same settings and data."""
    if (folder / CONFIG_FILE).exists():
        earlier = read_record(folder)  # Raises for a folder that is not ours to overwrite.
        if overwrite:
            for path in _results(folder, earlier.files):
                path.unlink(missing_ok=True)
        elif any(map(Path.exists, _results(folder))):
            if record.digests.get("phrases", "") == earlier.digests.get("phrases"):
                record = record.model_copy(update={"task": earlier.task})  # The ones that it kept.
            if changed := _differences(earlier, record):
                raise _output_exists(folder, f"a run with {changed}. Use --overwrite to replace it")
            renewed = {"data", "more_data", "config", "ranges"}
            if earlier.model_dump(include=renewed) == record.model_dump(include=renewed):
                return
    elif folder.is_file() or any(map(Path.exists, _results(folder, files))):
        raise _output_exists(folder, "files that are not a run's")
    replace_file(folder / CONFIG_FILE, record.model_dump_json(indent=2).encode())
    for name, content in files.items():
        replace_file(folder / name, content)


def finish_run(folder: Path, record: RunRecord, network: Network, metrics: dict[str, Any]) -> None:
    """Writes the metrics and then the weights, which mark the run as finished."""
    if record.config.concept_texts:  # Some of its phrases may have been left out.
        replace_file(folder / CONFIG_FILE, record.model_dump_json(indent=2).encode())
    replace_file(folder / METRICS_FILE, json.dumps(metrics, indent=2).encode())
    tensors = {name: value.contiguous().clone() for name, value in network.state_dict().items()}
    replace_file(folder / WEIGHTS_FILE, safetensors.torch.save(tensors))
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)


def _results(folder: Path, others: Iterable[str] = ()) -> list[Path]:
    names = (WEIGHTS_FILE, METRICS_FILE, CHECKPOINT_FILE, *others)
    return [folder / Path(name).name for name in names]


def _differences(earlier: RunRecord, later: RunRecord) -> str:
    settings = [name for name, value in earlier.config if value != getattr(later.config, name)]
    # Another encoding matters only if it changes what is read. Ranges change no weight. The
    # input may be named, or found by itself. What the two files said is among the options.
    idle = ["encoding", "ranges", "logger", "input", "logic", "graph"]
    # An option that a later release added was at its default.
    name, options = later.config.family, later.config.options
    if earlier.config.family == name and earlier.config.options.keys() < options.keys():
        filled = family_options(name, earlier.config.options).model_dump(mode="json")
        idle += ["options"] * (filled == options)
    for stated in ("rules", "edges") if earlier.config.family == name else ():
        if (earlier.config.options.get(stated) or None) != (options.get(stated) or None):
            return f"different {stated}"
    if named := [f"`{name}`" for name in settings if name not in idle]:
        return f"a different {' and '.join(named)}"
    if earlier.digests.get("phrases") != later.digests.get("phrases"):
        return "different phrases or classes"
    aside = {"format_version", "config", "data", "more_data", "digests", "ranges"}
    if earlier.model_dump(exclude=aside) != later.model_dump(exclude=aside):
        return "a different data set or backbone"
    parts = [name for name, digest in earlier.digests.items() if later.digests.get(name) != digest]
    return f"different {' and '.join(parts)}" if parts else ""


def _read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise _damaged(path, str(error)) from None
    if not isinstance(fields, dict):
        raise _damaged(path, "it is not a JSON object")
    return fields


def _damaged(path: Path, cause: str) -> PreconditionError:
    return PreconditionError(f"{path} is damaged, or not a run's: {cause}.", reason="RUN_DAMAGED")


def _output_exists(folder: Path, content: str) -> InvalidInputError:
    return InvalidInputError(
        f"{folder} already holds {content}, or choose another --out.", reason="OUTPUT_EXISTS"
    )
