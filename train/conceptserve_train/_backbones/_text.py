"""The backbone for texts: a Hugging Face encoder, and the mean of its tokens' states."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from conceptserve_runtime._bundle import TextFormat
from conceptserve_runtime._common import ConceptError, InvalidInputError, PreconditionError
from conceptserve_runtime._inputs import NO_TOKEN, TextInput, by_length
from conceptserve_train._config import TrainConfig
from ._builders import first_line
from ._weights import load_weights, read_weights

_USUAL_TOKENS = 512
# Plain attention exports alike for every architecture. A model's own code is never run.
_BUILD: dict[str, Any] = {
    "attn_implementation": "eager",
    "dtype": torch.float32,
    "trust_remote_code": False,
}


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

        net = AutoModel.from_config(AutoConfig.for_model(**architecture), **_BUILD)
        return cls(net, frozen=frozen)

    def extra_repr(self) -> str:
        return f"frozen={self.frozen}"  # The feature cache knows a backbone by this.

    @property
    def architecture(self) -> dict[str, Any]:
        """The encoder's configuration, without where and by which release it was loaded."""
        fields = json.loads(self.net.config.to_json_string(use_diff=False))
        return {
            k: v for k, v in fields.items() if k not in ("_name_or_path", "transformers_version")
        }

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
    with _loading(name):
        architecture = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if architecture.is_encoder_decoder or not hasattr(architecture, "vocab_size"):
            raise _unfit(name, f"is a {architecture.model_type} model, and no encoder of texts")
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        # Where its files are missing, `transformers` makes one that knows no word.
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise _unfit(name, "has no tokenizer that the `tokenizers` library runs")
        if config.pretrained and not config.weights:
            net = AutoModel.from_pretrained(name, **_BUILD)
        else:
            net = AutoModel.from_config(architecture, **_BUILD)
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


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Silences the library's reports of unused weights, and names what failed."""
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except ConceptError:
        raise
    except Exception as error:  # The hub's client and the loaders raise many kinds.
        advice = "" if Path(name).is_dir() else " Without a network, give --backbone its folder."
        raise PreconditionError(
            f"The text encoder {name!r} cannot be loaded: "
            f"{first_line(error) or repr(error)}{advice}",
            reason="BACKBONE_UNAVAILABLE",
        ) from error
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def _unfit(name: str, problem: str) -> InvalidInputError:
    return InvalidInputError(f"The backbone {name!r} {problem}.", reason="BACKBONE_MISMATCH")
