"""The model families, the interface that they share, and their losses."""

from ._base import Batch, Family, FamilyOptions, Fitted, Objective
from ._embedding._cem import MixingFamily
from ._embedding._intcem import IntCEM
from ._knowledge._causal import Causal
from ._knowledge._compiling import CompiledRules
from ._knowledge._graph import checked_edges
from ._knowledge._logic import Logic
from ._layers import ACTIVATIONS, Activation, mix
from ._registry import (
    EARLIER_OPTIONS,
    families_for,
    family_options,
    find_family,
    register_family,
    require_support,
)
from ._rules._cmr import CMR
from ._scalar._cbm import CBM
from ._scalar._probe_edit import ProbeEdit, ProbeEditOptions
from ._tasks import TaskLearning, learning_of
from ._unlabelled._discovery import Discovery, decoder, fit_decoder
from ._unlabelled._finding import find_concepts
from ._unlabelled._projection import ProjectingFamily, ScoredPhrases
