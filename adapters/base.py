"""What every algorithm provides, and the registry of them."""

import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar, Protocol

import torch
from torch import Tensor, nn


class Layer(Protocol):
    """The frozen layer, as an adapter sees it. Activations are [batch, channels, *space]."""

    shape: tuple[int, ...]  # the weight's: [out, in, *kernel]
    bias: Tensor | None

    def apply(self, x: Tensor, weight: Tensor) -> Tensor:
        """The layer's own operation with another weight."""

    def add_mixed(self, y: Tensor, hidden: Tensor, matrix: Tensor) -> Tensor:
        """`y` plus the channels of `hidden` mixed by an [out, in] matrix. It may overwrite `y`."""


ALGORITHMS: dict[str, type["Adapter"]] = {}


class Adapter(nn.Module, ABC):
    """Trainable fp32 values beside one frozen layer. A new adapter changes nothing.

    A subclass with a `name` is registered under it. Its parameters carry the names that ComfyUI's
    loader reads.
    """

    learning_rate: ClassVar[float]  # with AdamW, for layers as wide as Flux.1's

    def __init_subclass__(cls, name: str) -> None:
        super().__init_subclass__()
        ALGORITHMS[name] = cls

    def __init__(self, layer: Layer, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        self.layer, self.rank = layer, rank
        self.build(generator)

    @abstractmethod
    def build(self, generator: torch.Generator) -> None:
        """Make the parameters."""

    @abstractmethod
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """The adapted output, from the layer's input `x` and its frozen output `y`."""

    def export(self) -> dict[str, Tensor]:
        """The tensors of the file, by the suffix of their key. Alpha equal to rank is a scale of one."""
        return {**dict(self.named_parameters()), "alpha": torch.tensor(float(self.rank))}


def default_learning_rate(adapters: Collection[Adapter]) -> float:
    """AdamW moves every value alike, so one step changes a wide layer's output more than a narrow one's."""
    width = statistics.median(min(adapter.layer.shape[:2]) for adapter in adapters)
    return next(iter(adapters)).learning_rate * (3072 / min(max(width, 128), 3072)) ** 0.75


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


def uniform(generator: torch.Generator, *shape: int, gain: float = 1) -> nn.Parameter:
    """Within `gain` / sqrt(fan in) of zero."""
    bound = gain / math.sqrt(math.prod(shape[1:]))
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))


def largest_divisor(number: int, limit: int) -> int:
    return next(divisor for divisor in range(min(number, limit), 0, -1) if number % divisor == 0)
