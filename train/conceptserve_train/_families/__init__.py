"""The model families, by name."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from conceptserve_runtime._bundle import describe_invalid
from conceptserve_runtime._errors import InvalidInputError, quoted, suggestion
from conceptserve_train._families._base import Family, FamilyOptions
from conceptserve_train._families._cbm import CBM
from conceptserve_train._families._cem import CEM
from conceptserve_train._families._hybrid_cbm import HybridCBM
from conceptserve_train._families._intcem import IntCEM
from conceptserve_train._families._mixcem import MixCEM
from conceptserve_train._families._pcbm import PCBM, ResidualPCBM
from conceptserve_train._families._probcbm import ProbCBM

FAMILIES: dict[str, type[Family]] = {
    "mixcem": MixCEM,
    "cbm": CBM,
    "hybrid-cbm": HybridCBM,
    "cem": CEM,
    "intcem": IntCEM,
    "probcbm": ProbCBM,
    "pcbm": PCBM,
    "pcbm-residual": ResidualPCBM,
}


def find_family(name: str) -> type[Family]:
    """The family of that name."""
    if name not in FAMILIES:
        raise InvalidInputError(
            f"There is no family {quoted(name)}. "
            + suggestion(name, FAMILIES, f"Choose one of {', '.join(FAMILIES)}."),
            reason="UNKNOWN_FAMILY",
        )
    return FAMILIES[name]


def family_options(name: str, options: Mapping[str, Any]) -> FamilyOptions:
    """Checks a family's options, and fills in its defaults."""
    model = find_family(name).Options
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
