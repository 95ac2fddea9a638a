"""What every algorithm provides, and the registry of them."""

import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn

from .settings import AdapterSettings

Tensors = Mapping[str, Any]  # one layer's entries in a file, by the suffix of their keys; `alpha` is a number


class Layer(Protocol):
    """The frozen layer, as an adapter sees it. Activations are [batch, channels, *space]."""

    shape: tuple[int, ...]  # the weight's: [out, in, *kernel]
    bias: Tensor | None
    adapter: Callable[[Tensor], Tensor] | None

    @property
    def adaptable(self) -> bool: ...

    def frozen(self, x: Tensor) -> Tensor:
        """The layer's output with no adapter."""

    def low_rank(self, x: Tensor, down: Tensor, up: Tensor) -> Tensor:
        """Its output with `up @ down` added to the weight. They are [out, rank] and [rank, in, *kernel]."""

    def changed(self, x: Tensor, change: Tensor) -> Tensor:
        """Its output with a dense change, which it may overwrite: three more products, or one if it `merges`."""

    def merges(self, x: Tensor) -> bool: ...

    def apply(self, x: Tensor, weight: Tensor) -> Tensor:
        """The layer's own operation with another weight."""

    def linear(self, x: Tensor, weight: Tensor) -> Tensor:
        """`x @ weight.T` for any matrices, on the fastest library. Autograd does not see it."""

    def add_blockwise(self, x: Tensor, blocks: Tensor, offset: Tensor) -> Tensor | None:
        """`x - offset` plus [count, size, size] matrices on blocks of its channels, if there is a kernel for that."""

    def mix_rows(self, matrix: Tensor) -> Tensor:
        """`matrix @ weight.flatten(1)`."""

    def dense(self) -> Tensor:
        """The weight in fp32, for use once: it may have to be sent and expanded."""

    def piece(self, start: int, end: int) -> "Layer":
        """Some outputs of a fused layer, such as the k of qkv, as a layer of their own."""


ALGORITHMS: dict[str, type["Adapter"]] = {}


class Adapter(nn.Module, ABC):
    """Trainable fp32 values beside one frozen layer. A subclass with a `name` is registered under it."""

    learning_rate: ClassVar[float] = 1e-4  # with AdamW, for layers as wide as Flux.1's
    uses: ClassVar[set[str]] = set()  # the Adapter Settings that only some algorithms have
    additive: ClassVar[bool] = True  # whether the loader's strength simply scales the change
    output_side: nn.Parameter  # the factor that starts at zero
    rank = 0  # above 0, its change is scaled by alpha / rank
    alpha: float

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name:
            ALGORITHMS[name] = cls

    def __init__(self, layer: Layer, tensors: Tensors) -> None:
        super().__init__()
        self.layer = layer
        self.gain: Tensor | float | None = None  # on the rows of `output_side`: dropout, or a slider's strength
        self.load(tensors)

    @staticmethod
    @abstractmethod
    def start(layer: Layer, rank: int, settings: AdapterSettings, generator: torch.Generator) -> Tensors | None:
        """The entries of an adapter that changes nothing, or None if this layer cannot have one."""

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        """Whether a file's entries are this algorithm's."""
        return False

    @abstractmethod
    def load(self, tensors: Tensors) -> None:
        """Make the parameters. Entries that do not fit the layer raise RuntimeError."""

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """The adapted layer's output."""

    @abstractmethod
    def export(self) -> Tensors:
        """What ComfyUI's loader needs to make the same change."""

    def scaled(self, scale: float = 1) -> Tensor:
        """`output_side` as this step uses it."""
        if self.gain is None:
            return self.output_side if scale == 1 else self.output_side * scale
        return self.output_side * (self.gain * scale)


def default_learning_rate(adapters: Collection[Adapter]) -> float:
    """AdamW moves every value alike, so one step changes a wide layer's output more than a narrow one's."""
    width = statistics.median(min(adapter.layer.shape[:2]) for adapter in adapters)
    return min(adapter.learning_rate for adapter in adapters) * (3072 / min(max(width, 128), 3072)) ** 0.75


def parameter(tensor: Tensor, *shape: int) -> nn.Parameter:
    return nn.Parameter(tensor.reshape(shape).to(torch.float32, copy=True, memory_format=torch.contiguous_format))


def uniform(generator: torch.Generator, *shape: int, gain: float = 1) -> Tensor:
    """Within `gain` / sqrt(fan in) of zero."""
    bound = gain / math.sqrt(math.prod(shape[1:]))
    return torch.empty(shape).uniform_(-bound, bound, generator=generator)


def largest_divisor(number: int, limit: int) -> int:
    return next(divisor for divisor in range(min(number, limit), 0, -1) if number % divisor == 0)


def by_channel(values: Tensor, like: Tensor) -> Tensor:
    """A value for each channel, to broadcast over activations."""
    return values.to(like.dtype).view(-1, *[1] * (like.ndim - 2))


def without_bias(layer: Layer, y: Tensor) -> Tensor:
    return y if layer.bias is None else y - by_channel(layer.bias, y)
