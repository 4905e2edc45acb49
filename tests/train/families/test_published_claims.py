"""What each paper claims of its family, on data with a planted answer."""

import pytest
import torch
from sklearn.metrics import roc_auc_score

from conceptserve_runtime import ConceptError, Schema
from conceptserve_train import Batch, Datasets, Fitted, Objective, TrainConfig, train
from conceptserve_train._families import family_options, find_family
from conceptserve_train._families._linked._ecbm import _Energy
from conceptserve_train._families._linked._scbm import _Gaussian

ROWS = 1000


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def bits(count):
    return torch.randint(2, (count, ROWS)).float()


def made(name, h, concepts, labels, schema=None, **options):
    """An untrained family, with its data."""
    schema = schema or Schema.from_names("ny", "abcdefgh"[: concepts.shape[1]])
    family = find_family(name)(schema, h.shape[1], family_options(name, options))
    parts = zip(*(x.split([700, 300]) for x in (h, concepts, labels.long())), strict=True)
    seen, val = (Batch.of(*part) for part in parts)
    objective = Objective(TrainConfig(), seen.concepts, seen.labels, len(schema.classes))
    return family, Fitted(lambda: seen, val, objective)


def trained(*arguments, steps=150, **options):
    family, fitted = made(*arguments, **options)
    optimizer = torch.optim.Adam(family.parameters(), 0.03)
    for _ in range(steps):
        optimizer.zero_grad()
        family.loss(fitted.train()._drawn(128), fitted.objective).backward()
        optimizer.step()
    family.eval().finish(fitted)
    return family.requires_grad_(False), fitted.val


def accuracy(family, val, corrected=0.0):
    logits = family.head(*family.encode(val.h), corrected * val.known, val.concepts)["logits"]
    return float((logits.argmax(dim=1) == val.labels).float().mean())


@pytest.mark.parametrize("name", ["cbm", "scbm", "autoregressive"])
def test_hard_concepts_do_not_leak_the_label_as_soft_ones_do(name):
    """The input shows only the label, and the concept is a coin toss that has no bearing on it."""
    coin, secret = bits(2)
    data, fewer = (secret[:, None] * 4 - 2, coin[:, None], secret), {"samples": 16}
    family, val = trained(name, *data, steps=900, **{} if name == "cbm" else fewer)
    certainty = family.uncorrected_logits(val.h).softmax(dim=1)[range(300), val.labels].mean()
    assert certainty > 0.8 if name == "cbm" else certainty < 0.6


def test_latent_concepts_carry_what_the_others_leave_out_and_are_declared():
    shown, secret = bits(2)
    data = torch.stack([shown, secret], dim=1) * 4 - 2, shown[:, None], secret
    family, val = trained("autoregressive", *data, latent_concepts=2)
    assert accuracy(family, val, corrected=1) > 0.95
    assert "side_channel" in family.head(*family.encode(val.h), val.known, val.concepts)


def test_the_autoregressive_label_is_averaged_over_whole_samples():
    """Two concepts are a coin toss each, and agree when the input says so."""
    first, agree = bits(2)
    concepts = torch.stack([first, (first == agree).float()], dim=1)
    family, val = trained("autoregressive", agree[:, None] * 4 - 2, concepts, agree)
    assert (family.encode(val.h)[0] - 0.5).abs().max() < 0.15
    assert family.uncorrected_logits(val.h).exp()[range(300), val.labels].min() > 0.9


def test_autoregressive_concepts_beyond_the_steps_are_sampled_as_they_were_trained():
    schema = Schema.from_names("ny", map(str, range(30)))
    family, fitted = made(
        "autoregressive", torch.randn(ROWS, 3), bits(30).T, bits(1)[0], schema, samples=2
    )
    val, taught = fitted.val, []
    fitted.objective.concept = lambda z, batch: taught.append(z) or 0
    family.loss(val, fitted.objective)
    served = family._sample(family.input_layer(val.h), val.known, val.concepts, family.noise)[0]
    torch.testing.assert_close(served[:, 0], taught[0], atol=1e-5, rtol=0)


