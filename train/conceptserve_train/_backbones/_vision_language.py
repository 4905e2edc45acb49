"""A vision-language model such as SigLIP or CLIP: its image tower, and its phrases' vectors."""

import copy
import re
from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._common import InvalidInputError, quoted, track
from ._builders import ImageBackbone
from ._hub import BUILD, architecture_of, loading, quietly

#: A backbone's name that starts so is the image tower of the model that the rest names.
TOWER_PREFIX = "hf/"
_AT_ONCE = 32
_WORD = re.compile("[a-z]{3,12}")


class ImageTower(nn.Module):
    """The half of a vision-language model that embeds pictures, at unit length."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.architecture = architecture_of(model)
        self.image_size: int = model.config.vision_config.image_size
        self.model = copy.copy(model)
        self.model._modules = {k: v for k, v in model._modules.items() if not k.startswith("text_")}

    def forward(self, pixels: Tensor) -> Tensor:
        return functional.normalize(self.model.get_image_features(pixels).pooler_output, dim=1)


def tower_of(architecture: Mapping[str, Any]) -> ImageBackbone:
    """Builds an image tower with random weights from its `architecture`, with no network."""
    from transformers import AutoConfig, AutoModel

    with quietly():
        config = AutoConfig.for_model(**copy.deepcopy(architecture))
        config.text_config.num_hidden_layers = 0  # They would be thrown away.
        tower = ImageTower(AutoModel.from_config(config, **BUILD))
    return ImageBackbone(tower)


class VisionLanguageModel:
    """A model on the Hugging Face hub, or in a folder, that embeds pictures and texts alike."""

    def __init__(self, name: str, flag: str = "--vision-language-model") -> None:
        from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoTokenizer

        self.name = name
        with loading("vision-language model", name, flag):
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
            has_size = hasattr(getattr(config, "vision_config", None), "image_size")
            self.net: Any = AutoModel.from_pretrained(name, **BUILD).eval() if has_size else None
            if not all(hasattr(self.net, f"get_{each}_features") for each in ("image", "text")):
                raise InvalidInputError(
                    f"{name!r} is a {config.model_type} model, and {flag} takes one that embeds "
                    "both texts and pictures of one size, as SigLIP and CLIP do.",
                    reason="BACKBONE_MISMATCH",
                )
            self._pictures = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)

    def tower(self) -> ImageBackbone:
        """Returns the image half, as a backbone."""
        pictures = self._pictures
        return ImageBackbone(ImageTower(self.net), pictures.image_mean, pictures.image_std)

    @torch.no_grad()
    def embed(self, phrases: Sequence[str]) -> Tensor:
        """Returns each phrase's vector [K, width], at unit length."""
        most = self.net.config.text_config.max_position_embeddings
        # SigLIP reads its last position, so it needs the full length that it was trained on.
        with quietly():
            tokens = self._tokenizer(list(phrases), padding="max_length", max_length=most)
        for phrase, ids in zip(phrases, tokens["input_ids"], strict=True):
            if len(ids) > most:
                raise InvalidInputError(
                    f"The phrase {quoted(phrase)} has {len(ids)} tokens, and {self.name} reads at "
                    f"most {most}. Shorten it.",
                    reason="INVALID_PHRASES",
                )
        given, starts = tokens.convert_to_tensors("pt"), range(0, len(phrases), _AT_ONCE)
        batches = ({k: v[at : at + _AT_ONCE] for k, v in given.items()} for at in starts)
        vectors = [
            self.net.get_text_features(**batch).pooler_output
            for batch in track(batches, "Phrases", len(starts))
        ]
        return functional.normalize(torch.cat(vectors), dim=1)

    def random_phrases(self, count: int, words: int, seed: int) -> list[str]:
        """Draws phrases of so many `words` each, from the whole words of its vocabulary."""
        tokenizer = self._tokenizer
        pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        plain = sorted({word for piece in pieces if _WORD.fullmatch(word := piece.strip())})
        ids = tokenizer(plain or ["a"], add_special_tokens=False)["input_ids"]
        whole = [word for word, own in zip(plain, ids, strict=False) if len(own) == 1]
        drawn = np.random.default_rng(seed).choice(whole or [*ascii_lowercase], (count, words))
        return [" ".join(row) for row in drawn]
