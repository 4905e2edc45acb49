"""Simulated experts: what each would say about every concept. NaN is silence."""

import math
from dataclasses import dataclass

import numpy as np

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats, InvalidInputError, quoted

_DEFAULT_ERROR_RATE = 0.05


@dataclass(frozen=True)
class Expert:
    """By default always right, and answers every question."""

    error_rate: float = 0.0
    fixes_only_mistakes: bool = False

    @classmethod
    def parse(cls, text: str) -> "Expert":
        """Reads `right`, `noisy`, `noisy:RATE` or `fixes-mistakes`."""
        if text in ("right", "fixes-mistakes"):
            return cls(fixes_only_mistakes=text != "right")
        kind, _, given = text.partition(":")
        try:
            rate = float(given) if given else _DEFAULT_ERROR_RATE
        except ValueError:
            rate = math.nan
        if kind != "noisy" or not 0 <= rate <= 1:
            raise InvalidInputError(
                "An expert is right, fixes-mistakes, or noisy:RATE with a rate from 0 to 1; "
                f"not {quoted(text)}.",
                reason="UNKNOWN_EXPERT",
            )
        return cls(error_rate=rate)

    def __str__(self) -> str:
        if self.fixes_only_mistakes:
            return "fixes-mistakes"
        return f"noisy:{self.error_rate:g}" if self.error_rate else "right"

    def statements(self, schema: Schema, truth: Floats, predicted: Floats, seed: int) -> Floats:
        """[N, K]. An exclusive group is one statement; any other concept is one of its own."""
        random, stated = np.random.default_rng([seed, 1]), truth.copy()
        for group, members in zip(schema.groups, schema.group_columns, strict=True):
            columns = list(members)
            said = truth[:, columns]
            if group.exclusive and len(columns) > 1:
                member = said.argmax(axis=1)
                already_right = (predicted[:, columns].argmax(axis=1) == member)[:, None]
                slips = random.random((len(said), 1)) < self.error_rate
                other = (member + random.integers(1, len(columns), len(said))) % len(columns)
                wrong = np.eye(len(columns))[other] + 0 * said  # Unknown stays unknown.
            else:
                already_right = (predicted[:, columns] > 0.5) == (said > 0.5)
                slips, wrong = random.random(said.shape) < self.error_rate, 1 - said
            said = np.where(slips, wrong, said)
            stated[:, columns] = np.where(already_right & self.fixes_only_mistakes, np.nan, said)
        return stated
