"""The settings of a training run."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from conceptserve_runtime._inputs import ImageInput

DEFAULT_BACKBONE = ImageInput.default_backbone

Augment = Literal["none", "standard", "rotations", "paper"]


class TrainConfig(BaseModel):
    """What to train, and how. A setting left as None is chosen to suit the data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    family: str = "mixcem"
    #: The family's own settings, such as MixCEM's `residual_dropout`.
    options: dict[str, Any] = Field(default_factory=dict)

    #: A file, or the names, of the concepts to train on. By default, all.
    concepts: Path | tuple[str, ...] | None = None
    #: For a table with no images: the input columns.
    features: tuple[str, ...] = ()
    #: Columns of labels.csv to leave out.
    ignore: tuple[str, ...] = ()
    #: The encoding of labels.csv and of the list of concepts. UTF-8, or else Windows-1252.
    encoding: str | None = None

    #: `timm/NAME`, `torchvision/NAME`, or a timm name alone.
    backbone: str = DEFAULT_BACKBONE
    #: A local file with the backbone's weights, in place of a download.
    weights: Path | None = None
    #: False starts from random weights.
    pretrained: bool = True
    #: Trains only what follows the backbone, on cached features, without augmentation.
    freeze_backbone: bool = False
    #: The hidden layers of the MLP that reads a table.
    hidden_layers: tuple[int, ...] = Field(default=(128, 128), min_length=1)

    #: 128 when fine-tuning; the backbone's own size when it is frozen or accepts no other.
    image_size: int | None = Field(default=None, ge=8, le=4096)
    resize: Literal["stretch", "shorter_side", "none"] = "stretch"
    #: "standard" mirrors and shifts. "rotations" adds quarter turns, for pictures with no "up".
    #: "paper" is the MixCEM authors' colour jitter, random crop and mirror.
    augment: Augment = "standard"

    #: 5 when fine-tuning and 40 otherwise; more on small data, which needs the steps.
    epochs: int | None = Field(default=None, ge=1)
    #: For each device.
    batch_size: int = Field(default=32, ge=2)
    #: "adamw" follows one cycle that peaks at `learning_rate`. "sgd" has momentum 0.9, and falls
    #: tenfold after ten epochs without a better training loss.
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = Field(default=2e-3, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    #: Dropout on the backbone's features. 0.4 if it is frozen, in place of augmentation; else 0.
    feature_dropout: float | None = Field(default=None, ge=0, lt=1)
    #: Stops after this many epochs without a better validation loss. None never stops early.
    patience: int | None = Field(default=15, ge=1)
    #: Keeps the weights with the best validation loss, or the last ones.
    keep: Literal["best", "last"] = "best"

    #: Weights each class by the inverse of its frequency.
    class_weights: bool = False
    #: "balanced" weights a concept's positives by negatives / positives; "paper" its whole term.
    concept_weights: Literal["none", "balanced", "paper"] = "none"

    seed: int = Field(default=0, ge=0, lt=2**32)
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    #: More than one trains with DDP: that many GPUs, or that many processes on the CPU.
    devices: int = Field(default=1, ge=1)
    #: "auto" runs the backbone in bf16 where the hardware does that natively.
    precision: Literal["auto", "fp32", "bf16"] = "auto"
