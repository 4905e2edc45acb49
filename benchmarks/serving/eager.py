"""The baseline of research code: the whole model in eager PyTorch, at its best memory format."""

from collections.abc import Callable

import numpy as np
import torch

from benchmarks.serving.model import CONCEPTS
from benchmarks.serving.workloads import corrections_of
from conceptserve_train._runs._run import Network


class Eager:
    def __init__(self, network: Network, decode: Callable[[bytes], np.ndarray]) -> None:
        self._network, self._decode = network.to(memory_format=torch.channels_last), decode
        self._decoded: dict[bytes, np.ndarray] = {}

    def predict(self, files: list[bytes]) -> np.ndarray:
        return self._run([self._decode(file) for file in files], [{}] * len(files))

    def correct(self, files: list[bytes]) -> np.ndarray:
        """The image is decoded only once, but the whole network runs again."""
        for file in set(files) - self._decoded.keys():
            self._decoded[file] = self._decode(file)
        given = [corrections_of(number, CONCEPTS) for number in range(len(files))]
        return self._run([self._decoded[file] for file in files], given)

    @torch.inference_mode()
    def _run(self, images: list[np.ndarray], given: list[dict[int, bool]]) -> np.ndarray:
        p, context = self._network(torch.from_numpy(np.stack(images)))
        mask, values = torch.zeros(2, *p.shape)
        for row, corrections in enumerate(given):
            for column, value in corrections.items():
                mask[row, column], values[row, column] = 1, value
        outputs = self._network.family.head(p, context, mask, values)
        return torch.cat([outputs["logits"].softmax(dim=1), outputs["concepts"]], dim=1).numpy()
