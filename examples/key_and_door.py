"""A small world for `examples.concept_agent`: fetch the key, and then go to the door."""

from typing import Any

import gymnasium
import numpy as np

from conceptserve_runtime import Schema

MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
THINGS = ("agent", "key", "door")
#: A cell's side in pixels.
CELL = 4


def schema_of(size: int) -> Schema:
    """The moves are the classes. The concepts say where each thing is, and who has the key."""
    groups = [f"{thing}_{axis}" for thing in THINGS for axis in ("row", "column")]
    places = [f"{group}::{at}" for group in groups for at in range(size)]
    return Schema.from_names(classes=list(MOVES), concepts=[*places, "has_key"], exclusive=groups)


class KeyAndDoor(gymnasium.Env[np.ndarray, int]):
    """A square of cells, seen as a noisy picture. The sooner the door is opened, the more it pays.

    The agent is red, the key green and the door blue. A key that is taken leaves a dim mark.
    `info["concepts"]` holds the truth, which stands in for a person who labels the picture.
    """

    def __init__(self, size: int = 5) -> None:
        self.size, self.most_steps = size, 8 * size
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))
        self.observation_space = gymnasium.spaces.Box(
            0, 255, (CELL * size, CELL * size, 3), np.uint8
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Puts the things in three cells: those in `options["places"]`, or random ones."""
        super().reset(seed=seed)
        drawn = np.divmod(self.np_random.choice(self.size**2, 3, replace=False), self.size)
        self.places = np.array((options or {}).get("places", np.transpose(drawn)))
        self.has_key, self.steps = False, 0
        return self._seen()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Moves the agent, unless a wall is in the way."""
        agent, key, door = self.places
        agent[:] = (agent + list(MOVES.values())[action]).clip(0, self.size - 1)
        self.has_key, self.steps = self.has_key or all(agent == key), self.steps + 1
        is_open = self.has_key and all(agent == door)
        reward = is_open * (1 - 0.9 * self.steps / self.most_steps)
        picture, info = self._seen()
        return picture, reward, is_open, self.steps >= self.most_steps, info

    def _seen(self) -> tuple[np.ndarray, dict[str, Any]]:
        cells = np.zeros((self.size, self.size, 3))
        cells[*self.places.T, range(3)] = 180, 80 if self.has_key else 180, 180
        picture = cells.repeat(CELL, axis=0).repeat(CELL, axis=1)
        picture += self.np_random.uniform(0, 70, picture.shape)
        concepts = np.append(np.eye(self.size)[self.places.ravel()], self.has_key)
        return picture.astype(np.uint8), {"concepts": concepts.astype(np.float32)}
