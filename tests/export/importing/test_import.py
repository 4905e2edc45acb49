"""Imported bundles against the authors' outputs, and against their equations written out here."""

import argparse
import io
import json
import os
from collections import OrderedDict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from conceptserve_export import import_checkpoint
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._bundle._folder import read_bundle
from conceptserve_runtime._inputs._images._input import read_image
from conceptserve_runtime._onnx._graphs import Graphs
from conceptserve_train._backbones._weights import read_weights
from tests.support.tools import SHARED

pytestmark = pytest.mark.slow

ORACLES = SHARED / "oracles"
F, H, K, L, M = 5, 7, 4, 3, 2
CBM = {"family": "cbm", "n_concepts": K, "n_tasks": L, "backbone": "linear", "sigmoidal_prob": True}
CEM = {**CBM, "family": "cem", "emb_size": M, "embedding_activation": "leakyrelu"}
INTCEM = {**CEM, "family": "intcem", "concept_map": {"z": [3, 0], "a": [2]}}
MIXCEM = {**CEM, "family": "mixcem", "ood_dropout_prob": 0.3, "temperature": 0.7}
ACTIVATIONS = {"leakyrelu": functional.leaky_relu, "sigmoid": torch.sigmoid, None: torch.clone}


def authors_weights(config, width=H):
    """Random tensors under the authors' names."""
    torch.manual_seed(0)
    family, tasks, state = config["family"], config["n_tasks"], {}
    if family == "cbm":
        units = K + config.get("extra_dims", 0)
        layers = {"x2c_model": (units, F), "c2y_model.0": (tasks, units)}
    else:
        layers = {"pre_concept_model": (H, F), f"c2y_model.{family == 'mixcem':d}": (tasks, K * M)}
        layers |= {f"concept_context_generators.{i}.0": (2 * M, width) for i in range(K)}
        layers |= {f"concept_prob_generators.{i}": (1, 2 * M) for i in range(K)}
    if family == "intcem":
        layers |= {"concept_rank_model.0": (6, K * M + K), "concept_rank_model.2": (2, 6)}
    if family == "mixcem":
        state["concept_embeddings"] = torch.randn(K, 2, M)
        state["logit_temperatures"] = 0.5 + torch.rand(K, tasks)
        state["concept_platt_scales"], state["concept_platt_biases"] = torch.randn(2, K)
    for name, shape in layers.items():
        state[f"{name}.weight"] = torch.randn(shape) / shape[1] ** 0.5
        state[f"{name}.bias"] = torch.randn(shape[0])
    return state


def authors_answer(config, state, h, mask, values):
    """From the backbone's output: concept probabilities, logits, and any policy's scores."""

    def lin(name, z):
        return z @ state[f"{name}.weight"].T + state[f"{name}.bias"]

    if config["family"] == "cbm":
        p = h[:, :K].sigmoid()
        c = torch.where(mask > 0, values, p)
        if not config["sigmoidal_prob"]:
            high, low = (torch.tensor(config[f"{s}active_intervention_values"]) for s in ("", "in"))
            c = torch.where(mask > 0, values * high + (1 - values) * low, h)
        extra = ACTIVATIONS[config.get("bottleneck_nonlinear")](h[:, K:])
        return p, lin("c2y_model.0", torch.cat([c, extra], 1)), None

    is_mix, probabilities, parts = config["family"] == "mixcem", [], []
    for i in range(K):
        activation = ACTIVATIONS[config["embedding_activation"]]
        own = activation(lin(f"concept_context_generators.{i}.0", h))
        common = state["concept_embeddings"][i].flatten() if is_mix else 0
        z, gate = lin(f"concept_prob_generators.{i}", common + own), 1
        if is_mix:
            z = state["concept_platt_scales"][i] * z + state["concept_platt_biases"][i]
        p = z.sigmoid()
        if is_mix:
            entropy = -p * (p + 1e-6).log2() - (1 - p) * (1 - p + 1e-6).log2()
            kept = 1 if config.get("deterministic") else 1 - config["ood_dropout_prob"]
            gate = config["temperature"] * (1 - entropy) * kept
        q, pair = torch.where(mask[:, [i]] > 0, values[:, [i]], p), common + gate * own
        probabilities.append(p)
        parts.append(q * pair[:, :M] + (1 - q) * pair[:, M:])
    c, policy = torch.cat(parts, 1), None
    scale = state["logit_temperatures"][0, 0] if is_mix else 1
    if config["family"] == "intcem":
        hidden = functional.leaky_relu(lin("concept_rank_model.0", torch.cat([c, mask], 1)))
        policy = lin("concept_rank_model.2", hidden)
    return torch.cat(probabilities, 1), scale * lin(f"c2y_model.{is_mix:d}", c), policy


