import pytest
import torch

from conceptserve_train._backbones._imputation import FlaggingBackbone

LAB, RARE, COMPLETE = range(3)


@pytest.fixture(scope="module")
def backbone():
    torch.manual_seed(0)
    rows = torch.stack([torch.randn(2000).exp(), torch.zeros(2000), torch.randn(2000)], dim=1)
    rows[:3, RARE] = 1
    rows[::4, LAB] = torch.nan
    fitted = FlaggingBackbone(3, [16])
    fitted.fit(rows)
    return fitted.eval()


def gives_the_same(backbone, column, one, other):
    rows = torch.tensor([[1.0, 0.0, 0.0]] * 2)
    rows[:, column] = torch.tensor([one, other])
    return torch.allclose(*backbone(rows), atol=1e-6)


@pytest.mark.parametrize(
    ("column", "far", "farther"), [(LAB, 15, 1e6), (COMPLETE, 3, 1e30), (COMPLETE, -3, -1e30)]
)
def test_no_slope_carries_on_along_a_thin_tail(backbone, column, far, farther):
    assert gives_the_same(backbone, column, far, farther)
    assert not gives_the_same(backbone, column, far / 3, far)


def test_a_rare_category_is_no_tail(backbone):
    assert not gives_the_same(backbone, RARE, 0, 1)


def test_a_gap_differs_from_the_mean_only_where_training_saw_gaps(backbone):
    mean = backbone.normalise.mean.flatten().tolist()
    assert not gives_the_same(backbone, LAB, torch.nan, mean[LAB])
    assert gives_the_same(backbone, COMPLETE, torch.nan, mean[COMPLETE])
