"""Loads a captioner of SmolVLM's kind, and runs it in PyTorch on batches of pictures."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from conceptserve_runtime._bundle import LATEST_EDITION, Captioning, Preprocessing
from conceptserve_runtime._common import InvalidInputError, Pixels
from conceptserve_runtime._inputs import ImageInput
from conceptserve_train._backbones import BUILD, loading, quietly

_ARCHITECTURE, _FLAG = "idefics3", "--captioner"
_MOST_TOKENS = 48
# A picture has a thousand patches, on which plain attention takes half as long again.
_BUILD = BUILD | {"attn_implementation": "sdpa"}
# An ONNX file holds under 2 GiB.
_MOST_WEIGHTS = 530_000_000


class PretrainedCaptioner:
    """A captioner on the Hugging Face hub, or in a folder, with the prompt that it answers."""

    def __init__(self, name: str, prompt: str) -> None:
        from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

        self._name, self._prompt = (
            str(Path(name).resolve()) if Path(name).is_dir() else name,
            prompt,
        )
        with loading("captioner", name, _FLAG):
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
            if config.model_type != _ARCHITECTURE:
                raise _unfit(name, f"is a {config.model_type} model, and not one of SmolVLM's kind")
            self.net: Any = AutoModelForImageTextToText.from_pretrained(name, **_BUILD).eval()
            self.processor: Any = AutoProcessor.from_pretrained(name, trust_remote_code=False)
        if self.net.num_parameters() > _MOST_WEIGHTS:
            raise _unfit(name, f"has over {_MOST_WEIGHTS:,} weights, which no bundle can hold")
        if not prompt.strip() or any(mark in prompt for mark in self.tokenizer.all_special_tokens):
            raise InvalidInputError(
                "The prompt is a request in words, with no mark such as <image> in it.",
                reason="INVALID_SETTING",
            )
        side = config.vision_config.image_size
        self.preprocessing = Preprocessing(height=side, width=side, edition=LATEST_EDITION)
        asked = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
        #: [T], with one run of placeholders for the picture.
        self.prompt_tokens: Tensor = self.processor(
            text=self.processor.apply_chat_template(asked, add_generation_prompt=True),
            images=[Image.new("RGB", (side, side))],
            do_image_splitting=False,
            return_tensors="pt",
        ).input_ids[0]

    @property
    def tokenizer(self) -> Any:
        """Its tokenizer."""
        return self.processor.tokenizer

    @cached_property
    def captioning(self) -> Captioning:
        """What a data folder keeps, for export to build the same captioner."""
        return Captioning(
            model=self._name,
            prompt=self._prompt,
            preprocessing=self.preprocessing,
            max_tokens=_MOST_TOKENS,
            end_token=self.tokenizer.eos_token_id,
            test_sentence=" ".join(self.write(synthetic_picture(self.preprocessing))[0].split()),
        )

    def normalised(self, pixels: Tensor) -> Tensor:
        """Turns uint8 [N, H, W, 3] into what the network takes."""
        scales = self.processor.image_processor
        mean, spread = torch.tensor(scales.image_mean), torch.tensor(scales.image_std)
        return ((pixels.float() / 255 - mean) / spread).permute(0, 3, 1, 2)

    @torch.no_grad()
    def write(self, pictures: Pixels) -> list[str]:
        """Returns what it writes about each prepared picture."""
        device = self.net.device
        prompts = self.prompt_tokens.expand(len(pictures), -1).to(device)
        # The library takes a picture of zeros for padding, but no pixel is normalised to 0.
        given = self.normalised(torch.from_numpy(pictures))[:, None].to(device)
        with quietly():
            tokens = self.net.generate(
                input_ids=prompts,
                attention_mask=torch.ones_like(prompts),
                pixel_values=given,
                max_new_tokens=_MOST_TOKENS,
                do_sample=False,
                eos_token_id=self.tokenizer.eos_token_id,
                pad_token_id=self.tokenizer.eos_token_id,
            )
        written = tokens[:, prompts.shape[1] :].tolist()
        sentences: list[str] = self.tokenizer.backend_tokenizer.decode_batch(written)
        return sentences


def synthetic_picture(preprocessing: Preprocessing) -> Pixels:
    """Returns a batch of one picture that is nobody's record."""
    return ImageInput(preprocessing).synthetic(1)


def _unfit(name: str, problem: str) -> InvalidInputError:
    return InvalidInputError(f"The captioner {name!r} {problem}.", reason="BACKBONE_MISMATCH")
