"""The refusals for a request that is past a limit."""

from conceptserve_runtime._common import ConceptError, InvalidInputError
from conceptserve_server._process import Settings

# gRPC refuses a larger message from its header, in its own words. This much over the limit still
# reaches us: a file of exactly the limit fits, with the rest of its request.
ENVELOPE_BYTES = 64 << 10
LONGEST_CASE_ID = 200

# By setting: what it counts, and the reason of its refusal.
_LIMITS = {
    "max_request_bytes": ("bytes", "REQUEST_TOO_LARGE"),
    "max_corrections": ("corrections", "TOO_MANY_CORRECTIONS"),
    "max_batch_items": ("inputs", "TOO_MANY_ITEMS"),
}


class LimitError(ConceptError):
    """Carries no retry delay: the same request would be refused again."""

    code = "RESOURCE_EXHAUSTED"


def largest_message(settings: Settings) -> int:
    """The bytes past which gRPC itself ends a call, or a whole stream."""
    return settings.max_request_bytes + ENVELOPE_BYTES


def require_within(settings: Settings, setting: str, size: int, field: str) -> None:
    """Raises if `size` is more than the setting allows."""
    if size > (limit := getattr(settings, setting)):
        unit, reason = _LIMITS[setting]
        raise LimitError(
            f"The request has {size:,} {unit}, and this server takes at most {limit:,} "
            f"(its setting `{setting}`).",
            reason=reason,
            field=field,
            metadata={"setting": setting, "limit": str(limit)},
        )


def require_short_case_id(case_id: str) -> None:
    """A case id goes into states and audit records, which have to stay small."""
    if len(case_id) > LONGEST_CASE_ID:
        raise InvalidInputError(
            f"A case id has at most {LONGEST_CASE_ID} characters.",
            reason="INVALID_CASE_ID",
            field="case_id",
        )
