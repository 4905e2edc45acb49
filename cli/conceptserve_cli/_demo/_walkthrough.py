"""What the demo shows, on digits that the built-in model has never seen.

Every answer comes from the server. examples/digit_sum.py defines the task, and credits the digits.
"""

import io
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from conceptserve import Client, Prediction
from conceptserve_runtime._common import Indices, Pixels, PreconditionError

DIGITS = 4
NAMED_DIGITS = ("first", "second", "third")
THRESHOLD = 18
_SHADES = " ░▒▓█"
_PICTURES = 200
_NOISE = 0.2
_COLUMN_WIDTH = 18
_ASCII_SHADES = str.maketrans("░▒▓█", ".+*#")


@dataclass(frozen=True, eq=False)
class DigitRow:
    """A picture of digits side by side, and what they really are."""

    pixels: Pixels
    digits: tuple[int, ...]

    @property
    def label(self) -> str:
        """The true class."""
        return f"over {THRESHOLD}" if sum(self.digits) > THRESHOLD else f"{THRESHOLD} or less"

    @property
    def concepts(self) -> dict[str, str]:
        """The true member of each concept group."""
        return dict(zip(NAMED_DIGITS, map(str, self.digits), strict=False))

    def png(self) -> bytes:
        """Encodes the picture as a PNG file."""
        Image.fromarray(self.pixels).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def with_noise(self, share: float, rng: np.random.Generator) -> "DigitRow":
        """Adds salt-and-pepper noise: that share of the pixels turns black or white."""
        noise = rng.choice(np.array([0, 255], dtype=np.uint8), self.pixels.shape)
        hit = rng.random(self.pixels.shape) < share
        return replace(self, pixels=np.where(hit, noise, self.pixels))

    def drawing(self) -> str:
        """Draws the picture as text, two characters a pixel, with the digits set apart."""
        levels = self.pixels.astype(int) * len(_SHADES) // 256
        return "\n".join(
            "  ".join("".join(2 * _SHADES[level] for level in digit) for digit in line)
            for line in levels.reshape(len(levels), DIGITS, -1)
        )


def held_out_digits() -> tuple[Pixels, Indices]:
    """Returns every fifth digit [N, 8, 8], which training leaves out, and their values."""
    data = load_digits()
    return (data.images[::5] / 16 * 255).round().astype(np.uint8), data.target[::5]


def random_rows(count: int, rng: np.random.Generator) -> Iterator[DigitRow]:
    """Draws rows of held-out digits."""
    images, values = held_out_digits()
    for chosen in rng.integers(len(values), size=(count, DIGITS)):
        yield DigitRow(np.hstack(list(images[chosen])), tuple(values[chosen].tolist()))


@dataclass(frozen=True)
class DemoCase:
    """One row of digits: the answers when it is clean, noisy, and noisy but corrected."""

    row: DigitRow
    noisy_row: DigitRow
    clean: Prediction
    noisy: Prediction
    corrected: Prediction


def walk_through(client: Client) -> None:
    """Shows one picture that corrections rescue, and then how all of those tried fared."""
    rng = np.random.default_rng(0)
    cases = [
        _run_case(client, row, row.with_noise(_NOISE, rng)) for row in random_rows(_PICTURES, rng)
    ]
    case = _clearest_rescue(cases)
    row = case.row

    print(f"Its model says whether four handwritten digits add up to more than {THRESHOLD}.")
    print("The first three digits are its concepts: it reports them, and you can correct them.")

    print(f"\n1. Predict. Here {' + '.join(map(str, row.digits))} = {sum(row.digits)}.\n")
    _show_picture(row, case.clean)
    _show_answer("client.predict(picture)", case.clean, row)

    print(f"\n2. Salt and pepper on {_NOISE:.0%} of the pixels, which training never had.\n")
    _show_picture(case.noisy_row, case.noisy)
    _show_answer("noisy = client.predict(noisy_picture)", case.noisy, row)

    print("\n3. Correct what it misread. The picture is not sent or encoded again.")
    so_far: dict[str, str] = {}
    for place, digit in _misread(row, case.noisy).items():
        so_far[place] = digit
        answer = client.intervene(case.noisy, so_far)
        _show_answer(f"client.intervene(noisy, {so_far})", answer, row)

    print(f"\nThat picture was picked from {len(cases)} tried just now. Right answers among them:")
    for stage, title in (("clean", "clean"), ("noisy", "noisy"), ("corrected", "noisy, corrected")):
        right = sum(getattr(each, stage).label == each.row.label for each in cases)
        print(f"   {title:<18}{right / len(cases):.0%}")
    clean, noisy = (np.mean([getattr(t, s).shifted for t in cases]) for s in ("clean", "noisy"))
    print(
        f"Flagged as unlike the training data: {clean:.0%} of the clean, {noisy:.0%} of the noisy."
    )
    print("The fourth digit is no concept, so noise on it cannot be corrected.")


def _run_case(client: Client, row: DigitRow, noisy_row: DigitRow) -> DemoCase:
    noisy = client.predict(noisy_row.png())
    corrected = client.intervene(noisy, _misread(row, noisy))
    return DemoCase(row, noisy_row, client.predict(row.png()), noisy, corrected)


def _clearest_rescue(cases: Sequence[DemoCase]) -> DemoCase:
    """Picks a right, wrong, right case: a flagged one, whose least sure answer is surest."""
    rescues = [
        case
        for case in cases
        if case.clean.label == case.corrected.label == case.row.label != case.noisy.label
        and not _misread(case.row, case.clean)
    ]
    if not rescues:
        raise PreconditionError(
            f"Corrections rescued none of {len(cases)} noisy pictures, so there is none to show.",
            reason="DEMO_HAS_NO_EXAMPLE",
        )
    return max(
        rescues,
        key=lambda t: (t.noisy.shifted, min(map(_certainty, (t.clean, t.noisy, t.corrected)))),
    )


def _certainty(answer: Prediction) -> float:
    return answer.probabilities[answer.label]


def _reading(answer: Prediction, place: str) -> str:
    return max("0123456789", key=lambda digit: answer.concepts[f"{place}::{digit}"])


def _misread(row: DigitRow, answer: Prediction) -> dict[str, str]:
    return {place: true for place, true in row.concepts.items() if _reading(answer, place) != true}


def _show_picture(row: DigitRow, answer: Prediction) -> None:
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    for line in row.drawing().splitlines():
        print(f"   {line if is_unicode else line.translate(_ASCII_SHADES)}".rstrip())
    misread = _misread(row, answer)
    captions = [
        f"{place}: {_reading(answer, place)}{' (wrong)' * (place in misread)}"
        for place in NAMED_DIGITS
    ]
    print("   " + "".join(caption.center(_COLUMN_WIDTH) for caption in captions).rstrip())


def _show_answer(call: str, answer: Prediction, row: DigitRow) -> None:
    verdict = "right" if answer.label == row.label else "WRONG"
    print(f"\n   >>> {call}\n   {answer.label} ({_certainty(answer):.1%} sure): {verdict}")
    if answer.shifted:
        print(f"   flagged as unlike the training data ({answer.trust:.0%} trust in the model)")
