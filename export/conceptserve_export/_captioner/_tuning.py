"""Trains a captioner to say what tells the classes apart.

After Yamaguchi and Nishida, "Explanation Bottleneck Models", AAAI 2025, whose loss is the
classifier's, plus a term that keeps the sentences near the pretrained captioner's. They pass the
gradient through Gumbel samples. Here the captioner draws several sentences for a picture, and
learns the one from which a classifier best reads the label. So it learns only sentences that it
could have written before.
"""

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from conceptserve_runtime._common import Indices, track
from ._pretrained import PretrainedCaptioner

_DRAWS = 6
_TUNED_LAYERS, _EPOCHS, _BATCH, _RATE = 8, 5, 8, 3e-4
_FOLDS, _NO_TOKEN = 5, -100


def tune_captioner(captioner: PretrainedCaptioner, seen: Tensor, labels: Indices) -> None:
    """Changes the captioner's last layers, for pictures that it has `seen` and their classes."""
    torch.manual_seed(0)
    batches = track(seen.split(_BATCH), "Drawing sentences", -(-len(seen) // _BATCH))
    drawn = [sentence for batch in batches for sentence in captioner.write(batch, _DRAWS)]
    _learn(captioner, seen, most_telling(np.reshape(drawn, (len(seen), _DRAWS)), labels))


def most_telling(drawn: np.ndarray, labels: Indices) -> list[str]:
    """Chooses, of each picture's sentences [N, draws], the one that speaks most for its class."""
    pictures = np.arange(len(drawn)).repeat(drawn.shape[1])
    words = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), binary=True)
    bags, truth, scores = words.fit_transform(drawn.ravel()), labels[pictures], np.zeros(drawn.size)
    # A reader that had learned from this picture's own sentences would prize their rarest words.
    for known, unseen in GroupKFold(min(_FOLDS, len(drawn))).split(bags, groups=pictures):
        if len(np.unique(truth[known])) > 1:
            reader = LogisticRegression(C=10, max_iter=1000).fit(bags[known], truth[known])
            is_true = reader.classes_ == truth[unseen, None]
            scores[unseen] = (reader.predict_proba(bags[unseen]) * is_true).sum(axis=1)
    return list(map(str, drawn[np.arange(len(drawn)), scores.reshape(drawn.shape).argmax(axis=1)]))


def _learn(captioner: PretrainedCaptioner, seen: Tensor, sentences: list[str]) -> None:
    net, tokenizer = captioner.net.requires_grad_(False), captioner.tokenizer
    tuned = net.model.text_model.layers[-_TUNED_LAYERS:].requires_grad_(True)
    # As it would write them: after a space, and up to its mark for the end.
    texts = [f" {each}{tokenizer.eos_token}" for each in sentences]
    targets = list(map(torch.tensor, tokenizer(texts, add_special_tokens=False).input_ids))
    steps = [rows for _ in range(_EPOCHS) for rows in torch.randperm(len(targets)).split(_BATCH)]
    optimizer = torch.optim.AdamW(tuned.parameters(), _RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(steps))
    for rows in track(steps, "Tuning the captioner", len(steps)):
        tokens = pad_sequence([targets[row] for row in rows], True, _NO_TOKEN).to(net.device)
        prompts = captioner.prompts(seen[rows])
        written = net.get_input_embeddings()(tokens[:, :-1].clamp(min=0))
        whole = torch.cat([prompts, written], dim=1)
        states = net.model.text_model(inputs_embeds=whole, use_cache=False).last_hidden_state
        is_token = tokens != _NO_TOKEN
        logits = net.lm_head(states[:, -tokens.shape[1] :][is_token])
        optimizer.zero_grad()
        functional.cross_entropy(logits, tokens[is_token]).backward()
        torch.nn.utils.clip_grad_norm_(tuned.parameters(), 1)
        optimizer.step()
        schedule.step()
