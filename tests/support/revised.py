"""The data and settings of the runs in tests/formats/families-v1."""

import numpy as np
import torch

from conceptserve_runtime import Schema
from conceptserve_train import Datasets, TrainConfig

#: Each family that has been revised since, with options that keep its run small.
OPTIONS = {
    "scbm": {"ridge": 0.2},
    "autoregressive": {"hidden_units": 4, "samples": 8},
    "ecbm": {"concept_energy": 0.2},
    "tabcbm": {"hidden_units": 2, "warm_up_steps": 5},
    "pcbm": {},
    "pcbm-residual": {"complexity": 0.002, "l1_ratio": 0.5},
    "intcem": {"embedding_size": 2, "policy_layers": [4], "max_horizon": 3},
    "probcbm": {"embedding_size": 2, "class_embedding_size": 2, "samples": 4},
    "probe-edit": {},
    "cmr": {"rules_per_class": 2},
}


def config_of(family):
    settings = {"hidden_layers": (4,), "epochs": 10, "learning_rate": 0.03}
    return TrainConfig(family=family, options=OPTIONS[family], **settings)


def patients():
    random = np.random.RandomState(0)  # Its numbers are the same in every NumPy.
    concepts = torch.tensor(random.randint(2, size=(160, 2)), dtype=torch.float32)
    rows = concepts + torch.tensor(0.3 * random.randn(160, 2), dtype=torch.float32)
    items = list(zip(rows, concepts, concepts.prod(dim=1).long(), strict=True))
    schema = Schema.from_names(["well", "ill"], ["fever", "cough"])
    return Datasets(schema=schema, train=items[:128], val=items[128:])


def answers(run):
    """The concepts and class probabilities of one row, with none, one and both corrected."""
    with torch.no_grad():
        p, context = run._network(torch.tensor([[0.6, 0.4]] * 3))
        mask = torch.tensor([[0.0, 0], [0, 1], [1, 1]])
        outputs = run._network.family.head(p, context, mask, torch.ones(3, 2))
    return torch.cat([outputs["concepts"], outputs["logits"].softmax(dim=1)], 1).flatten().tolist()