def test_no_autoregressive_answer_jumps_where_a_sample_flips():
    family, _ = made("autoregressive", torch.randn(ROWS, 1), bits(8).T, bits(1)[0], samples=10)
    for weight in (family.read.weight, family.label_network[0].weight):
        weight.data *= 20
    with torch.no_grad():
        answers = family.uncorrected_logits(torch.linspace(-3, 3, 20_000)[:, None])[:, 0].exp()
    assert answers.diff().abs().max() < 0.01 < 0.1 < answers.max() - answers.min()


def test_scbms_task_loss_reaches_its_concepts():
    options = {"concept_weight": 0, "precision_weight": 0}
    family, fitted = made("scbm", torch.randn(ROWS, 3), bits(2).T, bits(1)[0], **options)
    family.loss(fitted.val, fitted.objective).backward()
    assert family.mean_layer.weight.grad.abs().min() > 0


@pytest.mark.parametrize("seed", range(5))
def test_scbm_conditions_its_gaussian_exactly(seed):
    torch.manual_seed(seed)
    prior = _Gaussian(torch.randn(1, 6), 0.3 + torch.rand(1, 6), torch.randn(1, 3, 6))
    seen, gaps = torch.tensor([[1.0, 1, 0, 0, 0, 0]]) / prior.std**2, torch.randn(1, 6)
    posterior = prior.given(seen, seen * gaps)

    def covariance(gaussian):
        return gaussian.std[0].square().diag() + gaussian.loadings[0].T @ gaussian.loadings[0]

    whole, close = covariance(prior), {"atol": 1e-4, "rtol": 1e-4}
    gain = whole[2:, :2] @ whole[:2, :2].inverse()
    expected = prior.mean[0, 2:] + gain @ gaps[0, :2], whole[2:, 2:] - gain @ whole[:2, 2:]
    torch.testing.assert_close(posterior.mean[0, 2:], expected[0], **close)
    torch.testing.assert_close(covariance(posterior)[2:, 2:], expected[1], **close)
    torch.testing.assert_close(prior.dependence(), whole.inverse().triu(1).abs().sum() / 15)


def test_ecbms_energies_and_their_slopes_are_the_papers():
    energy = _Energy(4, 3, 512)
    x, mix = (30 * torch.randn(5, 4)).requires_grad_(), torch.eye(3)[[0, 1, 2, 0, 1]]
    u = energy.projection(x)
    literal = (u + u * (mix.requires_grad_() @ energy.embeddings)).relu() @ energy.weight

    torch.testing.assert_close(-(energy(x) * mix).sum(dim=1), literal, atol=1e-3, rtol=0)
    exact = torch.autograd.grad(literal.sum(), [x, mix])
    for ours, theirs in zip(energy.slopes(x, mix), exact, strict=True):
        assert (ours - theirs).norm() < 0.15 * theirs.norm()


def test_intcem_comes_to_train_with_nearly_every_group_corrected():
    schema = Schema.from_names("ny", map(str, range(40)))
    data = torch.randn(ROWS, 3), bits(40).T, bits(1)[0]
    family, fitted = made("intcem", *data, schema, horizon_growth=2, policy_layers=[4])
    masks, scores = [], family._policy_scores
    family._policy_scores = lambda c, mask: masks.append(mask) or scores(c, mask)
    for _ in range(6):
        masks.clear()
        family.loss(fitted.val, fitted.objective)

    shares = masks[0].mean(dim=1)
    assert (shares > 0.75).float().mean() > 0.3
    assert (shares < 0.5).float().mean() > 0.15
    assert len(masks) <= family.options.max_horizon


