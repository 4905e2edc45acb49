"""Inputs for the demo's model: a real MixCEM with a guard, which needs no training."""

import numpy as np

from conceptserve_cli._demo._walkthrough import random_rows

_random = np.random.default_rng(3)
ROWS = list(random_rows(40, _random))
CLEAN = [row.png() for row in ROWS]
NOISY = [row.with_noise(0.6, _random).png() for row in ROWS]
MODES = ("guarded", "as-trained", "corrections-only")
