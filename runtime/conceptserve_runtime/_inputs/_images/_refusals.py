"""Why a picture is refused. No message repeats a library's, which may quote the file's header."""

from conceptserve_runtime._common import InvalidInputError


def refusal(message: str, reason: str, field: str = "image") -> InvalidInputError:
    """Makes an error about the request's picture."""
    return InvalidInputError(message, reason=reason, field=field)


def undecodable(cause: str = "its data is damaged or cut short") -> InvalidInputError:
    """Makes the error for a file that is no readable picture."""
    return refusal(f"The image cannot be decoded: {cause}.", "IMAGE_UNDECODABLE")


def unsupported(cause: str) -> InvalidInputError:
    """Makes the error for a file that may be valid, but is of a kind that is not read."""
    return refusal(f"The image is unsupported: {cause}.", "IMAGE_UNSUPPORTED")


def truncated() -> InvalidInputError:
    """Makes the error for a file that is cut off, whose rest a decoder might make up."""
    message = "The image is truncated: the file ends before the picture does."
    return refusal(message, "IMAGE_TRUNCATED")
