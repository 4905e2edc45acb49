"""Runs a bundle's captioner, which writes one sentence about a picture."""

from collections.abc import Mapping

import numpy as np

from conceptserve_runtime._bundle import PICTURE_FILE, VOCABULARY_FILE, WORDS_FILE, Captioning
from conceptserve_runtime._common import BundleError, InvalidInputError, Pixels
from conceptserve_runtime._inputs import ImageInput
from ._sessions import cpu_session


class Captioner:
    """A captioner's two graphs, on the CPU. It always takes the likeliest next token."""

    def __init__(self, captioning: Captioning, files: Mapping[str, bytes], threads: int) -> None:
        from tokenizers import Tokenizer

        self._captioning, self.input = captioning, ImageInput(captioning.preprocessing)
        try:
            self._picture = cpu_session(files[PICTURE_FILE], threads)
            self._words = cpu_session(files[WORDS_FILE], threads)
            self._tokenizer = Tokenizer.from_buffer(files[VOCABULARY_FILE])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise BundleError(f"The bundle's captioner cannot be loaded: {error}") from error

    def __call__(self, pixels: Pixels) -> str:
        """Describes a picture that `input` has prepared."""
        (embeddings,) = self._picture.run(None, {"image": pixels[None]})
        # Each layer's keys and values, for the tokens so far.
        past = np.zeros((1, 0, *self._words.get_inputs()[1].shape[2:]), np.float32)
        tokens: list[int] = []
        while len(tokens) < self._captioning.max_tokens:
            token, embeddings, new = self._words.run(None, {"embeddings": embeddings, "past": past})
            if token.item() == self._captioning.end_token:
                break
            tokens.append(token.item())
            past = np.concatenate([past, new], axis=1)
        if not (sentence := on_one_line(self._tokenizer.decode(tokens))):
            raise InvalidInputError(
                "The captioner wrote nothing about the picture. Describe it yourself, as a text.",
                reason="EMPTY_TEXT",
                field="image",
            )
        return sentence


def on_one_line(written: str) -> str:
    """Tidies what a captioner wrote, alike for training and for serving."""
    return " ".join(written.replace("\0", "").split())