def answer(bundle, inputs, mask, values):
    graphs = Graphs(read_bundle(bundle), 1)
    encoded = graphs.encode(np.asarray(inputs))
    feed = {name: encoded[name] for name in ("concept_probs", "context")}
    feed |= {"mask": np.asarray(mask), "values": np.asarray(values)}
    outputs = ["logits", *({"policy_scores"} & set(graphs.manifest.extras))]
    return encoded | graphs.head(feed, outputs)


def imported(folder, config, state=None, **options):
    torch.save(authors_weights(config) if state is None else state, folder / "model.pt")
    return import_checkpoint(folder / "model.pt", config, folder / "bundle", **options).path


def corrections(count):
    return torch.randint(2, (count, K)).float(), torch.rand(count, K)


assert_close = partial(np.testing.assert_allclose, atol=1e-4, rtol=0)


@pytest.mark.skipif(not ORACLES.is_dir(), reason="needs the authors' outputs in ../shared/oracles")
@pytest.mark.parametrize("family", ["cbm", "cem", "intcem", "mixcem"])
def test_every_case_of_the_authors_code_is_reproduced(family, run_command, tmp_path):
    oracle = ORACLES / family
    weights, config = oracle / "weights.safetensors", oracle / "config.json"
    assert run_command("import", weights, "--config", config, "--out", tmp_path / "b").code == 0

    cases = json.loads((oracle / "cases.json").read_text())["cases"]
    expected = {key: np.array([case[key] for case in cases], np.float32) for key in cases[0]}
    actual = answer(tmp_path / "b", expected["features"], expected["mask"], expected["values"])
    assert_close(actual["concept_probs"], expected["concept_probs"])
    assert_close(actual["logits"], expected["logits"])
    assert ("policy_scores" in actual) == (family == "intcem")
    if family == "intcem":
        assert_close(actual["policy_scores"], expected["policy_logits"])


@pytest.mark.parametrize(
    "config",
    [
        {**CBM, "extra_dims": 2, "sigmoidal_extra_capacity": False}
        | {"bottleneck_nonlinear": "leakyrelu"},
        {**INTCEM, "embedding_activation": None},
        {**MIXCEM, "n_tasks": 1, "embedding_activation": "sigmoid"},
        {**MIXCEM, "deterministic": True, "learning_rate": 0.01},
    ],
    ids=["hybrid", "policy", "one logit", "deterministic"],
)
def test_other_options_follow_the_authors_equations(config, tmp_path):
    state = authors_weights(config)
    x, (mask, values) = 3 * torch.randn(16, F), corrections(16)
    prefix = "x2c_model" if config["family"] == "cbm" else "pre_concept_model"
    h = functional.linear(x, state[f"{prefix}.weight"], state[f"{prefix}.bias"])
    p, logits, policy = authors_answer(config, state, h, mask, values)

    bundle = imported(tmp_path, config)
    actual = answer(bundle, x, mask, values)

    assert_close(actual["concept_probs"], p)
    if config["n_tasks"] == 1:
        assert_close(torch.tensor(actual["logits"]).softmax(1)[:, 1:], logits.sigmoid())
    else:
        assert_close(actual["logits"], logits)
    if policy is not None:
        groups = ConceptModel(bundle).schema.groups
        assert [(g.name, g.concepts) for g in groups] == [
            ("z", ("3", "0")),
            ("a", ("2",)),
            ("1", ("1",)),
        ]
        assert_close(actual["policy_scores"][:, :2], policy)
        assert (actual["policy_scores"].argmin(axis=1) == 2).all()


@pytest.mark.parametrize(("config", "preset"), [(MIXCEM, "cub"), (CBM, "awa2")])
def test_a_resnet_checkpoint_sees_pictures_as_the_authors_loaders_do(config, preset, tmp_path):
    from torchvision import models, transforms

    is_cbm = config["family"] == "cbm"
    prefix = "x2c_model" if is_cbm else "pre_concept_model"
    state = {k: v for k, v in authors_weights(config, 1000).items() if not k.startswith(prefix)}
    net = models.resnet18(num_classes=K if is_cbm else 1000).eval()
    state |= net.state_dict(prefix=f"{prefix}.")
    steps = [transforms.CenterCrop(224 if is_cbm else 299), transforms.ToTensor()]
    if is_cbm:
        normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        steps = [transforms.Resize((256, 256)), *steps, normalise]
    else:
        steps.append(transforms.Normalize([0.5] * 3, [2] * 3))
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (250, 334, 3), np.uint8))
    photo.save(file := io.BytesIO(), "PNG")
    mask, values = corrections(1)
    with torch.no_grad():
        h = net(transforms.Compose(steps)(photo)[None])
    p, logits, _ = authors_answer(config, state, h, mask, values)

    bundle = imported(tmp_path, config | {"backbone": "resnet18", "preprocessing": preset}, state)
    pixels = read_image(file.getvalue(), read_bundle(bundle).manifest.preprocessing)
    actual = answer(bundle, pixels[None], mask, values)

    assert_close(actual["concept_probs"], p)
    assert_close(actual["logits"], logits)


