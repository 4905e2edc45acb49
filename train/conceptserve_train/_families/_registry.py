"""The model families, by name."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from pydantic import ValidationError

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError, describe_invalid, quoted, suggestion
from ._base import Family, FamilyOptions
from ._embedding._cem import CEM
from ._embedding._intcem import IntCEM
from ._embedding._mixcem import MixCEM
from ._embedding._probcbm import ProbCBM
from ._first_editions import _autoregressive, _ecbm, _pcbm, _scbm, _tabcbm
from ._generative._cf_cbm import CounterfactualCBM
from ._generative._glancenet import GlanceNet
from ._knowledge._causal import Causal
from ._knowledge._logic import Logic
from ._linked._autoregressive import Autoregressive
from ._linked._ecbm import ECBM
from ._linked._scbm import SCBM
from ._rules._cmr import CMR
from ._rules._dcr import DCR
from ._rules._len import LEN
from ._scalar._cbm import CBM
from ._scalar._hybrid_cbm import HybridCBM
from ._scalar._pcbm import PCBM, ResidualPCBM
from ._scalar._probe_edit import ProbeEdit
from ._scalar._tabcbm import TabCBM
from ._scalar._whitening import Whitening
from ._unlabelled._discovery import Discovery
from ._unlabelled._label_free import LabelFreeCBM
from ._unlabelled._labo import LaBo
from ._unlabelled._senn import SENN

FAMILIES: dict[str, type[Family]] = {
    "mixcem": MixCEM,
    "cbm": CBM,
    "hybrid-cbm": HybridCBM,
    "cem": CEM,
    "intcem": IntCEM,
    "probcbm": ProbCBM,
    "pcbm": PCBM,
    "pcbm-residual": ResidualPCBM,
    "scbm": SCBM,
    "autoregressive": Autoregressive,
    "ecbm": ECBM,
    "len": LEN,
    "dcr": DCR,
    "cmr": CMR,
    "probe-edit": ProbeEdit,
    "tabcbm": TabCBM,
    "whitening": Whitening,
    "label-free": LabelFreeCBM,
    "labo": LaBo,
    "discovery": Discovery,
    "senn": SENN,
    "logic": Logic,
    "causal": Causal,
    "cf-cbm": CounterfactualCBM,
    "glancenet": GlanceNet,
}
#: What the option `edition=1` gives.
_FIRST_EDITIONS: dict[str, type[Family]] = {
    "scbm": _scbm.SCBM,
    "autoregressive": _autoregressive.Autoregressive,
    "ecbm": _ecbm.ECBM,
    "tabcbm": _tabcbm.TabCBM,
    "pcbm": _pcbm.PCBM,
    "pcbm-residual": _pcbm.ResidualPCBM,
}
#: What a run did that was trained before its family had these options.
EARLIER_OPTIONS: dict[str, dict[str, Any]] = {
    **{name: {"edition": 1} for name in _FIRST_EDITIONS},
    "cmr": {"hard_concepts": False, "selector_resets": 0},
}
ENTRY_POINT_GROUP = "conceptserve.families"
_REGISTERED: dict[str, type[Family]] = {}


def register_family(name: str, family: type[Family]) -> None:
    """Lets this process train and export a family of your own, with no package to install.

    Args:
        name: What `TrainConfig.family` calls it.
        family: Your subclass of `Family`.

    Raises:
        ConceptError: If the name is that of a built-in family, or `family` is no such class.
    """
    if name in FAMILIES:
        raise InvalidInputError(
            f"The family {name!r} is built in. Choose another name.", reason="INVALID_SETTING"
        )
    _REGISTERED[name] = _checked(name, family, repr(family))


def find_family(name: str, options: Mapping[str, Any] | None = None) -> type[Family]:
    """Finds a family of ours, or one that this process or an installed package registers."""
    if name in _FIRST_EDITIONS and options and options.get("edition") in (1, "1"):
        return _FIRST_EDITIONS[name]
    if family := FAMILIES.get(name, _REGISTERED.get(name)):
        return family
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        known = [*FAMILIES, *_REGISTERED, *sorted(installed.names)]
        raise InvalidInputError(
            f"There is no family {quoted(name)}. "
            + suggestion(name, known, f"Choose one of {', '.join(known)}."),
            reason="UNKNOWN_FAMILY",
        )
    entry = installed[name]
    try:
        family = entry.load()
    except Exception as error:  # Another package's import can raise anything.
        raise _broken(name, f"{entry.value} cannot be imported ({error!r})") from error
    return _checked(name, family, entry.value)


def _checked(name: str, family: object, source: str) -> type[Family]:
    if not (isinstance(family, type) and issubclass(family, Family)):
        raise _broken(name, f"{source} is not a subclass of conceptserve_train.Family")
    return family


def families_for(source: str) -> list[str]:
    """Names the families that take their concepts from `source`, such as "phrase"."""
    return [name for name, family in FAMILIES.items() if source in family._concepts_from]


def require_support(name: str, schema: Schema) -> None:
    """Raises unless the family can learn the schema's task and concepts."""
    needs = f"--task {schema.task}" if schema.task != "class" else schema.measured and "--measured"
    if needs and not find_family(name).takes_every_task:
        able = [each for each, family in FAMILIES.items() if family.takes_every_task]
        raise InvalidInputError(
            f"The family {name!r} cannot train with {needs}. Choose one of {', '.join(able)}.",
            reason="FAMILY_UNSUPPORTED",
        )


def _broken(name: str, cause: str) -> InvalidInputError:
    return InvalidInputError(f"The family {name!r} is broken: {cause}.", reason="FAMILY_BROKEN")


def family_options(name: str, options: Mapping[str, Any]) -> FamilyOptions:
    """Checks a family's options, and fills in its defaults."""
    model = find_family(name, options).Options
    for key in options.keys() - model.model_fields.keys():
        raise InvalidInputError(
            f"The family {name!r} has no option {quoted(key)}. "
            + suggestion(key, model.model_fields, f"It has {', '.join(model.model_fields)}."),
            reason="INVALID_SETTING",
        )
    try:
        return model.model_validate(options)
    except ValidationError as error:
        raise InvalidInputError(
            f"An option of {name!r} is wrong: {describe_invalid(error)}.", reason="INVALID_SETTING"
        ) from None
