"""A data folder whose texts a captioner wrote, and the file in it that says which."""

from pathlib import Path

from pydantic import ValidationError

from conceptserve_runtime._bundle import Captioning
from conceptserve_runtime._common import InvalidInputError, describe_invalid, read_file

CAPTIONING_FILE = "captioner.json"


def read_captioning(folder: Path) -> Captioning | None:
    """Says what wrote a data folder's texts. None if `data caption` did not."""
    if not (path := folder / CAPTIONING_FILE).is_file():
        return None
    try:
        captioning = Captioning.model_validate_json(read_file(path))
    except ValidationError as error:
        raise InvalidInputError(
            f"{path} is damaged, or from a later release: {describe_invalid(error)}. "
            "Run `conceptserve data caption` again.",
            reason="CAPTIONER_UNREADABLE",
        ) from None
    own = folder.resolve() / captioning.model  # A tuned one lies in the folder, and moves with it.
    return captioning.model_copy(update={"model": str(own)} if own.is_dir() else {})
