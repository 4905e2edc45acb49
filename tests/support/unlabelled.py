"""Small models whose concepts had no labels, and a tiny CLIP that knows two colours."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.once import built_once
from tests.support.training import FEATURES, TINY_BACKBONE, image_folder, table_folder

#: The data has the columns `red` and `blue`, and none for the third.
PHRASES = "red\na blue square\nthe grain\n"
_WORDS = "a square the grain red blue apple river stone cloud seven table walk tiny north paper"
#: The settings of each way to train without labels.
UNLABELLED = {
    "label-free": {
        "family": "label-free",
        **TINY_BACKBONE,
        "options": {"least_presence": 0, "least_similarity": -1},
    },
    "labo": {"family": "labo"},
    "pcbm-phrases": {"family": "pcbm-residual"},
    "discovery": {"family": "discovery", "discover": 3},
    "senn": {"family": "senn", "discover": 3},
}
_ON_A_TABLE = {
    "features": FEATURES,
    "hidden_layers": (32,),
    "epochs": 8,
    "batch_size": 64,
    "learning_rate": 0.02,
}


class UnlabelledModel(NamedTuple):
    bundle: Path
    data: Path
    run: Path


def _train_clip(folder):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel, PreTrainedTokenizerFast

    vocabulary = {word: at for at, word in enumerate(["?", "<s>", *_WORDS.split(), "</s>"])}
    words = Tokenizer(models.WordLevel(vocabulary, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    end = vocabulary["</s>"]
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", end)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="</s>")
    size = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text = {
        "vocab_size": len(vocabulary),
        "max_position_embeddings": 8,
        "eos_token_id": end,
        "bos_token_id": 1,
    }
    torch.manual_seed(0)
    net = CLIPModel(
        CLIPConfig(
            text_config=size | text,
            vision_config=size | {"image_size": 16, "patch_size": 8},
            projection_dim=12,
        )
    )

    tokens = tokenizer(
        ["red", "a blue square"], padding="max_length", max_length=8, return_tensors="pt"
    )
    optimizer = torch.optim.Adam(net.parameters(), 0.005)
    for _ in range(60):
        colours = torch.randint(2, (32, 2)).float()
        ink = torch.stack([150 * colours[:, 0], torch.full((32,), 80), 150 * colours[:, 1]], dim=1)
        pixels = (ink[..., None, None] + 60 * torch.rand(32, 3, 16, 16)) / 127.5 - 1
        scores = net(tokens.input_ids, pixels, tokens.attention_mask).logits_per_image
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(scores, colours).backward()
        optimizer.step()
    for part in (net, tokenizer, CLIPImageProcessor(image_mean=[0.5] * 3, image_std=[0.5] * 3)):
        part.save_pretrained(folder)
    (folder / "phrases.txt").write_text(PHRASES)


def tiny_clip():
    """Its folder, which also has `phrases.txt`."""
    return built_once("clip", _train_clip)


def phrase_config(**settings):
    from conceptserve_train import TrainConfig

    own = {"concept_texts": tiny_clip() / "phrases.txt", "vision_language_model": str(tiny_clip())}
    return TrainConfig(**own | settings)


def unlabelled_model(way):
    """Phrases on `image_folder`'s squares, or discovery on `table_folder`'s rows."""

    def build(folder):
        from conceptserve_export import export
        from conceptserve_train import TrainConfig, train

        if "discover" in (settings := UNLABELLED[way]):
            data, config = table_folder(folder / "data"), TrainConfig(**settings, **_ON_A_TABLE)
        else:
            data, config = image_folder(folder / "data"), phrase_config(**settings)
        export(train(data, folder / "run", config).path, folder / way)

    folder = built_once(f"unlabelled-{way}", build)
    return UnlabelledModel(folder / way, folder / "data", folder / "run")


def with_few_labels(source, folder, count, concepts, seed=0):
    """Copies a table, and keeps the `concepts` of `count` training rows and of the test split."""
    import pandas as pd

    table = pd.read_csv(source / "labels.csv", dtype=str, keep_default_na=False)
    kept = np.random.default_rng(seed).permutation(np.flatnonzero(table.split == "train"))[:count]
    table.loc[(table.split != "test") & ~table.index.isin(kept), list(concepts)] = ""
    for column in {"image", "signal"} & {*table.columns}:
        table[column] = [source / path for path in table[column]]
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / "labels.csv", index=False)
    return folder
