"""What `analyze` and `compare` conclude from figures that are given."""

import numpy as np
import pytest

from conceptserve_runtime import Schema
from conceptserve_studies._analyze._analyze import sort_groups
from conceptserve_studies._analyze._conclusion import conclusion
from conceptserve_studies._analyze._methods import Completeness
from conceptserve_studies._analyze._results import Analysis, Finding
from conceptserve_studies._compare._recommendation import recommend
from conceptserve_studies._compare._results import Comparison, FamilyResult, SeedResult, SetResult


def audit(completeness, of_none, needed=(), unsure=()):
    found = Analysis("m", 50, completeness, of_none, {}, [*needed], [*unsure], [], [], {}, {}, [])
    return " ".join(conclusion(found))


def test_a_group_that_cannot_be_ruled_out_is_in_the_headline():
    schema = Schema.from_names("ab", ["clear", "noisy", "idle", "unlabelled", "moving"])
    found = Completeness(1, 0, np.array([0.5, 0.2, 0, 0, 0]), np.array([0.05, 0.1, 0.001, 0, 0]))
    truth = np.tile([0, 1, 0, np.nan, 1], (50, 1))
    groups = sort_groups(found, schema, truth, [Finding("moving", "a", 0.2, 0.2)])

    assert groups == (["clear"], ["noisy", "unlabelled", "moving"])
    assert "cannot settle it: noisy, unlabelled and moving." in audit(1, 0, *groups)


def test_a_common_class_does_not_make_idle_concepts_enough():
    assert "are not enough" in audit(0.96, 0.96)
    assert "are enough" in audit(0.96, 0)


def family(name, *curves, bayes=0.9):
    def trial(curve):
        measured = SetResult(100, curve, curve, [0.5, bayes], None, 0, (), {}, 0)
        return SeedResult(0, {"clean": measured}, None, {})

    return FamilyResult(name, name != "black-box", {}, list(map(trial, curves)))


@pytest.mark.parametrize(
    ("other", "chosen", "words"),
    [
        (family("cem", [0.85, 0.99]), "cem", "It leads cbm by 7.0 points"),
        (family("cem", [0.79, 0.9]), "cbm", "cem would do about as well"),
        (family("cem", [0.5, 0.6], [0.85, 0.95]), "cbm", "cem would do about as well"),
        (family("black-box", [0.95, 0.95]), "cbm", "black-box is 15.0 points more accurate"),
        (family("cem", [0.9, 0.9], bayes=1), "cem", "Corrections do not help"),
    ],
)
def test_the_recommendation(other, chosen, words):
    found = recommend(Comparison("d", "test", False, ["clean"], [family("cbm", [0.8, 0.9]), other]))
    assert (found.family, found.sentences[0].split(".")[0]) == (chosen, f"Use {chosen}")
    assert words in " ".join(found.sentences)
