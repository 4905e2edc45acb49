"""Whether `analyze` finds planted structure: house motifs by GCExplainer, and a latch by MEME.

    python -m benchmarks.structure [--work FOLDER] [--seeds 3] [--develop]

Each seed draws its own data. `--develop` takes the validation split: only that may guide a change.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from benchmarks.planted_structures import house_folder, latch_folder
from conceptserve_export import export
from conceptserve_export._graphs import states_graph
from conceptserve_runtime._onnx import cpu_session
from conceptserve_studies._analyze import analyze
from conceptserve_studies._analyze._structure._clusters import clustered
from conceptserve_studies._compare import CachedEncoder
from conceptserve_train import TrainConfig, train


def role_accuracies(bundle: Path, data: Path, split: str) -> dict[str, float]:
    """How well a node's cluster alone tells its part in a house, which the model was never told."""
    encoder = CachedEncoder(data)
    model = encoder.load(bundle)
    session = cpu_session(states_graph(model.backbone), 1)

    def nodes(name: str) -> tuple[np.ndarray, np.ndarray]:
        samples = encoder.eval_set(model, name).samples
        roles = [
            n["role"] for path in samples.graphs for n in json.loads(path.read_text())["nodes"]
        ]
        return session.run(None, {"graph": samples.load_inputs(model.engine.input)})[0], np.array(
            roles
        )

    (known, known_roles), (unseen, roles) = nodes("train"), nodes(split)
    method = clustered(known, 10)
    tree = DecisionTreeClassifier().fit(np.eye(10)[method.predict(known)], known_roles)
    is_right = tree.predict(np.eye(10)[method.predict(unseen)]) == roles
    by_role = {str(role): is_right[roles == role].mean() for role in np.unique(roles)}
    return {"all nodes": is_right.mean(), "commonest role": (roles == "other").mean(), **by_role}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("reports/structure"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    split = "val" if options.develop else "test"

    for seed in range(options.seeds):
        work, found = options.work / str(seed), {}
        for name, make, backbone in (
            ("houses", house_folder, "gin"),
            ("latch", latch_folder, "gru"),
        ):
            if not (data := work / name).exists():
                make(data, seed=seed)
            run = train(data, work / f"{name}-run", TrainConfig(backbone=backbone, seed=seed))
            bundle = export(run, work / f"{name}-bundle").path
            found[name] = analyze(bundle, data, work / f"{name}.html", split, 1000)
        motifs, machine = found["houses"].motifs, found["latch"].state_machine
        roles = role_accuracies(work / "houses-bundle", work / "houses", split)
        print(f"Seed {seed}")
        print(
            f"  completeness {motifs.completeness:.3f} ({motifs.completeness_of_none:.3f} of none)"
        )
        print("  roles:", ", ".join(f"{name} {share:.3f}" for name, share in roles.items()))
        print(f"  agreement {machine.agreement:.3f} ({machine.agreement_of_none:.3f} of none)")
        print(
            *(f"  {way.source} -> {way.target}: {way.when}" for way in machine.transitions),
            sep="\n",
        )


if __name__ == "__main__":
    main()