def test_tabcbm_pretrains_and_masks_correlated_columns_together():
    one, other = torch.randn(2, ROWS)
    h = torch.stack([one, one + 0.1 * torch.randn(ROWS), other], dim=1)
    family, fitted = made("tabcbm", h, bits(2).T, bits(1)[0])
    before = family.generators(h[None]).detach()
    family._begin(fitted.train)
    gates = family._drawn_gates(torch.zeros(1, 3), 2000)[0]

    assert not torch.allclose(family.generators(h[None]), before, atol=0.1)
    assert (gates[:, 0] == gates[:, 1]).float().mean() > 0.9
    assert (gates[:, 0] == gates[:, 2]).float().mean() < 0.6


def test_a_column_outside_tabcbms_mask_has_no_effect():
    family, fitted = made("tabcbm", torch.randn(ROWS, 3), bits(2).T, bits(1)[0])
    family.masks.weight.data[0, 2] = -0.1
    moved = (
        family.score(fitted.val.h + torch.tensor([0, 0, 5.0]))[0] - family.score(fitted.val.h)[0]
    )
    assert (moved != 0).any(dim=0).tolist() == [False, True]


def test_pcbm_weighs_only_the_concepts_that_decide_the_label():
    concepts = bits(8).T
    h, schema = concepts + 0.2 * torch.randn(ROWS, 8), Schema.from_names("ny", "abcdefgh")
    family, val = trained("pcbm", h, concepts, concepts[:, 0] * concepts[:, 3], steps=0)
    weights = family._manifest_fields(schema)["label_weights"]

    assert {label: list(named) for label, named in weights.items()} == {"n": [*"ad"], "y": [*"ad"]}
    assert min(weights["y"].values()) > 0
    assert accuracy(family, val) > 0.95


def test_fine_tuning_makes_a_black_box_gain_more_from_corrections():
    """The features show the deciding concept so badly that the classifier leans on a hint."""
    (concept,) = bits(1)
    hint = torch.where(torch.rand(ROWS) < 0.8, concept, 1 - concept)
    h = torch.stack([concept + 2 * torch.randn(ROWS), hint], dim=1)
    losses = []
    for fine_tune in (False, True):
        torch.manual_seed(0)
        family, val = trained("probe-edit", h, concept[:, None], concept, fine_tune=fine_tune)
        logits = family.head(*family.encode(val.h), val.known, val.concepts)["logits"]
        losses.append(torch.nn.functional.cross_entropy(logits, val.labels))
    assert losses[1] < 0.8 * losses[0]


def test_whitening_gives_each_concept_an_axis_and_keeps_the_classifier():
    big, dark, odd = bits(3)
    concepts = torch.stack([big, 1 - big, dark, odd], dim=1)
    schema = Schema.from_names("ny", ["size::big", "size::small", "dark", "odd"], ["size"])
    sources = torch.cat([concepts[:, 1:] + 0.1 * torch.randn(ROWS, 3), torch.randn(ROWS, 3)], 1)
    h = sources @ torch.linalg.qr(torch.randn(6, 6)).Q
    family, val = trained("whitening", h, concepts, big * dark, schema)
    axes = family.score(val.h)[0]

    torch.testing.assert_close(axes[:, 0], -axes[:, 1])
    torch.testing.assert_close(axes[:, 1:].T.cov(), torch.eye(3), atol=0.2, rtol=0)
    for truth, axis in zip(val.concepts.T, axes.T, strict=True):
        best_raw = max(abs(roc_auc_score(truth, channel) - 0.5) for channel in val.h.T) + 0.5
        assert roc_auc_score(truth, axis) > max(0.99, best_raw)
    logits = family.black_box(val.h)
    torch.testing.assert_close(family.uncorrected_logits(val.h), logits, atol=1e-4, rtol=0)
    assert accuracy(family, val, corrected=1) > 0.95


def test_whitening_refuses_more_concepts_than_features(tmp_path):
    items = list(zip(torch.randn(ROWS, 2), bits(3).T, bits(1)[0].long(), strict=True))
    data = Datasets(schema=Schema.from_names("ny", "abc"), train=items[:40], val=items[40:60])
    with pytest.raises(ConceptError, match=r"needs 3 axes.* only 2 features"):
        train(data, tmp_path, TrainConfig(family="whitening", hidden_layers=(2,)))
