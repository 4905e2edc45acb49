"""`manifest.json`: everything about a bundle that its graphs do not say."""

import hashlib
import json
from collections.abc import Callable
from functools import cached_property
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ._captioning import CAPTIONER_FILES, Captioning
from ._formats import TOKENIZER_FILE, GraphFormat, SignalFormat, TextFormat
from ._operating import FeatureRange, Referral, Threshold
from ._preprocessing import Preprocessing
from ._schema import Schema

FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.json"
ENCODER_FILE = "encoder.onnx"
HEAD_FILE = "head.onnx"
SELFTEST_FILE = "selftest.npz"
HASHED_FILES = (ENCODER_FILE, HEAD_FILE, SELFTEST_FILE)

#: The features that a manifest can require, each with the test of whether a bundle uses it. A new
#: field is listed here if a reader that ignored it would give wrong answers.
REQUIREMENTS: dict[str, Callable[["Manifest"], object]] = {
    "missing-values": lambda manifest: manifest.allow_missing,
    "image-edition-2": lambda manifest: getattr(manifest.preprocessing, "edition", 1) == 2,
    "thresholds": lambda manifest: manifest.thresholds,
    "referral": lambda manifest: manifest.referral,
    "allowed-ranges": lambda manifest: any(
        (limits.min, limits.max) != (None, None) for limits in manifest.feature_ranges.values()
    ),
    "task-grade": lambda manifest: manifest.task == "grade",
    "task-multi-label": lambda manifest: manifest.task == "multi-label",
    "task-number": lambda manifest: manifest.task == "number",
    "input-text": lambda manifest: manifest.text,
    "input-signal": lambda manifest: manifest.signal,
    "input-graph": lambda manifest: manifest.graph,
    "input-with-row": lambda manifest: manifest.feature_names and manifest._main_inputs,
    "captioner": lambda manifest: manifest.captioner,
    "measured-concepts": lambda manifest: manifest.measured,
}
# Programs read these from the file. Any other field is left out while it has its default.
_ALWAYS_WRITTEN = (
    "format_version requires name family precision preprocessing feature_names extras rules "
    "concept_columns guard_head_weight selftest_tolerance files"
)

Precision = Literal["fp32", "fp16", "int8"]


class Rule(BaseModel):
    """A conjunction that the model uses for a class, with its record on the training data."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    label: str
    #: The concepts that it needs present, or absent.
    literals: dict[str, bool]
    #: The samples that it holds for, and the share of them that are of the class.
    support: int
    precision: float


class Control(BaseModel):
    """A model's validation accuracy, beside that of the same model with meaningless concepts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    #: What stood in for the concepts: random "words", or random "directions".
    random: str
    accuracy: float
    random_accuracy: float