def test_data_gives_a_logit_cbm_its_percentiles_and_the_guard(tmp_path):
    names = {"class_names": list("zyx"), "concept_names": list("dcba")}
    config = CBM | names | {"sigmoidal_prob": False, "feature_names": list("fghij")}
    state, x = authors_weights(config), torch.randn(60, F)
    h = functional.linear(x, state["x2c_model.weight"], state["x2c_model.bias"])
    rows = [
        ["xyz"[n % 3], "train" if n < 40 else "val", *x[n].tolist(), *(h[n] > 0).tolist()]
        for n in range(60)
    ]
    lines = ["label,split,f,g,h,i,j,d,c,b,a", *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    low, high = np.percentile(h[:40], [5, 95], axis=0).tolist()
    stated = config | {"active_intervention_values": high, "inactive_intervention_values": low}
    mask, values = corrections(60)
    _, logits, _ = authors_answer(stated, state, h, mask, values)

    from_data = answer(imported(tmp_path, config, data=tmp_path), x, mask, values)
    from_config = answer(imported(tmp_path, stated), x, mask, values)

    assert_close(from_data["logits"], logits)
    assert_close(from_config["logits"], logits)
    assert "shift_score" in from_data
    with pytest.raises(ConceptError, match="list 'class_names'"):
        imported(tmp_path, config | {"class_names": None}, data=tmp_path)


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (without(MIXCEM, "ood_dropout_prob"), "ood_dropout_prob"),
        (MIXCEM | {"ood_dropout_prob": None}, "ood_dropout_prob"),
        (without(MIXCEM, "temperature"), "temperature"),
        (without(CEM, "embedding_activation"), "embedding_activation"),
        (without(CBM, "sigmoidal_prob"), "sigmoidal_prob"),
        (without(INTCEM, "concept_map"), "concept_map"),
        (MIXCEM | {"c2y_layers": [8]}, "c2y_layers"),
        (MIXCEM | {"montecarlo_test_tries": 0}, "montecarlo_test_tries"),
        (MIXCEM | {"hard_selection_value": 1}, "hard_selection_value"),
        (MIXCEM | {"temprature": 2}, "Did you mean 'temperature'"),
        (CBM | {"bool": True}, "'bool'"),
        (CBM | {"sigmoidal_prob": False}, "active_intervention_values"),
        (CBM | {"extra_dims": 2}, "sigmoidal_extra_capacity"),
        (CBM | {"backbone": "resnet18"}, "preprocessing"),
        (CBM | {"architecture": "MixCEM"}, "architecture"),
        (CEM | {"concept_names": ["a"]}, "concept_names"),
        (CEM | {"concept_map": {"a": [0, 9]}}, "concept_map"),
        (CEM | {"concept_map": {"a": [0], "b": [0]}}, "concept_map"),
        (CEM | {"shared_prob_gen": True}, "concept_prob_generators.1"),
        (CEM | {"emb_size": 3}, "'concept_context_generators.0.0.weight' has the shape"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(config, named, tmp_path):
    with pytest.raises(ConceptError, match=named):
        imported(tmp_path, config)
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("config", [CBM, INTCEM, MIXCEM])
def test_any_missing_misshapen_or_broken_tensor_is_named(config, tmp_path):
    whole = authors_weights(config)
    for name, tensor in whole.items():
        for state in (without(whole, name), whole | {name: tensor[None]}):
            with pytest.raises(ConceptError, match=name):
                imported(tmp_path, config, state)
    with pytest.raises(ConceptError, match=f"{name}.*not finite"):
        imported(tmp_path, config, whole | {name: tensor * torch.nan})


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_lightning_checkpoint_gives_its_weights_and_runs_no_code(tmp_path):
    state = OrderedDict(authors_weights(MIXCEM), view=torch.arange(12).reshape(3, 4).T[1:])
    settings = argparse.Namespace(rate=np.float64(0.1), arch=partial(torch.nn.Linear, 2))
    checkpoint = {
        "state_dict": state,
        "hyper_parameters": {"settings": settings, "module": torch.nn.Linear(2, 2)},
        "callbacks": {MakesAFolder: MakesAFolder(tmp_path / "ran"), "seen": {Path("x")}},
        "optimizer_states": [torch.optim.SGD([torch.zeros(1)]).state_dict()],
    }
    torch.save(checkpoint, tmp_path / "last.ckpt")

    torch.testing.assert_close(read_weights(tmp_path / "last.ckpt"), dict(state), rtol=0, atol=0)
    assert not (tmp_path / "ran").exists()
