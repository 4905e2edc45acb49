import pytest
import torch

from conceptserve_runtime import Schema
from conceptserve_train import TrainConfig
from conceptserve_train._families._base import Batch, Objective
from conceptserve_train._families._embedding._mixcem import MixCEM, MixCEMOptions, entropy_bits
from conceptserve_train._families._fitting import fit_platt, fit_temperature

SCHEMA = Schema.from_names("xyz", ["a", "b::1", "b::2", "c"], exclusive=["b"])


def mixcem(**options):
    torch.manual_seed(0)
    return MixCEM(SCHEMA, 6, MixCEMOptions(embedding_size=3, **options)).eval()


def batch(size=16):
    torch.manual_seed(1)
    concepts = torch.randint(2, (size, 4)).float()
    return Batch.of(3 * torch.randn(size, 6), concepts, torch.randint(3, (size,)))


def objective(data, **settings):
    return Objective(TrainConfig(**settings), data.concepts, data.labels, 3)


@pytest.mark.parametrize("dropout", [0.1, 0.5, 0.9])
@torch.no_grad()
def test_the_closed_form_is_the_mean_of_sampled_dropout(dropout):
    model, data = mixcem(residual_dropout=dropout), batch(1)
    inputs = (*model.encode(5 * data.h), torch.tensor([[1.0, 0, 0, 1]]), data.concepts)
    exact = model.head(*inputs)["logits"][0]

    draws = model.train().head(*(x.expand(200_000, -1) for x in inputs))["logits"]

    standard_error = draws.std(0) / len(draws) ** 0.5
    assert (standard_error > 0).all()
    assert ((draws.mean(0) - exact).abs() < 4 * standard_error).all()


def test_a_correction_does_not_revive_the_residual_of_an_unsure_concept():
    model, ones = mixcem(), torch.ones(1, 4)
    calm, wild = torch.zeros(1, 24), 100 * torch.randn(1, 24)

    def gap(p):
        logits = [model.head(p * ones, context, ones, ones)["logits"] for context in (calm, wild)]
        return (logits[0] - logits[1]).abs().max()

    assert gap(0.5) < 1e-3
    assert gap(0.99) > 1


def test_entropy_is_in_bits_and_finite_at_the_ends():
    bits = entropy_bits(torch.tensor([0, 0.25, 0.5, 1]))
    assert bits.tolist() == pytest.approx([0, 0.8113, 1, 0], abs=1e-4)


def test_the_loss_is_task_plus_weighted_concept_and_prior_terms():
    data, model = batch(), mixcem(concept_weight=2, prior_weight=3)
    p, _ = model.encode(data.h)
    present, absent = model.global_embeddings.unbind(1)
    prior = torch.where(data.concepts.bool()[..., None], present, absent).flatten(1)
    losses = torch.nn.functional

    expected = (
        losses.cross_entropy(model.uncorrected_logits(data.h), data.labels)
        + 2 * losses.binary_cross_entropy(p, data.concepts)
        + 3 * losses.cross_entropy(model.label_layer(prior), data.labels)
    )
    assert model.loss(data, objective(data)).item() == pytest.approx(expected.item(), rel=1e-5)


def test_training_corrects_whole_groups_at_the_rate_and_never_an_unknown_concept():
    data = batch(20_000)
    data.known[:, 3] = 0
    mask = mixcem().train().random_corrections(data, 0.25)

    assert mask.mean(0).tolist() == pytest.approx([0.25, 0.25, 0.25, 0], abs=0.01)
    assert torch.equal(mask[:, 1], mask[:, 2])


def test_an_unknown_concept_adds_nothing_to_the_concept_loss():
    data = batch()
    data.known[:, 0] = 0
    z = torch.randn(16, 4, requires_grad=True)
    objective(data).concept(z, data).backward()

    assert not z.grad[:, 0].any()
    assert z.grad[:, 1:].all()


def test_weights_favour_the_rare_class_and_the_rare_concept():
    data = Batch.of(torch.zeros(4, 1), torch.tensor([[1.0], [0], [0], [0]]), torch.eye(4)[0].long())
    z, logits = torch.zeros(4, 1, requires_grad=True), torch.zeros(4, 3, requires_grad=True)
    weighted = objective(data, class_weights=True, concept_weights="balanced")
    (weighted.concept(z, data) + weighted.task(logits, data)).backward()

    assert z.grad[0].item() == pytest.approx(-3 * z.grad[1].item())
    assert logits.grad[0, 1].item() == pytest.approx(3 * logits.grad[1, 0].item())


def test_calibration_recovers_a_planted_distortion():
    torch.manual_seed(0)
    true = 2 * torch.randn(20_000, 3)
    scale, bias = fit_platt(4 * true + 2, torch.bernoulli(true.sigmoid()), torch.ones_like(true))
    labels = torch.multinomial(true.softmax(1), 1)[:, 0]

    assert scale.tolist() == pytest.approx([0.25] * 3, abs=0.02)
    assert bias.tolist() == pytest.approx([-0.5] * 3, abs=0.07)
    assert fit_temperature(3 * true, labels) == pytest.approx(3, rel=0.05)


def test_calibration_stays_finite_on_separable_and_constant_concepts():
    logits = torch.tensor([[-2.0, 1], [-1, 2], [1, 3], [2, 4]])
    concepts = torch.tensor([[0.0, 1], [0, 1], [1, 1], [1, 1]])
    scale, bias = fit_platt(logits, concepts, torch.ones(4, 2))

    assert 0 < scale[0] < 2
    assert (scale[1], bias[1]) == (1, 0)


@pytest.mark.parametrize(("labelled", "is_scaled"), [(20, False), (400, True)])
@torch.no_grad()
def test_a_few_concept_labels_do_not_rescale_at_the_labels_cost(labelled, is_scaled):
    model, data = mixcem(), batch(400)
    model.label_layer.weight *= 10
    labels = model.uncorrected_logits(data.h).argmax(dim=1)
    known = (torch.arange(400) < labelled).float()[:, None].expand(-1, 4)
    model.calibrate(Batch(data.h, data.concepts * known, known, labels))

    assert (model.platt_scale != 1).any() == is_scaled
    assert model.uncorrected_logits(data.h).argmax(dim=1).equal(labels) != is_scaled
