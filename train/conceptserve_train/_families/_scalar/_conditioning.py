"""Moves a Gaussian's mean so that some of its entries agree with the corrections."""

import torch
from torch import Tensor

# A corrected concept's logit is brought at least this far: a probability of 95%.
_SURE_LOGIT = 3.0
_ITERATIONS = 20


def correction_weights(z: Tensor, mask: Tensor, q: Tensor, covariance: Tensor) -> Tensor:
    """`a` [N, K], zero outside the mask, such that `z + a @ covariance` meets the corrections.

    That is the conditional mean. ONNX cannot invert a matrix, so this approaches `a` in a fixed
    number of Nesterov's steps. Conjugate gradients, cut short, would magnify rounding errors.
    A logit that already agrees with its correction stays.
    """
    lean = 2 * q - 1
    gap = _SURE_LOGIT * lean - z
    gap = torch.where((gap * lean < 0) & (lean.abs() > 0.99), 0, gap)
    # By Gershgorin's theorem these steps cannot overshoot. One correction is solved by the first.
    step = mask / (mask @ covariance.abs()).clamp(min=1e-9)
    ahead = a = step * gap
    for number in range(1, _ITERATIONS):
        last, a = a, ahead + step * (gap - ahead @ covariance)
        ahead = a + number / (number + 3) * (a - last)
    return a
