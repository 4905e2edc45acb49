"""The interface of a backbone whose inner states `analyze` can study."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class StatefulBackbone(nn.Module, ABC):
    """A backbone that makes its features from a vector for each node, or for each step."""

    @abstractmethod
    def with_states(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the features [N, width], and the states that they were made from."""

    def forward(self, inputs: Tensor) -> Tensor:
        return self.with_states(inputs)[0]
