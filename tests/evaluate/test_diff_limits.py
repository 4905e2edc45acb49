import json

import pytest

from conceptserve_dataio import read_data
from conceptserve_evaluate import evaluate
from tests.support.bundles import FEATURES, make_bundle
from tests.support.clinic import SCHEMA, clinic_bundle, write_rows


@pytest.fixture(scope="module")
def stricter(tmp_path_factory):
    """The same model with a higher threshold: its labels are the same, and it misses more."""
    return clinic_bundle(tmp_path_factory.mktemp("stricter") / "bundle", quantile=0.7)


def test_a_changed_threshold_fails_on_decisions_and_subgroups_only(clinic, stricter, run_command):
    def diff(*flags):
        return run_command("diff", clinic.bundle, stricter, clinic.data, "--by", "site", *flags)

    old, new = (evaluate(each, clinic.data).decisions["died"] for each in (clinic.bundle, stricter))
    found = json.loads(diff("--json").out)
    assert (found["changed"], found["decisions"]["new"]["died"]["missed"]) == ([], new.missed)
    changed = new.missed - old.missed + old.false_alarms - new.false_alarms
    assert len(found["decisions_changed"]) == changed > 0
    assert diff().out.startswith(f"The new bundle decides {changed} of 200 samples differently")

    assert diff("--max-changed=0", "--max-accuracy-drop=0", "--max-corrected-drop=0").code == 0
    drop = old.sensitivity - new.sensitivity
    named = f'sensitivity for "died", from {old.sensitivity:.1%} to {new.sensitivity:.1%}'
    assert named in diff("--max-decision-drop", drop - 0.001).err
    assert named not in diff("--max-decision-drop", drop).err
    by_group = diff("--max-subgroup-drop", 0.05)
    assert (by_group.code, "site is west" in by_group.err) == (1, True)
    assert "(empty)" not in by_group.err


def test_corrected_accuracy_is_that_of_evaluate_and_can_fail(clinic, tmp_path, run_command):
    other = make_bundle(tmp_path / "other", seed=4, features=FEATURES, schema=SCHEMA)
    scores = {
        each: evaluate(each, clinic.data).curve[-1].accuracy for each in (clinic.bundle, other)
    }
    worse, better = sorted(scores, key=scores.get)
    fallen = run_command("diff", better, worse, clinic.data, "--max-corrected-drop=0", "--json")

    expected = {"old": scores[better], "new": scores[worse]}
    assert (fallen.code, json.loads(fallen.out)["corrected_accuracy"]) == (1, expected)
    assert run_command("diff", worse, better, clinic.data, "--max-corrected-drop=0").code == 0


@pytest.mark.parametrize("kind", ["corrected", "subgroup"])
def test_a_limit_with_nothing_to_check_is_an_error(clinic, tmp_path, run_command, kind):
    write_rows(tmp_path / "labels.csv", clinic.rows, without=("shock", "coma"))
    finished = run_command("diff", clinic.bundle, clinic.bundle, tmp_path, f"--max-{kind}-drop=1")
    assert (finished.code, "has nothing to check" in finished.err) == (1, True)


def test_bundles_of_two_draws_are_compared_on_rows_that_both_hold_out(
    clinic, tmp_path, run_command
):
    data = write_rows(tmp_path / "data/labels.csv", clinic.rows, without=("split",)).parent
    new = clinic_bundle(tmp_path / "new", stable_splits=True)
    options = {"features": ["age", "weight", "ward"], "ignore": ["id", "site"]}
    first, second = (
        set(read_data(data, stable_splits=stable, **options).split("test")._rows)
        for stable in (False, True)
    )
    found = json.loads(run_command("diff", clinic.bundle, new, data, "--json").out)
    assert found["samples"] == len(first & second) < len(second)
