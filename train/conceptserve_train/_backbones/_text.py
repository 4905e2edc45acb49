"""The backbone for texts: a Hugging Face encoder, and the mean of its tokens' states."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from conceptserve_runtime._bundle import TextFormat
from conceptserve_runtime._common import InvalidInputError
from conceptserve_runtime._inputs import NO_TOKEN, TextInput, by_length
from conceptserve_train._config import TrainConfig
from ._hub import BUILD, architecture_of, loading
from ._weights import load_weights, read_weights

_USUAL_TOKENS = 512


class TextBackbone(nn.Module):
    """A backbone for token ids [N, T], in which `NO_TOKEN` follows each text's end.

    A `frozen` one averages all its layers: the last has kept only what its own task needed.
    """

    def __init__(self, net: Any, *, frozen: bool) -> None:
        super().__init__()
        self.net, self.frozen = net, frozen
        if hasattr(net, "pooler"):
            net.pooler = None  # It reads the first token alone, and many checkpoints lack it.

    @classmethod
    def of(cls, architecture: Mapping[str, Any], *, frozen: bool) -> "TextBackbone":
        """Builds an encoder with random weights from its `architecture`, with no network."""
        from transformers import AutoConfig, AutoModel

        net = AutoModel.from_config(AutoConfig.for_model(**architecture), **BUILD)
        return cls(net, frozen=frozen)

    def extra_repr(self) -> str:
        return f"frozen={self.frozen}"  # The feature cache knows a backbone by this.

    @property
    def architecture(self) -> dict[str, Any]:
        """The encoder's configuration, without where and by which release it was loaded."""
        return architecture_of(self.net)

    def forward(self, text: Tensor) -> Tensor:
        """Runs the texts of about one length together, so that little of the work is padding."""
        if torch.compiler.is_exporting():  # The runtime forms the groups for the graph.
            return self._mean_state(text)
        lengths = (text != NO_TOKEN).sum(dim=1).cpu().numpy()
        groups = [(torch.from_numpy(rows), width) for rows, width in by_length(lengths)]
        h = torch.cat([self._mean_state(text[rows, :width]) for rows, width in groups])
        return h[torch.cat([rows for rows, _ in groups]).argsort()]

    def _mean_state(self, text: Tensor) -> Tensor:
        mask = text != NO_TOKEN
        outputs = self.net(
            input_ids=text.clamp(min=0).long(),
            attention_mask=mask.long(),
            output_hidden_states=self.frozen,
        )
        layers = outputs.hidden_states if self.frozen else [outputs.last_hidden_state]
        weights = mask[..., None].float()
        h: Tensor = (sum(layers) * weights).sum(dim=1) / (len(layers) * weights.sum(dim=1))
        return h


def named_text_backbone(config: TrainConfig) -> tuple[TextInput, TextBackbone]:
    """Loads `config.backbone`, a name on the Hugging Face hub or a folder, with its tokenizer."""
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    name = config.backbone
    with loading("text encoder", name, "--backbone"):
        architecture = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if architecture.is_encoder_decoder or not hasattr(architecture, "vocab_size"):
            raise _unfit(name, f"is a {architecture.model_type} model, and no encoder of texts")
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        # Where its files are missing, `transformers` makes one that knows no word.
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise _unfit(name, "has no tokenizer that the `tokenizers` library runs")
        if config.pretrained and not config.weights:
            net = AutoModel.from_pretrained(name, **BUILD)
        else:
            net = AutoModel.from_config(architecture, **BUILD)
    backbone = TextBackbone(net, frozen=config.freeze_backbone)
    if config.weights:
        load_weights(
            backbone.net, read_weights(config.weights), f"{config.weights}, read as {name},"
        )

    positions = getattr(architecture, "max_position_embeddings", 0) or _USUAL_TOKENS
    # RoBERTa and its like count their positions from after the padding token's.
    unused = getattr(getattr(backbone.net, "embeddings", None), "padding_idx", -1) + 1
    most = min(tokenizer.model_max_length, positions - unused)
    if (config.max_tokens or 0) > most:
        raise _unfit(name, f"reads at most {most} tokens, so --max-tokens cannot be more")
    text = TextFormat(max_tokens=config.max_tokens or min(most, _USUAL_TOKENS))
    return TextInput(text, tokenizer.backend_tokenizer.to_str().encode()), backbone


def _unfit(name: str, problem: str) -> InvalidInputError:
    return InvalidInputError(f"The backbone {name!r} {problem}.", reason="BACKBONE_MISMATCH")
