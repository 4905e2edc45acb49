"""Trains an agent that acts only on concepts, from few concept labels, and exports its policy.

    python -m examples.concept_agent [--out BUNDLE] [--labels 500] [--seed 0]

After Ye et al., "LICORICE: Label-Efficient Concept-Based Interpretable Reinforcement Learning",
ICLR 2025. Each round plays the policy, asks for the labels of the pictures on which a committee of
concept readers disagrees most, fits a reader to all labels, and trains the policy on its concepts
with PPO. In the bundle, the reader is the encoder and the policy is the head.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from torch import Tensor, nn

from conceptserve_export import export
from conceptserve_runtime import ConceptModel, Schema
from conceptserve_train import (
    Batch,
    Datasets,
    Family,
    FamilyOptions,
    Objective,
    Run,
    TrainConfig,
    register_family,
    train,
)
from examples.key_and_door import CELL, MOVES, KeyAndDoor, schema_of

#: A picture, and its true concepts.
Seen = tuple[np.ndarray, np.ndarray]
#: From pictures and their true concepts to what the policy gets.
Perceive = Callable[[np.ndarray, np.ndarray], np.ndarray]
SIZE, STEPS, HIDDEN = 5, 200_000, 128
#: The share of the states that become candidates, and how many there are for each label.
KEPT, CANDIDATES = 0.1, 10


class Reader(nn.Sequential):
    """From pictures [N, 3, H, W] in [0, 1] to the concepts' logits."""

    def __init__(self, size: int) -> None:
        cells = nn.Conv2d(3, 8, CELL, CELL), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()
        super().__init__(*cells, nn.Linear(8 * size**2, len(schema_of(size).concepts)))

    @torch.no_grad()
    def perceive(self, pictures: np.ndarray, truth: object = None) -> np.ndarray:
        """The concepts' probabilities. It never looks at the truth."""
        return self.eval()(torch.tensor(pictures).permute(0, 3, 1, 2) / 255).sigmoid().numpy()


class Policy(Family):
    """The reader's concepts, and on them the actor that PPO trained, which stays as it is."""

    class Options(FamilyOptions):
        calibrate: bool = False  # The actor is used to the reader's own probabilities.
        #: A file with the actor's weights.
        actor: str

    def __init__(self, schema: Schema, width: int, options: Options) -> None:
        super().__init__(schema, width, options)
        hidden = nn.Linear(width, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, HIDDEN), nn.Tanh()
        self.actor = nn.Sequential(*hidden, nn.Linear(HIDDEN, self.n_classes)).requires_grad_(False)
        self.actor.load_state_dict(torch.load(options.actor))

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        return h, h

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        return {"logits": self.actor(q)}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        return objective.concept(batch.h, batch)


class ThroughConcepts(VecEnvWrapper):
    """Many worlds at once, of which PPO sees only what `perceive` makes of them."""

    def __init__(self, worlds: VecEnv, perceive: Perceive, concepts: int) -> None:
        super().__init__(worlds, gymnasium.spaces.Box(0, 1, (concepts,)))
        self.perceive = perceive

    def reset(self) -> np.ndarray:
        return self._perceived(self.venv.reset(), self.venv.reset_infos)

    def step_wait(self) -> Any:
        pictures, rewards, ended, infos = self.venv.step_wait()
        for info in (info for info in infos if "terminal_observation" in info):
            last = info["terminal_observation"][None]
            info["terminal_observation"] = self._perceived(last, [info])[0]
        # A world that has ended shows the start of its next episode.
        now = np.where(ended, self.venv.reset_infos, infos)
        return self._perceived(pictures, now), rewards, ended, infos

    def _perceived(self, pictures: Any, infos: Any) -> np.ndarray:
        return self.perceive(pictures, np.stack([info["concepts"] for info in infos]))


def new_agent(size: int, perceive: Perceive, seed: int) -> PPO:
    """An untrained policy. Its worlds' `perceive` can be replaced later."""
    worlds = make_vec_env(KeyAndDoor, 32, seed, env_kwargs={"size": size})
    seen = ThroughConcepts(worlds, perceive, len(schema_of(size).concepts))
    settings = {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "gamma": 0.95, "ent_coef": 0.02}
    layers = {"net_arch": [HIDDEN, HIDDEN]}
    return PPO("MlpPolicy", seen, 2e-3, policy_kwargs=layers, seed=seed, device="cpu", **settings)


