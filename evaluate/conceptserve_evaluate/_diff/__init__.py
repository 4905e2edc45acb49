"""Where two bundles disagree on a data folder, and whether the new one is worse."""

from ._differences import compare_bundles
from ._drops import breaches
from ._text import as_text
