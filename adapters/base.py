"""What every algorithm provides, and the registry of them."""

import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ..runtime.layers import FrozenLayer
from .settings import AdapterSettings

# One layer's entries in an adapter file, by the suffix of their keys. `alpha` is a number, and the rest are tensors.
type Tensors = Mapping[str, Any]

ALGORITHMS: dict[str, type["Adapter"]] = {}

_REFERENCE_WIDTH = 3072  # Flux.1's, at which `Adapter.learning_rate` holds
_NARROWEST_WIDTH = 128


class Adapter(nn.Module, ABC):
    """Trainable fp32 parameters beside one frozen layer. A subclass with a `name` is registered under it.

    An adapter is always made from a file's entries, so starting a new one and continuing one are the same code.
    Activations are [batch, channels, *space].
    """

    learning_rate: ClassVar[float] = 1e-4  # with AdamW
    uses: ClassVar[set[str]] = set()  # the Adapter Settings that only some algorithms have
    additive: ClassVar[bool] = True  # whether the loader's strength simply scales the change

    up: nn.Parameter  # LoRA's up, or the factor in its place. Dropout, strength and LoRA+ act on it.
    rank = 0  # above 0, the change is scaled by alpha / rank
    alpha: float

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name:
            ALGORITHMS[name] = cls

    def __init__(self, layer: FrozenLayer, tensors: Tensors) -> None:
        """A subclass makes its parameters from `tensors`, and raises RuntimeError if they do not fit the layer."""
        super().__init__()
        self.layer = layer
        self.multiplier: Tensor | float | None = None  # on the rows of `up`, while `Adapters.at_strength` holds
        # These two are set while `rank_and_module_dropout` holds.
        self.rank_mask: Tensor | None = None  # from `draw_rank_mask`
        self.gate: Tensor | None = None  # 0 if the whole adapter sits out, and otherwise 1
        self.cast: Sequence[Tensor] = ()  # `matrices` in the compute dtype, while `Adapters.cast_together` holds

    @staticmethod
    @abstractmethod
    def initial_tensors(
        layer: FrozenLayer, rank: int, settings: AdapterSettings, generator: torch.Generator
    ) -> Tensors | None:
        """The entries of an adapter that changes nothing, or None if this layer cannot have one."""

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        """Whether a file's entries are this algorithm's."""
        return False

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """The adapted layer's output."""

    @abstractmethod
    def export(self) -> Tensors:
        """What ComfyUI's loader needs to make the same change."""

    @abstractmethod
    def stored_parameters(self) -> dict[str, nn.Parameter]:
        """Every parameter, by its key in resume state. Once released, neither the keys nor their order may change."""

    def matrices(self) -> Sequence[Tensor]:
        """What `forward` would cast to the compute dtype, and can take from `cast` instead."""
        return ()

    @property
    def exports_products(self) -> bool:
        """Whether its file has some factors multiplied together, so that only resume state holds its parameters."""
        return False

    def draw_rank_mask(self, share: float, rng: np.random.Generator) -> np.ndarray:
        """The factors by which `rank_dropout` acts in one step. As in LyCORIS, a 0 or a 1 for each output."""
        return rng.random(self.layer.shape[0]) >= share

    def change_norm(self) -> Tensor:
        """The Frobenius norm of the change to the weight."""
        raise ValueError(f"{type(self).__name__} has no norm to limit. Set `max_weight_norm` to 0.")

    def factors(self) -> Sequence[Tensor]:
        """The parameters that `limit_norm` shrinks. `change_norm` is proportional to each."""
        return list(self.parameters())

    @torch.no_grad()
    def limit_norm(self, max_norm: float) -> None:
        """Shrinks all factors alike until `change_norm` is at most this. It does not wait for the device."""
        factors = self.factors()
        ratio = (max_norm / self.change_norm()).clamp(max=1) ** (1 / len(factors))
        for factor in factors:
            factor.mul_(ratio)

    def scaled_up(self, scale: float = 1) -> Tensor:
        """`up` as this step uses it."""
        factor = self.gated(scale if self.multiplier is None else self.multiplier * scale)
        return self.up * factor if isinstance(factor, Tensor) or factor != 1 else self.up

    def gated[Value: Tensor | float](self, value: Value) -> Value | Tensor:
        """Zero while this adapter sits out."""
        return value if self.gate is None else self.gate * value


def default_learning_rate(adapters: Collection[Adapter]) -> float:
    """AdamW moves every value alike, so one step changes a wide layer's output more than a narrow one's."""
    width = statistics.median(min(adapter.layer.shape[:2]) for adapter in adapters)
    width = min(max(width, _NARROWEST_WIDTH), _REFERENCE_WIDTH)
    rate = min(adapter.learning_rate for adapter in adapters)
    return rate * (_REFERENCE_WIDTH / width) ** 0.75


def parameter(tensor: Tensor, *shape: int) -> nn.Parameter:
    """An fp32 copy in this shape."""
    return nn.Parameter(tensor.reshape(shape).to(torch.float32, copy=True, memory_format=torch.contiguous_format))


def optional_parameter(tensors: Tensors, name: str) -> nn.Parameter | None:
    return parameter(tensors[name], *tensors[name].shape) if name in tensors else None


def present(parameters: Mapping[str, nn.Parameter | None]) -> dict[str, nn.Parameter]:
    return {key: value for key, value in parameters.items() if value is not None}


def uniform(generator: torch.Generator, *shape: int, gain: float = 1) -> Tensor:
    """Random values within `gain` / sqrt(fan in) of zero."""
    bound = gain / math.sqrt(math.prod(shape[1:]))
    return torch.empty(shape).uniform_(-bound, bound, generator=generator)


def product_norm(up: Tensor, down: Tensor) -> Tensor:
    """‖up · down‖, from two Gram matrices that are only rank by rank."""
    return ((up.T @ up) * (down @ down.T)).sum().clamp(min=0).sqrt()


def largest_divisor(number: int, limit: int) -> int:
    return next(divisor for divisor in range(min(number, limit), 0, -1) if number % divisor == 0)


def by_channel(values: Tensor, like: Tensor) -> Tensor:
    """[channels] as [channels, 1, ...], to broadcast over activations."""
    return values.to(like.dtype).view(-1, *[1] * (like.ndim - 2))


def without_bias(layer: FrozenLayer, y: Tensor) -> Tensor:
    return y if layer.bias is None else y - by_channel(layer.bias, y)
