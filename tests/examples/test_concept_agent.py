"""The agent that acts only on concepts."""

import pytest
from gymnasium.utils.env_checker import check_env

from conceptserve import Client
from examples import concept_agent
from examples.key_and_door import KeyAndDoor
from tests.support.servers import server_process

pytestmark = pytest.mark.slow


def test_the_world_keeps_gymnasiums_rules_and_opens_only_with_the_key():
    check_env(world := KeyAndDoor(3), skip_render_check=True)
    world.reset(options={"places": [(0, 1), (0, 0), (0, 2)]})
    steps = [world.step(move)[1:3] for move in (3, 2, 2, 3, 3)]
    assert steps == [(0, False)] * 4 + [(pytest.approx(1 - 0.9 * 5 / 24), True)]


def test_the_served_agent_turns_to_the_door_when_told_that_it_has_the_key(tmp_path, monkeypatch):
    sizes, fit = [], concept_agent.fit_reader
    monkeypatch.setattr(concept_agent, "fit_reader", lambda *a: sizes.append(len(a[1])) or fit(*a))
    small = {"size": 3, "labels": 120, "asked_at_once": 60, "committee": 2, "steps": 80_000}
    concept_agent.build(bundle := tmp_path / "agent", **small)
    assert max(sizes) == 120
    assert concept_agent.reward_of_bundle(bundle, 3, episodes=50) > 0.7

    picture, _ = KeyAndDoor(3).reset(seed=0, options={"places": [(1, 1), (1, 0), (1, 2)]})
    with server_process(bundle) as server, Client(server.address) as client:
        first = client.predict(picture)
        told = client.intervene(first, {"has_key": True}, mode="as-trained")
    assert (first.label, told.label) == ("left", "right")
