"""The review desk shows a model's doubts, and says which counterfactuals are its own."""

import pytest
from playwright.sync_api import expect

from tests.support.browsers import browser, desk  # noqa: F401

pytestmark = pytest.mark.slow
TABLE = b"id,x0,x1,x2,x3,x4\nA,110000,1,0,1,0\n"


def test_it_shows_uncertainty_a_likely_mistake_and_a_proposal(desk, served):  # noqa: F811
    desk.open(f"{served.http_url}/?model=probcbm")
    desk.add({"t.csv": TABLE})
    expect(desk["remarks"]).to_contain_text("got similar cases wrong")
    desk.value("shape: round").click()
    desk.value("big: yes").click()
    expect(desk["remarks"]).to_contain_text("It is highest for dark.")

    desk.open(f"{served.http_url}/?model=cf-cbm")
    desk.add({"t.csv": TABLE})
    desk["targets"].get_by_role("button", name="c", exact=True).click()
    expect(desk["found"]).to_contain_text("The model's own proposal: shape is tall.")
    expect(desk["remarks"]).not_to_contain_text("Uncertainty")
