"""Exports a captioner as the two graphs that the runtime's `Captioner` runs."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

from conceptserve_export._graphs import to_onnx
from conceptserve_runtime._bundle import PICTURE_FILE, VOCABULARY_FILE, WORDS_FILE, Captioning
from conceptserve_runtime._common import PreconditionError, quoted, usable_cpus
from conceptserve_runtime._onnx import Captioner
from ._pretrained import PretrainedCaptioner, synthetic_picture

_log = logging.getLogger(__name__)


def captioner_files(captioning: Captioning) -> dict[str, bytes]:
    """Returns a bundle's files. Raises unless they write what the data's captioner wrote."""
    _log.info("Exporting the captioner %s.", captioning.model)
    captioner = PretrainedCaptioner(captioning.model, captioning.prompt)
    picture, sizes = synthetic_picture(captioning.preprocessing), captioner.net.config.text_config
    of_token = sizes.num_hidden_layers, 2, sizes.num_key_value_heads, sizes.head_dim
    step = {
        "embeddings": torch.zeros(2, 3, sizes.hidden_size),
        "past": torch.zeros(2, 5, *of_token),
    }
    pictures = {"image": torch.from_numpy(picture.repeat(2, axis=0))}
    files = {
        PICTURE_FILE: to_onnx(_Prompt(captioner), pictures, ["prompt"]).SerializeToString(),
        WORDS_FILE: to_onnx(
            _NextToken(captioner), step, ["token", "token_embedding", "new"], varying=[1]
        ).SerializeToString(),
        VOCABULARY_FILE: captioner.tokenizer.backend_tokenizer.to_str().encode(),
    }
    if (
        said := Captioner(captioning, files, usable_cpus())(picture[0])
    ) != captioning.test_sentence:
        raise PreconditionError(
            f"The bundle was not written: of a test picture, its captioner says {quoted(said)}, "
            f"and the one that wrote the training texts said {quoted(captioning.test_sentence)}. "
            f"If {captioning.model} has changed, caption the data and train again.",
            reason="PARITY_FAILED",
        )
    return files


class _Prompt(nn.Module):
    """From uint8 pictures to the embeddings of the whole prompt, with the picture's in it."""

    @torch.no_grad()
    def __init__(self, captioner: PretrainedCaptioner) -> None:
        super().__init__()
        net, tokens, self.normalised = captioner.net, captioner.prompt_tokens, captioner.normalised
        self.tower, self.connector = net.model.vision_model, net.model.connector
        places = (tokens == net.config.image_token_id).nonzero()[:, 0]
        words = net.get_input_embeddings()(tokens)
        self.before, self.after = nn.Buffer(words[: places[0]]), nn.Buffer(words[places[-1] + 1 :])
        # The library finds each patch's position anew for any shape, which does not export.
        side, embed = captioner.preprocessing.height, self.tower.embeddings
        blank = torch.zeros(1, 3, side, side)
        is_seen = torch.ones(1, *[embed.num_patches_per_side] * 2, dtype=torch.bool)
        self.positions = nn.Buffer(embed(blank, is_seen) - self._patches(blank))

    def forward(self, image: Tensor) -> Tensor:
        patches = self._patches(self.normalised(image)) + self.positions
        states = self.tower.encoder(inputs_embeds=patches).last_hidden_state
        before, after = (each.expand(image.shape[0], -1, -1) for each in (self.before, self.after))
        return torch.cat([before, self.connector(self.tower.post_layernorm(states)), after], dim=1)

    def _patches(self, pixels: Tensor) -> Tensor:
        patches: Tensor = self.tower.embeddings.patch_embedding(pixels)
        return patches.flatten(2).mT


class _NextToken(nn.Module):
    """Reads more embeddings. Gives the likeliest next token, its embedding, and more `past`."""

    def __init__(self, captioner: PretrainedCaptioner) -> None:
        super().__init__()
        self.decoder, self.scores = captioner.net.model.text_model, captioner.net.lm_head

    def forward(self, embeddings: Tensor, past: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`past` is [N, tokens, layers, keys and values, heads, width]."""
        from transformers import DynamicCache

        cache: Any = DynamicCache()
        count = past.shape[1]
        for layer, (keys, values) in enumerate(past.permute(2, 3, 0, 4, 1, 5)):
            cache.update(keys, values, layer)
        positions = torch.arange(count + embeddings.shape[1])
        is_later = positions > positions[count:, None]
        states = self.decoder(
            inputs_embeds=embeddings,
            attention_mask=torch.where(is_later, -1e30, 0.0)[None, None],
            position_ids=positions[None, count:],
            past_key_values=cache,
            use_cache=True,
        ).last_hidden_state
        token = self.scores(states[:, -1]).argmax(dim=1, keepdim=True)
        new = [part[:, :, count:] for each in cache.layers for part in (each.keys, each.values)]
        by_token = torch.stack(new, dim=1).permute(0, 3, 1, 2, 4).unflatten(2, (-1, 2))
        return token, self.decoder.get_input_embeddings()(token), by_token
