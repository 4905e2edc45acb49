"""The text input: from a caller's words to the token ids that the encoder takes."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from conceptserve_runtime._bundle import TOKENIZER_FILE, TextFormat
from conceptserve_runtime._common import Floats, Indices, Inputs, InvalidInputError
from ._kind import Feed, InputKind, Occlusions, Prepared, Span

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

MAX_TEXT_CHARACTERS = 100_000
#: Fills a text's array after its last token. The encoder's attention leaves it out.
NO_TOKEN = -1

_WORD = re.compile(r"\S+")
_BROKEN = re.compile("[\0\ud800-\udfff]")
# Control characters, and marks that editors leave and nobody sees.
_UNSEEN = re.compile("[\x01-\x08\x0e-\x1b\x7f\xad\ufeff\u200b\u200e\u200f\u202a-\u202e]")
# No vocabulary's tokens are this long on average, so the rest of a text need not be looked at.
_CHARACTERS_A_TOKEN = 32
# A group of texts is padded by at most this factor, and has at most this many tokens.
_PADDING, _GROUP_TOKENS = 1.3, 4096
# Highlights run the encoder once for each span. Past this many tokens in all, words share a span.
_HIGHLIGHT_TOKENS, _LEAST_SPANS = 8192, 16
# Bundles hold these as token ids, to test their tokenizer with, so they can never change.
_SYNTHETIC = (
    "A short note.",
    "The quick brown fox jumps over the lazy dog, and 12.5% of it comes back the next day.",
    "Café au lait, naïve façade!",
    "one",
)


class TextInput(InputKind):
    """A text. Its array has `max_tokens` ids, of which the encoder gets only as many as it needs.

    Without its `tokenizer` it can only be described.
    """

    name, noun, dtype = "text", "a text", np.int32
    is_fixed, has_occlusions = False, True
    default_backbone = "sentence-transformers/all-MiniLM-L6-v2"

    def __init__(self, text: TextFormat, tokenizer: bytes = b"") -> None:
        self._format, self._tokenizer_json = text, tokenizer
        self.shape = [text.max_tokens]

    def __reduce__(self) -> tuple[Any, ...]:
        # For a DDP process: a pickled tokenizer would lose some of its settings.
        return TextInput, (self._format, self._tokenizer_json)

    @property
    def files(self) -> Mapping[str, bytes]:
        return {TOKENIZER_FILE: self._tokenizer_json}

    @property
    def graph_shape(self) -> list[int | None]:
        return [None]

    @property
    def fields(self) -> dict[str, Any]:
        return {"text": self._format}

    def prepare(
        self, given: str, frame: int | None, max_pixels: int, max_bytes: int | None
    ) -> Prepared:
        check_text(given)
        _, encoding, is_cut = self._tokenised(given)
        digest = hashlib.sha256(given.encode()).hexdigest()
        return Prepared(self._array(encoding.ids), digest, is_cut, given)

    def synthetic(self, count: int) -> Inputs:
        texts = (_SYNTHETIC[at % len(_SYNTHETIC)] for at in range(count))
        return np.stack([self._array(self._tokenised(text)[1].ids) for text in texts])

    def check(self, synthetic: Inputs) -> None:
        if not np.array_equal(self.synthetic(len(synthetic)), synthetic):
            raise ValueError("its tokenizer gives other tokens than it did at export")

    def describe(self) -> dict[str, Any]:
        return {"max_tokens": self.shape[0], "max_characters": MAX_TEXT_CHARACTERS}

    def summary(self) -> str:
        return f"a text, of which it reads the first {self.shape[0]} tokens"

    def blank(self, count: int) -> Inputs:
        return np.tile(self._array([0, 0, 0]), (count, 1))

    def run(
        self, graph: Callable[[Feed], Sequence[Floats]], inputs: Inputs, beside: Feed | None = None
    ) -> Sequence[Floats]:
        others = beside or {}
        groups = list(by_length((inputs != NO_TOKEN).sum(axis=1)))
        parts = [
            graph({self.name: inputs[rows, :width], **{n: a[rows] for n, a in others.items()}})
            for rows, width in groups
        ]
        back = np.concatenate([rows for rows, _ in groups]).argsort()
        return [np.concatenate(outputs)[back] for outputs in zip(*parts, strict=True)]

    def occlusions(self, prepared: Prepared) -> Occlusions:
        words, encoding, _ = self._tokenised(prepared.text)
        ids, of_token = np.array(encoding.ids), _spans_of_tokens(prepared.text, words, encoding)
        spans = [span for span, _ in groupby(filter(None, of_token))]
        count = min(len(spans), max(_HIGHLIGHT_TOKENS // len(ids), _LEAST_SPANS))
        runs = np.array_split(np.array(spans), count)
        joined = [(int(run[0, 0]), int(run[-1, 1])) for run in runs]
        starts = np.array([span[0] if span else -1 for span in of_token])
        copies = [self._array(ids[(starts < start) | (starts >= end)]) for start, end in joined]
        return Occlusions(np.stack([prepared.array, *copies]), np.arange(count), joined)

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_buffer(self._tokenizer_json)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.shape[0])
        tokenizer.encode_special_tokens = True  # "[SEP]" in a note is five characters.
        return tokenizer

    def _tokenised(self, text: str) -> tuple[list[tuple[str, Span]], "Encoding", bool]:
        words, room, is_cut = [], _CHARACTERS_A_TOKEN * self.shape[0], False
        for match in _WORD.finditer(text):
            is_cut = len(match[0]) > room
            if word := _tidy(match[0][:room]):
                words.append((word, (match.start(), match.start() + len(match[0][:room]))))
            if is_cut:
                break
            room -= len(match[0])
        encoding = self._tokenizer.encode(" ".join(word for word, _ in words))
        if all(encoding.special_tokens_mask):
            raise _refusal("has nothing that the model's tokenizer can read.", "EMPTY_TEXT")
        return words, encoding, is_cut or bool(encoding.overflowing)

    def _array(self, ids: Sequence[int] | Indices) -> Inputs:
        array = np.full(self.shape, NO_TOKEN, np.int32)
        array[: len(ids)] = ids
        return array


def check_text(text: object) -> None:
    """Refuses what no model takes as a text."""
    if not isinstance(text, str):
        raise _refusal(f"must be a string, not {type(text).__name__}.", "WRONG_INPUT_KIND")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise _refusal(
            f"has {len(text):,} characters, and at most {MAX_TEXT_CHARACTERS:,} are taken. "
            "Send the part that the model should read.",
            "TEXT_TOO_LARGE",
        )
    if broken := _BROKEN.search(text):
        raise _refusal(
            f"has U+{ord(broken[0]):04X} at position {broken.start()}, which is no character. "
            "It was probably read in the wrong encoding.",
            "INVALID_TEXT",
        )
    if not _UNSEEN.sub("", text).strip():
        raise _refusal("is empty.", "EMPTY_TEXT")


def by_length(lengths: Indices) -> Iterator[tuple[Indices, int]]:
    """Groups texts of about one length. Yields each group's positions, and its longest length."""
    order = lengths.argsort(kind="stable")
    ordered, start = lengths[order].tolist(), 0
    for end in range(1, len(order) + 1):
        if (
            end == len(order)
            or ordered[end] > _PADDING * ordered[start] + 4
            or ordered[end] * (end + 1 - start) > _GROUP_TOKENS
        ):
            yield order[start:end], ordered[end - 1]
            start = end


