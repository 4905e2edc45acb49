import html
import re

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from conceptserve_evaluate import evaluate
from conceptserve_evaluate._answers import Decided
from conceptserve_evaluate._reports._plots import referral_curve
from conceptserve_runtime import ConceptError
from conceptserve_runtime._decision import ClassTask
from tests.support.bundles import SCHEMA, picture
from tests.support.clinic import write_rows
from tests.support.tools import require_tool

USE = "For triage <script>alert(1)</script> {{ 7 * 7 }}\n\nNot for children."


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.read_text("utf-8"))).split())


@pytest.fixture(scope="module")
def card(clinic, tmp_path_factory):
    path = tmp_path_factory.mktemp("card") / "card.html"
    evaluate(clinic.bundle, clinic.data, report=path, intended_use=USE)
    return path


def test_the_card_has_every_section_and_keeps_text_as_text(card):
    page = card.read_text("utf-8")
    assert re.findall("<h2>(.*?)</h2>", page)[3:] == [
        "Intended use",
        "Data",
        "Decisions, ROC and threshold",
        "Beside logistic regression and gradient boosting",
        "Calibration",
        "Referral",
        "Subgroups",
        "Concepts",
        "Intervention curve",
        "Limits",
    ]
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 5
    assert not re.search("<script|<b>", page)
    assert " ".join(USE.split()) in words(card)
    assert "<b>east</b>" in words(card)


def test_logistic_regression_has_the_auc_of_one_fitted_by_hand(card, clinic):
    inputs = np.array(
        [[r["age"], r["weight"], r["ward"] == "north", r["ward"] == "south"] for r in clinic.rows]
    )
    died = np.array([row["label"] == "died" for row in clinic.rows])
    train = np.array([row["split"] == "train" for row in clinic.rows])
    inputs = StandardScaler().fit(inputs[train]).transform(inputs)
    scores = LogisticRegression().fit(inputs[train], died[train]).decision_function(inputs[~train])
    shown = float(re.search(r"Logistic regression (0\.\d+)", words(card))[1])
    assert shown == pytest.approx(roc_auc_score(died[~train], scores), abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(1280, 720), (390, 750)])
def test_the_first_screen_answers_the_three_questions(card, clinic, size):
    died = [answer for row, answer in clinic.tested if row["label"] == "died"]
    missed = sum(answer.decision != "died" for answer in died)
    referred = sum(answer.refer for _, answer in clinic.tested)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_tool("chromium"))
        page = browser.new_page(viewport={"width": size[0], "height": size[1]}, offline=True)
        page.goto(card.as_uri())
        answers = page.locator(".answer").all()
        misses, whom, unknown = (answer.inner_text() for answer in answers)
        box = answers[-1].bounding_box()
        assert box["y"] + box["height"] < size[1]
        assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    assert f'It misses {missed} of {len(died)} "died" cases' in misses
    assert re.search("where (site|ward|age) is", whom)
    assert f"It refers {referred} of 200 cases" in unknown


def test_a_card_says_what_it_was_not_given(image_bundle, tmp_path):
    (tmp_path / "0.png").write_bytes(picture())
    write_rows(tmp_path / "labels.csv", [{"image": "0.png", "label": SCHEMA.classes[0]}])
    evaluate(image_bundle, tmp_path, report=tmp_path / "card.html")
    for lack in ("No intended use", "no concept labels", "no ROC curve", "no subgroup"):
        assert lack in words(tmp_path / "card.html")


def test_training_rows_get_a_warning_and_no_baselines(clinic, card, tmp_path, run_command):
    (use := tmp_path / "use.txt").write_text("Für Erwachsene.", "utf-16")
    flags = ("--split", "all", "--report", tmp_path / "card.html", "--intended-use-file", use)
    assert run_command("evaluate", clinic.bundle, clinic.data, *flags).code == 0
    for text in ("include training or validation rows", "could not be fitted", "Für Erwachsene."):
        assert text in words(tmp_path / "card.html")
        assert text not in words(card)


def test_the_card_never_replaces_a_table(clinic):
    with pytest.raises(ConceptError, match=r"ends in \.html"):
        evaluate(clinic.bundle, clinic.data, report=clinic.data / "labels.csv")


def test_the_referral_curve_by_hand():
    sure = np.array([0.9, 0.8, 0.8, 0.6, 0.99])
    reasons = {"shifted": sure > 0.95, "out_of_range": sure > 1}
    labels, probs = np.array([0, 1, 0, 1, 1]), np.stack([sure, 1 - sure], axis=1)
    referred, errors = referral_curve(Decided(ClassTask("ab"), labels, probs, 0 * labels, reasons))
    assert (referred, errors) == (pytest.approx([0.8, 0.4, 0.2]), pytest.approx([0, 1 / 3, 0.5]))
