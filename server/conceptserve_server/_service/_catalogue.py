"""The calls that describe the served models, and the caller."""

from collections.abc import Iterable, Mapping
from typing import Any

from conceptserve_runtime._bundle import AllowedRange
from conceptserve_runtime._common import InvalidInputError
from conceptserve_server._access import may_call
from conceptserve_server._call import Call
from conceptserve_server._models import ServedModel
from ._service import Service

_DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE = 100, 1000


def describe_model(service: Service, model: ServedModel) -> dict[str, Any]:
    """Returns what GetModel says, by the names of its fields."""
    manifest, engine = model.manifest, model.engine
    capabilities = {
        "guard": engine.has_guard,
        "missing_values": engine.input.allows_missing,
        "memory": service.memory and "embedding" in engine.extras,
        "cases": service.cases,
    }
    inputs = {kind.name: kind.describe() for kind in engine.input.parts}
    if "features" in inputs:
        inputs["features"]["ranges"] = _ranges(manifest.feature_ranges)
        if len(inputs) > 1:
            inputs["row"] = inputs.pop("features")
    referral = manifest.referral
    return {
        **manifest.model_dump(
            include={"name", "family", "precision", "classes", "concepts", "groups", "task"}
        ),
        "model_id": model.model_id,
        "version": model.version,
        "versions": list(filter(None, service.models.by_name[model.name])),
        "digest": manifest.digest,
        "device": engine.graphs.device,
        "capabilities": [*manifest.extras, *filter(capabilities.get, capabilities)],
        **inputs,
        "unchecked_concepts": manifest.unchecked_concepts,
        "concept_checks": manifest.concept_checks,
        "measured": _ranges(manifest.measured),
        "thresholds": [
            each.model_dump(include={"label", "sensitivity", "threshold"})
            for each in manifest.thresholds
        ],
        "referral": referral and referral.model_dump(include={"max_error", "least_probability"}),
    }


def _ranges(ranges: Mapping[str, AllowedRange]) -> list[dict[str, Any]]:
    fields = ("lowest", "highest", "min", "max", "unit")
    return [{"name": n, **{each: getattr(r, each) for each in fields}} for n, r in ranges.items()]


def describe_caller(call: Call, rpcs: Iterable[str]) -> dict[str, Any]:
    """Returns what GetCaller says, by the names of its fields."""
    allowed = [rpc for rpc in rpcs if may_call(call.role, rpc)]
    return {"name": call.caller, "role": call.role or "", "rpcs": allowed}


def find_model(service: Service, name: str, version: str, call: Call) -> ServedModel:
    """Returns the version that a request for a description names."""
    model = service.models.named(name, version, "name")
    call.model = model.name
    return model


def list_models(service: Service, page_size: int, page_token: str) -> tuple[list[ServedModel], str]:
    """Returns a page of the models' latest versions, and the next page's token."""
    size = checked_page_size(page_size)
    # The token is the last name given, so it means the same on every replica.
    rest = [name for name in service.models.by_name if name > page_token]
    page = [service.models.named(name, "", "") for name in rest[:size]]
    return page, rest[size - 1] if len(rest) > size else ""


def checked_page_size(asked: int) -> int:
    """Returns how many items a page of a list gets."""
    if asked < 0:
        raise InvalidInputError(
            "`page_size` cannot be negative.", reason="INVALID_PAGE_SIZE", field="page_size"
        )
    return min(asked or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE)