def _tidy(word: str) -> str:
    return unicodedata.normalize("NFC", _UNSEEN.sub("", word))


def _spans_of_tokens(
    text: str, words: list[tuple[str, Span]], encoding: "Encoding"
) -> list[Span | None]:
    """Finds the word of each token in the caller's text. The tokenizer's own marks have none."""
    starts = [0, *accumulate(len(word) + 1 for word, _ in words)]
    spans: list[Span | None] = []
    for unit, tokens in groupby(zip(encoding.word_ids, encoding.offsets, strict=True), _unit):
        offsets = [offset for _, offset in tokens]
        if unit is None:
            spans += [None] * len(offsets)
            continue
        # Some tokenizers count the space before a word, and some find no words at all.
        within = np.searchsorted(starts[:-1], [end for _, end in offsets], "left").clip(1) - 1
        for at, (_, end) in zip(within.tolist(), offsets, strict=True):
            word, (first, last) = words[at]
            if word == text[first:last] and end > starts[at]:
                # Finer than by spaces: Chinese has none, and punctuation is a word of its own.
                shift = first - starts[at]
                first, last = max(first, offsets[0][0] + shift), min(last, offsets[-1][1] + shift)
            spans.append((first, last))
    return spans


def _unit(token: tuple[int | None, Span]) -> int | None:
    return token[0]


def _refusal(problem: str, reason: str) -> InvalidInputError:
    return InvalidInputError(f"The text {problem}", reason=reason, field="text")
