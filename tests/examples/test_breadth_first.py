"""The network that learns breadth-first search."""

import json

import pytest

from examples.breadth_first import REACHED, UNREACHED, build, exact_searches

pytestmark = pytest.mark.slow


def test_it_is_exact_on_larger_graphs_and_its_rule_is_the_algorithms(run_command, tmp_path):
    build(tmp_path / "search", graphs=200, epochs=12)
    assert exact_searches(tmp_path / "search", 2) == 2
    rules = json.loads(run_command("rules", tmp_path / "search", "--json").out)["rules"]
    assert {(rule["label"], *rule["literals"].items()) for rule in rules} == {
        (REACHED, ("visited", True)),
        (REACHED, ("visited_neighbour", True)),
        (UNREACHED, ("visited", False), ("visited_neighbour", False)),
    }
