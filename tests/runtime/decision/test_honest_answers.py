"""What holds for every answer. The demo's bundle is of format 1, so also for released ones."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_cli._demo._bundle import DEMO_BUNDLE
from conceptserve_runtime import ConceptModel
from tests.support.digits import CLEAN, MODES, NOISY

GROUPS = ("first", "second", "third")
STATEMENTS = st.sampled_from([False, 0.3, "cannot-judge"])
CORRECTIONS = st.dictionaries(
    st.sampled_from([f"{group}::{digit}" for group in GROUPS for digit in (1, 4, 7)]), STATEMENTS
)


@pytest.fixture(scope="module")
def model():
    return ConceptModel(DEMO_BUNDLE)


def test_with_no_corrections_a_flagged_answer_is_the_models_own(model):
    for picture in NOISY[:10]:
        guarded, own = (model.predict(picture, mode=mode) for mode in ("guarded", "as-trained"))
        assert (guarded.shifted, guarded.trust, guarded.overruled) == (True, 1, False)
        assert guarded.probabilities == own.probabilities


@settings(max_examples=60)
@given(st.sampled_from([*CLEAN[:5], *NOISY[:5]]), CORRECTIONS, st.sampled_from(MODES))
def test_the_members_of_an_exclusive_group_add_up_to_one(model, picture, corrections, mode):
    concepts = model.predict(picture, corrections=corrections, mode=mode).concepts
    for group in GROUPS:
        members = [p for name, p in concepts.items() if name.startswith(f"{group}::")]
        assert sum(members) == pytest.approx(1, abs=1e-5)
    for name, value in corrections.items():
        assert value == "cannot-judge" or concepts[name] == pytest.approx(float(value), abs=1e-5)
