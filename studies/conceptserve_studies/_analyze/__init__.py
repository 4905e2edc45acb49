"""Audits a bundle: which concepts it depends on, and whether they are enough."""

from ._analyze import analyze
from ._conclusion import conclusion
