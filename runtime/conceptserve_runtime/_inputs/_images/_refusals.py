"""Why a picture is refused. No message repeats a library's, which may quote the file's header."""

from conceptserve_runtime._common import InvalidInputError


def refusal(message: str, reason: str, field: str = "image") -> InvalidInputError:
    """An error about the request's picture."""
    return InvalidInputError(message, reason=reason, field=field)


def undecodable(cause: str = "its data is damaged or cut short") -> InvalidInputError:
    """The file is no picture that can be read."""
    return refusal(f"The image cannot be decoded: {cause}.", "IMAGE_UNDECODABLE")


def unsupported(cause: str) -> InvalidInputError:
    """The file may well be valid: it is of a kind that is not read."""
    return refusal(f"The image is unsupported: {cause}.", "IMAGE_UNSUPPORTED")


def truncated() -> InvalidInputError:
    """A decoder might fill in the rest; that is never wanted."""
    message = "The image is truncated: the file ends before the picture does."
    return refusal(message, "IMAGE_TRUNCATED")
