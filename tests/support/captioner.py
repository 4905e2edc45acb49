"""A tiny captioner that has learned four sentences, and a model that reads them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.support.inputs import text_encoder, write_labels
from tests.support.once import built_once

SIDE, PROMPT = 16, "describe"
#: By whether a picture is red, and whether it is green.
SENTENCES = {
    (0, 0): "patient was calm",
    (1, 0): "patient has fever",
    (0, 1): "a cough at night",
    (1, 1): "patient has fever and a cough",
}
_MARKS = ["<pad>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]
_TEMPLATE = "<image> {{ messages[0].content[1].text }} :"


class Captioned(NamedTuple):
    captioner: Path
    pictures: Path
    sentences: Path
    run: Path
    bundle: Path


def picture_of(red, green, seed=0, side=SIDE):
    noise = np.random.default_rng(seed).integers(0, 60, (side, side, 3))
    return (noise + 180 * np.array([red, green, 0])).astype(np.uint8)


def save_captioner(folder):
    """Saves a model of SmolVLM's architecture, as `save_pretrained` does."""
    import tokenizers
    import torch
    import transformers

    words = [*_MARKS, "<unk>", ":", PROMPT, *sorted({*" ".join(SENTENCES.values()).split()})]
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}, "<unk>")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    marks = {"pad_token": _MARKS[0], "eos_token": _MARKS[1], "extra_special_tokens": _MARKS[2:]}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, **marks)
    size = {"longest_edge": SIDE}
    scales = transformers.Idefics3ImageProcessor(size=size, max_image_size=size)
    processor = transformers.Idefics3Processor(scales, tokenizer, 4, _TEMPLATE)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    of_words = {"vocab_size": len(words), "num_key_value_heads": 1, "pad_token_id": 0}
    config = transformers.Idefics3Config(
        vision_config=sizes | {"num_hidden_layers": 1, "image_size": SIDE, "patch_size": 4},
        text_config=sizes | of_words | {"model_type": "llama", "num_hidden_layers": 2},
        image_token_id=2,
        pad_token_id=0,
    )
    torch.manual_seed(0)
    net = transformers.Idefics3ForConditionalGeneration(config)
    batch = processor(
        text=[f"<image> {PROMPT} : {said} {_MARKS[1]}" for said in SENTENCES.values()] * 2,
        images=[[Image.fromarray(picture_of(*each, n))] for n in (0, 1) for each in SENTENCES],
        do_image_splitting=False,
        padding=True,
        return_tensors="pt",
    )
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        net(**batch, labels=batch.input_ids.where(batch.attention_mask > 0, -100)).loss.backward()
        optimizer.step()
    net.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def captioned():
    """The label is "ill" for a picture that is both red and green. The model is named "notes"."""

    def build(folder):
        from conceptserve_export import export
        from conceptserve_studies._label import caption_folder
        from conceptserve_train import TrainConfig, train

        built, records = paths_in(folder), []
        built.pictures.mkdir()
        for row, (red, green) in enumerate([*SENTENCES] * 15):
            Image.fromarray(picture_of(red, green, row)).save(built.pictures / f"{row}.png")
            cells = {"label": "ill" if red and green else "well", "fever": red, "cough": green}
            records.append({"image": f"{row}.png", "split": ("train", "val")[row < 20], **cells})
        write_labels(built.pictures, records)
        caption_folder(
            built.pictures, built.sentences, str(save_captioner(built.captioner)), PROMPT
        )
        encoder = str(text_encoder(folder / "encoder"))
        config = TrainConfig(backbone=encoder, epochs=25, batch_size=10, learning_rate=0.005)
        export(train(built.sentences, built.run, config), built.bundle)

    def paths_in(folder):
        return Captioned(*(folder / name for name in (*Captioned._fields[:-1], "notes")))

    return paths_in(built_once("captioned", build))
