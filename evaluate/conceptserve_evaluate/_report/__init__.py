"""The report of a comparison: its figures, verdicts, plots and page."""

from conceptserve_evaluate._report._page import render_report
from conceptserve_evaluate._report._results import Comparison, Entry
from conceptserve_evaluate._report._trial import run_trial

__all__ = ["Comparison", "Entry", "render_report", "run_trial"]
