"""How `benchmarks.paper` trains each family on each task."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from conceptserve_studies._compare._compare import ModelStore
from conceptserve_train import TrainConfig

Recipe = Literal["frozen", "full"]
Families = dict[str, dict[str, Any]]

TASKS = ("cub-incomplete", "cub", "wbcatt")
# CUB-Incomplete: the seven groups that the paper's authors drew.
INCOMPLETE_GROUPS = (
    "has_bill_shape",
    "has_head_pattern",
    "has_breast_color",
    "has_bill_length",
    "has_wing_shape",
    "has_tail_pattern",
    "has_bill_color",
)
#: Every family gets this search. The concept loss is a mean, so a paper that sums over its K
#: concepts with a weight of 1 has a weight of K here.
SEARCH = {"concept_weight": [1, 10, 100], "feature_dropout": [0.1, 0.5]}
LINKED = ("scbm", "autoregressive", "ecbm")
WITH_RULES = ("len", "dcr", "cmr")
_OF_THE_PAPER = (
    *("mixcem", "cem", "cbm", "intcem", "hybrid-cbm"),
    *("probcbm", "pcbm", "pcbm-residual", "black-box"),
)
_OTHERS = ("probe-edit", "tabcbm", "causal", "cf-cbm", "whitening", "glancenet")
_FASTER = 0.005


@dataclass(frozen=True)
class Experiment:
    data: Path
    config: TrainConfig
    families: Families
    #: How many test samples are measured; None is all.
    limit: int | None
    search: dict[str, list[Any]]


def experiment(task: str, recipe: Recipe, data_root: Path) -> Experiment:
    """`data_root` holds the data folders `cub` and `wbcatt`."""
    settings = _frozen(task) if recipe == "frozen" else _full()
    if task == "cub-incomplete":
        settings["concepts"] = INCOMPLETE_GROUPS
    families = _families(task)
    if recipe == "frozen":
        _adapt_to_frozen(families)
        families |= _other_families(task)
    else:
        families["probcbm"] |= {"optimizer": "adamw", "learning_rate": 1e-3}
    # The paper's claims are about CUB-Incomplete, so that task gets every sample.
    limit = None if recipe == "full" or task == "cub-incomplete" else 1000
    # A backbone that is fine-tuned has augmentation in place of dropout.
    search = SEARCH if recipe == "frozen" else {"concept_weight": SEARCH["concept_weight"]}
    data = data_root / task.partition("-")[0]
    return Experiment(data, TrainConfig(**settings), families, limit, search)


def fixed_bundles(task: str, family: str, data_root: Path, work: Path, seeds: int) -> list[Path]:
    """Trains MixCEM or CEM with no search, for the benchmarks that need only some good model."""
    setup = experiment(task, "frozen", data_root)
    weight = 10 if (task, family) == ("cub-incomplete", "cem") else 1
    options = setup.families[family]["options"] | {"concept_weight": weight}
    config = setup.config.model_copy(update={"family": family, "options": options})
    store = ModelStore(setup.data, work / task)
    return [
        store.bundle(f"{family}-{seed}", config.model_copy(update={"seed": seed}))
        for seed in range(seeds)
    ]


def _full() -> dict[str, Any]:
    """The authors' settings: hours a run on a GPU."""
    return {
        "backbone": "torchvision/resnet18",
        "image_size": 299,
        "resize": "none",
        "augment": "paper",
        "epochs": 150,
        "batch_size": 64,
        "optimizer": "sgd",
        "learning_rate": 0.01,
        "weight_decay": 4e-6,
        "patience": 75,
        "keep": "last",
        "concept_weights": "paper",
        "seed": 42,
    }


def _frozen(task: str) -> dict[str, Any]:
    """Seconds a run on one core, once the features are cached."""
    return {
        "freeze_backbone": True,
        "image_size": 128 if task == "wbcatt" else 224,
        "epochs": {"cub-incomplete": 30, "cub": 20, "wbcatt": 10}[task],
        "batch_size": 128,
        "feature_dropout": 0.1 if task == "wbcatt" else 0.5,
        "keep": "last",
        "patience": None,
    }


def _families(task: str) -> Families:
    """The values that the paper chose for CUB and CUB-Incomplete; WBCAtt takes CUB's."""
    complete = task != "cub-incomplete"
    options: Families = {
        "mixcem": {"residual_dropout": 0.5 if complete else 0.1},
        "intcem": {"task_discount": 1.5 if complete else 1.1},
    }
    return {name: {"options": options.get(name, {})} for name in _OF_THE_PAPER}


def _adapt_to_frozen(families: Families) -> None:
    for name in ("cbm", "hybrid-cbm", "black-box"):
        families[name]["learning_rate"] = _FASTER
    families["probcbm"]["options"]["samples"] = 4
    # Their first stage only trains the backbone.
    for name in ("pcbm", "pcbm-residual"):
        families[name]["epochs"] = 1


def _other_families(task: str) -> Families:
    """Those that are not in the paper. Rules suit few classes, so only WBCAtt has them."""
    names = (*LINKED, *_OTHERS, *(WITH_RULES if task == "wbcatt" else ()))
    families: Families = {name: {"learning_rate": _FASTER} for name in names}
    if task == "wbcatt":
        rules = Path(__file__).with_name("white_cell_rules.txt")
        families["logic"] = {"learning_rate": _FASTER, "logic": rules}
    return {} if task == "cub" else families
