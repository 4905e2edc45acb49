"""Loads a captioner of SmolVLM's kind, and runs it in PyTorch on batches of pictures."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from conceptserve_runtime._bundle import LATEST_EDITION, Captioning, Preprocessing
from conceptserve_runtime._common import InvalidInputError, Pixels
from conceptserve_runtime._inputs import ImageInput
from conceptserve_runtime._onnx import on_one_line
from conceptserve_train._backbones import BUILD, loading, quietly

_ARCHITECTURE, _FLAG = "idefics3", "--captioner"
_MOST_TOKENS = 48
# Freer draws make things up, such as the name of a species.
_SAMPLING = {"temperature": 0.7, "top_p": 0.9}
# A picture has a thousand patches, on which plain attention takes half as long again.
_BUILD = BUILD | {"attn_implementation": "sdpa"}
# An ONNX file holds under 2 GiB.
_MOST_WEIGHTS = 530_000_000


class PretrainedCaptioner:
    """A captioner on the Hugging Face hub, or in a folder, with the prompt that it answers."""

    def __init__(self, name: str, prompt: str) -> None:
        from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

        self._name = str(Path(name).resolve()) if Path(name).is_dir() else name
        self._prompt = prompt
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

    def captioning(self) -> Captioning:
        """Returns what a data folder keeps, for export to build the same captioner."""
        return Captioning(
            model=self._name,
            prompt=self._prompt,
            preprocessing=self.preprocessing,
            max_tokens=_MOST_TOKENS,
            end_token=self.tokenizer.eos_token_id,
            test_sentence=self.write(self.see(synthetic_picture(self.preprocessing)))[0],
        )

    def save(self, folder: str) -> None:
        """Writes it as a folder that `transformers` can load."""
        with quietly():
            self.net.save_pretrained(folder)
            self.processor.save_pretrained(folder)

    def normalised(self, pixels: Tensor) -> Tensor:
        """Turns uint8 [N, H, W, 3] into what the network takes."""
        scales = self.processor.image_processor
        mean, spread = torch.tensor(scales.image_mean), torch.tensor(scales.image_std)
        return ((pixels.float() / 255 - mean) / spread).permute(0, 3, 1, 2)

    @torch.no_grad()
    def see(self, pictures: Pixels) -> Tensor:
        """Returns the embeddings [N, places, width] of prepared pictures. This is the slow part."""
        given = self.normalised(torch.from_numpy(pictures)).to(self.net.device)
        states = self.net.model.vision_model(given).last_hidden_state
        seen: Tensor = self.net.model.connector(states)
        return seen.cpu()

    def prompts(self, seen: Tensor) -> Tensor:
        """Returns the embeddings of the whole prompt for each picture that it has `seen`."""
        tokens = self.prompt_tokens.to(self.net.device)
        prompts: Tensor = self.net.get_input_embeddings()(tokens).repeat(len(seen), 1, 1)
        prompts[:, tokens == self.net.config.image_token_id] = seen.to(prompts.device)
        return prompts

    @torch.no_grad()
    def write(self, seen: Tensor, draws: int = 0) -> list[str]:
        """Returns each picture's likeliest sentence, or so many random `draws` for each in turn."""
        prompts, end = self.prompts(seen), self.tokenizer.eos_token_id
        sampling = {"num_return_sequences": draws, **_SAMPLING} if draws else {}
        with quietly():
            tokens = self.net.generate(
                inputs_embeds=prompts,
                attention_mask=torch.ones_like(prompts[..., 0], dtype=torch.int64),
                max_new_tokens=_MOST_TOKENS,
                do_sample=bool(draws),
                eos_token_id=end,
                pad_token_id=end,
                **sampling,
            )
        written = self.tokenizer.backend_tokenizer.decode_batch(tokens.tolist())
        return list(map(on_one_line, written))


def synthetic_picture(preprocessing: Preprocessing) -> Pixels:
    """Returns a batch of one picture that is nobody's record."""
    return ImageInput(preprocessing).synthetic(1)


def _unfit(name: str, problem: str) -> InvalidInputError:
    return InvalidInputError(f"The captioner {name!r} {problem}.", reason="BACKBONE_MISMATCH")
