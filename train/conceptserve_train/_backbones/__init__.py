"""Backbones: the networks that turn a raw input into features, and their weights."""

from ._builders import (
    ImageBackbone,
    Standardise,
    TableBackbone,
    default_image_size,
    first_line,
    mlp,
    named_backbone,
    named_classifier,
)
from ._imputation import FillingBackbone, FlaggingBackbone
from ._weights import load_weights, read_weights, require_tensor
