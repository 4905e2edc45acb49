"""The refusal for a request that is past one of the operator's limits."""

from conceptserve_runtime._errors import ConceptError

# gRPC refuses a larger message from its header, in its own words. This much over the limit still
# reaches us: a file of exactly the limit fits, with the rest of its request.
ENVELOPE_BYTES = 64 << 10


class LimitError(ConceptError):
    """Carries no retry delay: the same request would be refused again."""

    code = "RESOURCE_EXHAUSTED"

    def __init__(
        self, size: int, unit: str, setting: str, limit: int, *, reason: str, field: str
    ) -> None:
        super().__init__(
            f"The request has {size:,} {unit}, and this server takes at most {limit:,} "
            f"(its setting `{setting}`).",
            reason=reason,
            field=field,
            metadata={"setting": setting, "limit": str(limit)},
        )
