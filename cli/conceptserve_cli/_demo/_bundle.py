"""Where the built-in bundle lies. `python -m examples.digit_sum` rebuilds it."""

from pathlib import Path

DEMO_BUNDLE = Path(__file__).parent / "digit_sum"
