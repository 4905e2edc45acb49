"""The keywords that shape a reply, and how a request carries them."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from conceptserve._results import invalid
from conceptserve.v1 import concept_service_pb2 as pb


class Options(TypedDict, total=False):
    """The keywords that every `predict` and `intervene` takes."""

    #: "guarded", "as-trained" or "corrections-only". Unset: guarded, where there is a guard.
    mode: str | None
    #: A policy's name, or True for the recommended one.
    suggest: bool | str | None
    #: For the policy "coop": each group's cost, and what the dearest takes off its score.
    costs: Mapping[str, float] | None
    cost_weight: float | None
    #: The classes to explain, or True for the label.
    explain: bool | str | Iterable[str] | None
    #: Whether to look for similar inputs in the server's memory.
    recall: bool
    #: The model's version; not for `intervene`, whose state decides. Unset: the latest.
    version: str | int | None
    #: Your own name for the case, for the server's audit log.
    case_id: str | None


def _names(enum: Any) -> dict[int, str]:
    return {n: key.partition("_")[2].lower().replace("_", "-") for key, n in enum.items() if n}


MODES = _names(pb.Mode)
POLICIES = _names(pb.Policy)


def write_options(request: pb.PredictRequest | pb.InterveneRequest, options: Options) -> None:
    """Fills `request` in place."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    request.mode = mode_number(options.get("mode"))
    if (case_id := options.get("case_id")) is not None:
        request.case_id = text(case_id)
    if (version := options.get("version")) is not None:
        if isinstance(request, pb.InterveneRequest):
            raise TypeError("a state goes to the version that made it, so leave out 'version'")
        request.version = text(version)
    suggest, costs = options.get("suggest"), options.get("costs")
    if suggest or costs:
        asked = request.advice.suggest
        asked.SetInParent()
        if isinstance(suggest, str):
            asked.policy = _number(POLICIES, suggest, "policy")
        try:
            asked.costs.update({name: float(cost) for name, cost in (costs or {}).items()})
            if (weight := options.get("cost_weight")) is not None:
                asked.cost_weight = weight
        except (TypeError, ValueError):
            raise invalid("Costs are numbers, by group name.", "INVALID_COST") from None
    if explain := options.get("explain"):
        names = [] if explain is True else [explain] if isinstance(explain, str) else explain
        request.advice.explain.SetInParent()
        request.advice.explain.classes.extend(map(text, names))
    if options.get("recall"):
        request.advice.recall = True


def mode_number(name: str | None) -> Any:
    """The mode as the proto has it."""
    return _number(MODES, name, "mode") if name else pb.MODE_UNSPECIFIED


def text(name: object) -> str:
    """Protobuf refuses the lone surrogates that undecodable arguments and file names leave."""
    return str(name).encode(errors="replace").decode()


def _number(names: Mapping[int, str], given: str, what: str) -> Any:
    for number, name in names.items():
        if name == str(given).lower().replace("_", "-"):
            return number
    message = f"The {what} is one of {', '.join(names.values())}, not {given!r:.80}."
    raise invalid(message, f"UNKNOWN_{what.upper()}", what)
