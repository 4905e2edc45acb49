"""Why a picture is refused. No message repeats a library's, which may quote the file's header."""

from conceptserve_runtime._common import ConceptError, InvalidInputError


class NeedsMemoryError(InvalidInputError):
    """A picture whose header says that it decodes to more than `max_bytes`: to `size` bytes."""

    def __init__(self, size: int) -> None:
        super().__init__(f"The image decodes to {size:,} bytes.", reason="IMAGE_TOO_LARGE")
        self.size = size


class DecoderKilledError(ConceptError):
    """A decoder was ended from outside, which says nothing about the file."""

    code = "UNAVAILABLE"
    reason = "DECODER_KILLED"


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