class Manifest(Schema):
    """A bundle's schema, input, optional graph parts and checksums.

    A reader ignores a field that it does not know, so a new field needs no new format. It needs a
    default, which can never change, and perhaps an entry in `REQUIREMENTS`.
    """

    format_version: int = FORMAT_VERSION
    requires: tuple[str, ...] = ()
    name: str = Field(min_length=1, max_length=200)
    family: str
    precision: Precision = "fp32"
    # The encoder takes an image, a text, a signal or a graph; or a row; or one with the other.
    preprocessing: Preprocessing | None = None
    text: TextFormat | None = None
    signal: SignalFormat | None = None
    graph: GraphFormat | None = None
    feature_names: tuple[str, ...] = ()
    # For a model of texts that also takes a picture, and reads a sentence about it.
    captioner: Captioning | None = None
    # Whether the encoder imputes a feature that is NaN.
    allow_missing: bool = False
    # Which draw of the splits it was trained with, so that it is tested on other rows.
    stable_splits: bool = False
    # The optional graph inputs and outputs that this bundle has.
    extras: tuple[str, ...] = ()
    # For a model that answers through rules.
    rules: tuple[Rule, ...] = ()
    # For a model that follows a person's rules: each class's expression, as it was written.
    logic: dict[str, str] = Field(default_factory=dict)
    # For a model with a fixed book: each class's rules, with a 1, a 0 or a - for each concept.
    rule_book: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    # For a causal model: each edge's cause and effect, and whether a person gave the graph.
    causes: tuple[tuple[str, str], ...] = ()
    causes_given: bool = False
    # For a model with a sparse label layer: each class's weights that are not zero.
    label_weights: dict[str, dict[str, float]] = Field(default_factory=dict)
    # For a model whose concepts each read a few columns of a table: which.
    concept_columns: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    # For concepts that were learned with no labels: the AUC of each that export had labels for.
    concept_checks: dict[str, float] = Field(default_factory=dict)
    control: Control | None = None
    # Any other concept for which export found no label at all.
    never_labelled: tuple[str, ...] = ()
    # In a guarded answer, the corrected head's weight against that of Bayes' rule.
    guard_head_weight: float = Field(default=0.5, ge=0, le=1)
    # How likely the model is to be reliable on a flagged input. None in format 1.
    flagged_reliability: float | None = Field(default=None, gt=0, lt=1)
    # The first whose class reaches it gives the decision. For multi-label, each class has one.
    thresholds: tuple[Threshold, ...] = ()
    referral: Referral | None = None
    # For a number: the share of its distribution that the interval leaves out at each end.
    interval_tail: float = Field(default=0.05, ge=0, le=0.5)
    # For a table's numeric features.
    feature_ranges: dict[str, FeatureRange] = Field(default_factory=dict)
    # How far a probability in the self-test may be from the stored one.
    selftest_tolerance: float = Field(default=1e-3, gt=0, lt=1)
    files: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_input(self) -> Self:
        if self._main_inputs > 1 or not (self._main_inputs or self.feature_names):
            raise ValueError(
                "a model takes either images (`preprocessing`), `text`, `signal` or `graph`, or "
                "`feature_names`, or one of the first four with `feature_names`"
            )
        return self

    @property
    def _main_inputs(self) -> int:
        formats = self.preprocessing, self.text, self.signal, self.graph
        return sum(each is not None for each in formats)

    @property
    def unchecked_concepts(self) -> tuple[str, ...]:
        """The concepts that no labels have shown to mean what their names say."""
        unchecked = self._unsupervised.difference(self.concept_checks).union(self.never_labelled)
        return tuple(name for name in self.concepts if name in unchecked)

    @property
    def file_names(self) -> tuple[str, ...]:
        """The files that the bundle must have beside its manifest."""
        of_text = (TOKENIZER_FILE,) if self.text else ()
        return *HASHED_FILES, *of_text, *(CAPTIONER_FILES if self.captioner else ())

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        named, classes = {threshold.label for threshold in self.thresholds}, set(self.classes)
        if not (named <= classes if self.task == "multi-label" else named < classes):
            raise ValueError("`thresholds` must name classes of the model, and not all of them")
        if not self.feature_ranges.keys() <= set(self.feature_names):
            raise ValueError("`feature_ranges` names a feature that the model does not have")
        return self

    def to_json(self) -> str:
        """Returns the content of `manifest.json`."""
        written = {*self.model_dump(exclude_defaults=True), *_ALWAYS_WRITTEN.split()}
        return self.model_dump_json(indent=2, include=written) + "\n"

    @cached_property
    def digest(self) -> str:
        """A hash that covers every file of the bundle, but not the model's name."""
        content = self.model_dump_json(exclude={"name", "format_version"}, exclude_defaults=True)
        return hashlib.sha256(content.encode()).hexdigest()

    @cached_property
    def model_id(self) -> str:
        """Hashes the head and the schema, so every precision of one run shares its states."""
        groups = [[group.name, group.concepts, group.exclusive] for group in self.groups]
        scales = [[name, each.values, each.levels] for name, each in self.measured.items()]
        identity = json.dumps([self.files[HEAD_FILE], self.classes, self.concepts, groups, *scales])
        return hashlib.sha256(identity.encode()).hexdigest()[:32]
