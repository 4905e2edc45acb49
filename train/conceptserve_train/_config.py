"""The settings of a training run."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from conceptserve_runtime._bundle import TaskName
from conceptserve_runtime._inputs import ImageInput

Augment = Literal["none", "standard", "rotations", "stain", "paper"]


class TrainConfig(BaseModel):
    """What to train, and how. A setting left as None is chosen to suit the data.

    Attributes:
        family: The kind of concept model. With `concept_texts` it is "label-free" unless it is
            given, with `discover` "discovery", with `logic` "logic", and with `graph` "causal".
        options: The family's own settings, such as MixCEM's `residual_dropout`.
        task: What the label is: a "class", a "grade", "multi-label" or a "number".
        grades: The grades from the lowest, if their names do not tell the order.
        measured: The concept columns that hold numbers.
        concepts: A file, or the names, of the concepts to train on. By default all.
        fill_concepts: Whether a concept with few labels is estimated for the other rows, from
            their classes and features, and then trained on.
        concept_texts: A file of phrases, one a line, to take as the concepts. It needs no labels.
        vision_language_model: The Hugging Face name, or the folder, of the model that scores them.
        discover: How many concepts to find, with no labels and no phrases.
        logic: A file with a line `CLASS: EXPRESSION` for each class. "cmr" takes any number.
        graph: A file with a line `CAUSE -> EFFECT` for each edge. The label's name is `label`.
        input: The column of the input: "image", "text", "signal" or "graph". By default the first
            of these that the table has, unless there are `features`.
        features: The columns of a row: the whole input, or one beside `input`.
        ignore: Columns of labels.csv to leave out.
        encoding: That of labels.csv and of the list of concepts. UTF-8, or else Windows-1252.
        ranges: A table of the values that each feature or measured concept can have. A server
            refuses others.
        start_from: A finished run to continue from. It gives the model, and the open settings.
        teacher: A finished run of pictures, to distil into a lighter backbone. It gives the family,
            the classes and the concepts. The default `backbone` is then a small MobileNet.
        backbone: `timm/NAME`, `torchvision/NAME`, or a timm name alone; `hf/NAME` for the image
            tower of a vision-language model. For a text, a Hugging Face encoder's name or folder.
            For a signal "rocket" or "gru", and for a graph "gin" or "gin-max".
        weights: A local file with the backbone's weights, in place of a download.
        pretrained: False starts from random weights.
        freeze_backbone: Trains only what follows the backbone, on cached, unaugmented features.
        hidden_layers: The widths of a table's MLP, of a graph's rounds of message passing, or of a
            signal's recurrent layer. Unless they are given, a graph has three of 64, and a GRU 32.
        image_size: 128 when fine-tuning; the backbone's own if it is frozen or accepts no other.
        early_image_size: The size in the first epoch, from which the pictures grow. By default
            half of `image_size`, with 2,000 or more pictures and a backbone that takes that size.
        resize: Stretches to that size, scales the shorter side and crops, or only crops.
        augment: "standard" mirrors and shifts. "rotations" adds quarter turns, for pictures with
            no "up". "stain" adds to those another laboratory's dyes, lamp and microscope. "paper"
            is the MixCEM authors' colour jitter, random crop and mirror.
        max_tokens: Where a text is cut. 512, or fewer if the encoder reads no more.
        epochs: 5 when fine-tuning, 12 with a `teacher`, and 40 otherwise; more on small data,
            which needs the steps.
        batch_size: For each device.
        optimizer: "adamw" follows one cycle that peaks at `learning_rate`. "sgd" has momentum
            0.9, and falls tenfold after ten epochs without a better training loss.
        learning_rate: The optimizer's highest.
        backbone_learning_rate: The backbone's, if it differs, as a text encoder's does by default.
        weight_decay: The optimizer's. Unless it is given, 0.5 for a number from a table.
        feature_dropout: On the backbone's features. 0.4 if it is frozen, as augmentation; else 0.
        patience: Stops after this many epochs without a better validation loss; None never does.
        keep: The weights with the best validation loss, or the last ones.
        class_weights: Weights each class by the inverse of its frequency.
        concept_weights: "balanced" weights a concept's positives by negatives / positives;
            "paper" weights its whole term so.
        seed: For the starting weights, the order of the samples and the augmentation.
        accelerator: "auto" takes CUDA if there is a GPU.
        devices: More than one trains with DDP: that many GPUs, or that many processes on the CPU.
        precision: "auto" runs the backbone in bf16 where that is faster.
        logger: Where else to send the settings and each epoch's figures.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    family: str = "mixcem"
    options: dict[str, Any] = Field(default_factory=dict)

    task: TaskName = "class"
    grades: tuple[str, ...] = ()
    measured: tuple[str, ...] = ()
    concepts: Path | tuple[str, ...] | None = None
    fill_concepts: bool = True
    concept_texts: Path | None = None
    vision_language_model: str = "google/siglip-base-patch16-224"
    discover: int = Field(default=0, ge=0, le=256)
    logic: Path | None = None
    graph: Path | None = None
    input: Literal["image", "text", "signal", "graph"] | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    encoding: str | None = None
    ranges: Path | None = None

    start_from: Path | None = None
    teacher: Path | None = None
    backbone: str = ImageInput.default_backbone
    weights: Path | None = None
    pretrained: bool = True
    freeze_backbone: bool = False
    hidden_layers: tuple[int, ...] = Field(default=(128, 128), min_length=1)

    image_size: int | None = Field(default=None, ge=8, le=4096)
    early_image_size: int | None = Field(default=None, ge=8, le=4096)
    resize: Literal["stretch", "shorter_side", "none"] = "stretch"
    augment: Augment = "standard"
    max_tokens: int | None = Field(default=None, ge=8, le=8192)

    epochs: int | None = Field(default=None, ge=1)
    batch_size: int = Field(default=32, ge=2)
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = Field(default=2e-3, gt=0)
    backbone_learning_rate: float | None = Field(default=None, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    feature_dropout: float | None = Field(default=None, ge=0, lt=1)
    patience: int | None = Field(default=15, ge=1)
    keep: Literal["best", "last"] = "best"

    class_weights: bool = False
    concept_weights: Literal["none", "balanced", "paper"] = "none"

    seed: int = Field(default=0, ge=0, lt=2**32)
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    devices: int = Field(default=1, ge=1)
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    logger: Literal["tensorboard", "mlflow"] | None = None
