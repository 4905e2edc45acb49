"""Backbones: the networks that turn a raw input into features, and their weights."""

from ._bins import BinnedBackbone
from ._builders import (
    ImageBackbone,
    Standardise,
    TableBackbone,
    default_image_size,
    first_line,
    mlp,
    named_backbone,
    named_classifier,
    takes_size,
)
from ._graph import GRAPH_BACKBONES, GraphBackbone
from ._hub import BUILD, loading, quietly
from ._imputation import FillingBackbone, FlaggingBackbone
from ._places import FeatureMap, Spotter, SpottingBackbone
from ._recurrent import RecurrentBackbone
from ._signal import Rocket, SignalBackbone
from ._stateful import StatefulBackbone
from ._student import DEFAULT_STUDENT, StudentNet, make_student
from ._text import TextBackbone, named_text_backbone
from ._vision_language import TOWER_PREFIX, ImageTower, VisionLanguageModel, tower_of
from ._weights import load_weights, read_weights, require_tensor
from ._with_row import RowJoin, WithRowBackbone
