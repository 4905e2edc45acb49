"""Makes an existing classifier correctable, without retraining it."""

from ._wrapper import wrap