def played(agent: PPO, reader: Reader, size: int, draws: np.random.Generator) -> Iterator[Seen]:
    """Yields a few of the states that the policy comes to, so that they are not all alike."""
    world = KeyAndDoor(size)
    while True:
        (picture, info), ended = world.reset(seed=int(draws.integers(2**31))), []
        while not any(ended):
            if draws.random() < KEPT:
                yield picture, info["concepts"]
            move, _ = agent.predict(reader.perceive(picture[None])[0])
            picture, _, *ended, info = world.step(move)


def fit_reader(agent: PPO, labelled: list[Seen], reader: Reader, folder: Path, seed: int) -> Run:
    """Trains `reader` in place. A picture's class is the move that its true concepts lead to."""
    actor = nn.Sequential(*agent.policy.mlp_extractor.policy_net, agent.policy.action_net)
    torch.save(actor.state_dict(), folder / "actor.pt")
    items = [(*seen, int(agent.predict(seen[1], deterministic=True)[0])) for seen in labelled]
    schema = schema_of(len(labelled[0][0]) // CELL)
    others = [item for at, item in enumerate(items) if at % 5]
    data = Datasets(schema=schema, train=others, val=items[::5])
    config = TrainConfig(
        family="policy",
        options={"actor": str(folder / "actor.pt")},
        augment="none",
        epochs=30,
        learning_rate=0.03,
        precision="fp32",
        seed=seed,
    )
    return train(data, folder / "run", config, backbone=reader, overwrite=True)


def build(
    out: Path,
    *,
    size: int = SIZE,
    labels: int = 500,
    rounds: int = 2,
    asked_at_once: int = 50,
    committee: int = 5,
    steps: int = STEPS,
    seed: int = 0,
) -> None:
    """Trains with `labels` labelled pictures and `steps` moves in all, and writes the bundle."""
    register_family("policy", Policy)
    torch.manual_seed(seed)
    draws, reader, labelled = np.random.default_rng(seed), Reader(size), list[Seen]()
    agent = new_agent(size, reader.perceive, seed)
    with tempfile.TemporaryDirectory() as name:
        for done in range(1, rounds + 1):
            budget, scratch = labels * done // rounds, Path(name)
            pool = list(islice(played(agent, reader, size, draws), CANDIDATES * labels // rounds))
            while len(labelled) < budget:
                doubt = draws.random(len(pool))  # With no labels yet, there is no committee.
                if labelled:
                    members = [Reader(size) for _ in range(committee)]
                    for member in members:
                        fit_reader(agent, labelled, member, scratch, int(draws.integers(2**31)))
                    pictures = np.stack([picture for picture, _ in pool])
                    opinions = np.stack([each.perceive(pictures) for each in members])
                    doubt = opinions.var(axis=0).sum(axis=1)
                chosen = (-doubt).argsort()[: min(asked_at_once, budget - len(labelled))]
                labelled += [pool.pop(at) for at in sorted(chosen, reverse=True)]
            fit_reader(agent, labelled, reader, scratch, seed)
            agent.learn(steps // rounds)
        # Once more, so that the run holds the last policy.
        export(fit_reader(agent, labelled, reader, scratch, seed), out)


def mean_reward(
    act: Callable[[np.ndarray, np.ndarray], int], size: int, episodes: int = 500
) -> float:
    """Plays new episodes. `act` takes a picture and its true concepts, and chooses the move."""
    world, total = KeyAndDoor(size), 0.0
    for episode in range(episodes):
        (picture, info), ended = world.reset(seed=2**31 + episode), []
        while not any(ended):
            picture, reward, *ended, info = world.step(act(picture, info["concepts"]))
            total += reward
    return total / episodes


def reward_of_bundle(bundle: Path, size: int = SIZE, episodes: int = 500) -> float:
    """The mean reward of the exported policy, which sees only the pictures."""
    model, moves = ConceptModel(bundle), list(MOVES)
    return mean_reward(lambda picture, _: moves.index(model.predict(picture).label), size, episodes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains an agent that acts only on concepts.")
    parser.add_argument("--out", type=Path, default=Path("bundles/agent"), help="the bundle")
    parser.add_argument("--labels", type=int, default=500, help="the pictures that get labels")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    build(options.out, labels=options.labels, seed=options.seed)
    print(f"Wrote {options.out}. Its mean reward is {reward_of_bundle(options.out):.3f}.")
