"""The reward of the agent that learns its concepts from 500 labels, against one that is told them.

    python -m benchmarks.agent [--work FOLDER] [--seeds 3] [--labels 500]

Both train for as many moves, and play the same 500 new episodes: the first through its bundle.
"""

import argparse
from pathlib import Path

import numpy as np

from examples.concept_agent import SIZE, STEPS, build, mean_reward, new_agent, reward_of_bundle


def reward_on_true_concepts(seed: int) -> float:
    """Trains the same policy on the truth, which it is also given as it plays."""
    agent = new_agent(SIZE, lambda pictures, truth: truth, seed).learn(STEPS)
    return mean_reward(lambda _, truth: int(agent.predict(truth, deterministic=True)[0]), SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("reports/agent"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--labels", type=int, default=500)
    options = parser.parse_args()
    rewards, draws = [], np.random.default_rng(0)
    for seed in range(options.seeds):
        build(bundle := options.work / f"agent-{seed}", labels=options.labels, seed=seed)
        rewards.append((reward_of_bundle(bundle), reward_on_true_concepts(seed)))
        print("Seed {}: {:.3f} on learned concepts, {:.3f} on true ones".format(seed, *rewards[-1]))
    learned, told = np.mean(rewards, axis=0)
    print(f"Mean: {learned:.3f} against {told:.3f}, which is {learned / told:.1%}.")
    print(f"Random moves earn {mean_reward(lambda *_: draws.integers(4), SIZE):.3f}.")


if __name__ == "__main__":
    main()
