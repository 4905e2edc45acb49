"""What the rule-based, linked and tabular families promise, on data with a planted answer."""

import itertools
import json
import sys

import pytest
import torch

from conceptserve import Client
from conceptserve_dataio import read_data
from conceptserve_export import export
from conceptserve_export._bundling._rules import collect_rules, simplify
from conceptserve_runtime import ConceptError, ConceptModel, Schema
from conceptserve_train import Datasets, TrainConfig, load_run, register_family, train
from conceptserve_train._data._samples import folder_samples
from conceptserve_train._families import CBM
from tests.support.servers import server_process
from tests.support.tools import ROOT
from tests.support.training import (
    FEATURES,
    FORMULAS,
    PLANTED_COLUMNS,
    PLANTED_MASKS,
    formula_folder,
    planted_folder,
)

pytestmark = pytest.mark.slow

QUICK = {"hidden_layers": (32,), "batch_size": 64, "learning_rate": 0.01}
WORLDS = list(itertools.product([False, True], repeat=5))


def train_on_formula(folder, family, formula):
    data = formula_folder(folder / "data", FORMULAS[formula])
    config = TrainConfig(family=family, features=FEATURES, epochs=25, **QUICK)
    return data, train(data, folder / "run", config)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("family", ["len", "dcr", "cmr"])
def test_the_rules_are_the_planted_formula(tmp_path, family, formula):
    data, run = train_on_formula(tmp_path, family, formula)
    samples = folder_samples(read_data(data, features=FEATURES).split("train"), None)
    h = run._network.backbone(samples.stack(range(len(samples))))
    rules = collect_rules(run._network, run._record.task, h, samples)

    for world in WORLDS:
        facts = dict(zip("abcde", world, strict=True)).items()
        fired = {rule.label for rule in rules if rule.literals.items() <= facts}
        assert fired == {"holds" if FORMULAS[formula](*world) else "fails"}


def test_a_served_reply_carries_the_rule_and_a_correction_changes_it(tmp_path, run_command):
    bundle = export(train_on_formula(tmp_path, "len", "xor")[1], tmp_path / "xor").path
    row = dict(zip(FEATURES, [1, 0, 0, 1, 1], strict=True))
    with server_process(bundle) as server, Client(server.address) as client:
        first = client.predict(features=row)
        second = client.intervene(first, {"b": True})

    assert (first.label, first.rule) == ("holds", {"a": True, "b": False})
    # Guarded: `b` alone is no evidence for either class, so the head has to decide.
    assert (second.label, second.rule) == ("fails", {"a": True, "b": True})
    assert ConceptModel(bundle).predict(features=row).rule == first.rule
    assert "  a AND NOT b  (right for 100% of" in run_command("rules", bundle).out


def test_a_model_without_rules_says_so(run_command, image_bundle):
    assert "has no rules" in run_command("rules", image_bundle).err


@pytest.mark.parametrize("seed", range(20))
def test_simplifying_keeps_the_truth_table(seed):
    signs = torch.randint(-1, 2, (8, 5), generator=torch.Generator().manual_seed(seed)).tolist()
    terms = {frozenset((c, s > 0) for c, s in enumerate(row) if s) for row in signs if any(row)}

    def table(terms):
        return [any(term <= set(enumerate(world)) for term in terms) for world in WORLDS]

    assert table(simplify(terms)) == table(terms)


@pytest.mark.parametrize("family", ["scbm", "autoregressive", "ecbm"])
def test_correcting_a_concept_moves_its_twin_and_not_a_stranger(tmp_path, family):
    torch.manual_seed(0)
    hidden, shown = torch.randint(2, (2, 800)).float()
    concepts = torch.stack([hidden, hidden, shown], dim=1)
    rows = torch.stack([torch.randn(800), shown + 0.1 * torch.randn(800)], dim=1)
    items = list(zip(rows, concepts, hidden.long(), strict=True))
    schema = Schema.from_names("ny", ["one", "twin", "stranger"])
    data = Datasets(schema=schema, train=items[:600], val=items[600:])
    network = train(data, tmp_path, TrainConfig(family=family, epochs=15, **QUICK))._network

    p, context = network(torch.tensor([[0.0, 0]] * 2))
    mask, values = torch.tensor([[[0.0, 1, 0]] * 2, [[0, 0, 0], [0, 1, 0]]])
    absent, present = network.family.head(p, context, mask, values)["concepts"]
    assert absent[0] < 1 / 3 < 2 / 3 < present[0]
    assert max(absent[2], present[2]) < 0.25


def test_tabcbm_finds_the_planted_columns_of_unlabelled_concepts(tmp_path, run_command):
    data = planted_folder(tmp_path / "data", labelled=1)
    settings = {"epochs": 80, "batch_size": 128, "learning_rate": 0.01, "options": {"discover": 2}}
    run = train(
        data, tmp_path / "run", TrainConfig(family="tabcbm", features=PLANTED_COLUMNS, **settings)
    )
    listed = run_command("rules", export(run, tmp_path / "bundle").path, "--json")
    columns = json.loads(listed.out)["concept_columns"]

    assert list(columns) == ["c0", "discovered_1", "discovered_2"]
    assert sorted(map(tuple, columns.values())) == PLANTED_MASKS


@pytest.fixture
def installed_package(tmp_path, monkeypatch):
    """The example of docs/adding-a-family.md, installed as a package."""
    page = (ROOT / "docs/adding-a-family.md").read_text()
    (tmp_path / "deep_cbm.py").write_text(page.split("```python")[1].split("```")[0])
    (info := tmp_path / "deep_cbm-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: deep-cbm\nVersion: 1\n")
    entries = "deep-cbm = deep_cbm:DeepCBM\nbroken = deep_cbm:nn\n"
    (info / "entry_points.txt").write_text(f"[conceptserve.families]\n{entries}")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("deep_cbm", None)


def test_a_script_registers_a_family_but_not_under_a_name_that_is_built_in(table_data, tmp_path):
    class Own(CBM):
        pass

    register_family("own", Own)
    run = train(
        table_data, tmp_path / "run", TrainConfig(family="own", features=FEATURES, epochs=1)
    )
    assert type(load_run(run.path)._network.family) is Own
    for name, family, cause in (("cbm", Own, "is built in"), ("other", dict, "not a subclass")):
        with pytest.raises(ConceptError, match=cause):
            register_family(name, family)


def test_a_family_from_another_package_trains_and_exports(installed_package, table_data, tmp_path):
    config = TrainConfig(family="deep-cbm", features=FEATURES, epochs=8, **QUICK)
    parity = export(train(table_data, tmp_path / "run", config).path, tmp_path / "bundle").parity
    assert min(parity.scores["task accuracy, all concepts corrected"]) > 0.95
    with pytest.raises(ConceptError, match="not a subclass"):
        train(table_data, tmp_path / "other", TrainConfig(family="broken", features=FEATURES))
