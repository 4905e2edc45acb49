"""An evaluation for people: its conclusion in words, as text, and as a model card."""

from ._card import Evidence, check_card_path, write_card
from ._text import aligned, as_text
from ._words import listed, percent
