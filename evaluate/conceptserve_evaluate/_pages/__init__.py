"""Self-contained HTML pages for the reports."""

from ._html import render, thumbnail
