import numpy as np
import pytest

from conceptserve_dataio._datasets._shifts import KINDS, Shift
from conceptserve_runtime import ConceptError

NOISE = np.random.default_rng(0).integers(1, 255, (6, 64, 48, 3), dtype=np.uint8)


def shifted(text, images=NOISE):
    return next(Shift.parse(text).apply([images], seed=0))


def test_salt_and_pepper_hits_the_shares_that_the_authors_code_does():
    hit = shifted("salt-pepper:0.1", np.full((1, 299, 299, 3), 128, np.uint8)) != 128
    assert hit.mean(axis=(0, 1, 2)) == pytest.approx([0.14, 0.14, 0], abs=0.003)
    assert hit.any(axis=3).mean() == pytest.approx(0.26, abs=0.005)


def test_blur_is_torchvisions():
    import torch
    from torchvision.transforms.functional import gaussian_blur

    expected = gaussian_blur(torch.tensor(NOISE).permute(0, 3, 1, 2), [11, 11], [5.0, 5.0])
    np.testing.assert_allclose(shifted("blur:5"), expected.permute(0, 2, 3, 1).int(), atol=1)


def test_downsampling_loses_detail_and_affine_keeps_the_centre():
    assert shifted("downsample:8").std() < 0.2 * NOISE.std()
    turned = shifted("affine:0.5", np.full_like(NOISE, 200))
    assert (turned[:, 28:36, 20:28] == 200).all()
    assert 0.2 < (turned == 0).mean() < 0.8


@pytest.mark.parametrize("kind", KINDS)
def test_a_shift_keeps_shape_and_type_and_ignores_the_batching(kind):
    in_pairs = np.concatenate(list(Shift.parse(kind).apply(np.split(NOISE, 3), seed=0)))
    assert (in_pairs.shape, in_pairs.dtype) == (NOISE.shape, np.uint8)
    np.testing.assert_array_equal(in_pairs, shifted(kind))
    assert (in_pairs != NOISE).any()


@pytest.mark.parametrize(
    ("text", "message"),
    [("salt-peper", "Did you mean 'salt-pepper'"), ("salt-pepper:10", "from 0 to 1")],
)
def test_a_wrong_shift_is_explained(text, message):
    with pytest.raises(ConceptError, match=message):
        Shift.parse(text)
