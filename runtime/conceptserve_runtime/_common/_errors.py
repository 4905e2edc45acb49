"""The errors that a user can act on. Each carries its status, so one place makes the reply."""

import difflib
from collections.abc import Iterable, Mapping

from pydantic import ValidationError


class ConceptError(Exception):
    """A failure with a cause that its message names.

    Attributes:
        message: The cause, and what to do about it.
        code: The name of a gRPC status, such as "INVALID_ARGUMENT".
        reason: A stable word for programs, such as "UNKNOWN_CONCEPT".
        field: The part of the request that is at fault, if one is.
        metadata: The variable parts of the message.
    """

    code = "INTERNAL"
    reason = "INTERNAL"

    def __init__(
        self,
        message: str,
        *,
        reason: str | None = None,
        field: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason or self.reason
        self.field = field
        self.metadata = dict(metadata or {})


class InvalidInputError(ConceptError):
    """The caller's image, features, corrections, state, data or settings cannot be used."""

    code = "INVALID_ARGUMENT"
    reason = "INVALID_INPUT"


class OutOfRangeError(InvalidInputError):
    """An input, or a state, for which the model's outputs are not finite numbers."""

    reason = "INPUT_OUT_OF_RANGE"

    def __init__(self, field: str, row: int = 0) -> None:
        super().__init__(
            "The input is so far outside the model's range that its outputs are not finite "
            "numbers.",
            field=field,
        )
        #: Its position in the batch.
        self.row = row


class NotFoundError(ConceptError):
    """A file, a folder or a model that the caller named does not exist."""

    code = "NOT_FOUND"
    reason = "NOT_FOUND"


class PreconditionError(ConceptError):
    """The request is well formed, but this model or this machine cannot carry it out."""

    code = "FAILED_PRECONDITION"
    reason = "FAILED_PRECONDITION"


class BundleError(PreconditionError):
    """A bundle is missing, damaged, or newer than this release."""

    reason = "BUNDLE_DAMAGED"


class DeviceError(PreconditionError):
    """The device that was asked for does not work."""

    reason = "DEVICE_UNAVAILABLE"


class DeviceFailedError(DeviceError):
    """The device worked, and then failed. Another replica may still answer."""

    code = "UNAVAILABLE"


def quoted(text: object, limit: int = 80) -> str:
    """Quotes a caller's value, shortened: an error has to fit in gRPC's trailers."""
    shown = repr(text)
    return shown if len(shown) <= limit else f"{shown[: limit - 3]}..."


def suggestion(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Returns "Did you mean ...?" for the nearest known name, or `otherwise` if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name[:200].casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[close[0]]!r}?" if close else otherwise


def describe_invalid(error: ValidationError) -> str:
    """Puts pydantic's first few complaints on one line, without the values that it quotes."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, item["loc"])), item["msg"]])).replace(
            "Value error, ", ""
        )
        for item in error.errors()[:3]
    )
