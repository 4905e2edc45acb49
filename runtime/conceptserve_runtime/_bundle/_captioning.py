"""What a data folder, a run and a bundle say of the captioner that writes their texts."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ._preprocessing import Preprocessing

#: A bundle's captioner: from a picture to its prompt, from there to each word, and the words.
PICTURE_FILE, WORDS_FILE = "captioner-picture.onnx", "captioner-words.onnx"
VOCABULARY_FILE = "captioner-tokenizer.json"
CAPTIONER_FILES = (PICTURE_FILE, WORDS_FILE, VOCABULARY_FILE)


class Captioning(BaseModel):
    """How a sentence is written about a picture. In a data folder, it is `captioner.json`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    #: Its name on the Hugging Face hub, or its folder, which may be within the data folder.
    model: str
    prompt: str
    preprocessing: Preprocessing
    #: A sentence ends after so many tokens, or before this one.
    max_tokens: int = Field(ge=1, le=1000)
    end_token: int
    #: What it writes about a synthetic picture. Export holds its graphs to that.
    test_sentence: str
