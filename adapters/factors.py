"""The algebra of LoRAs on one weight: adding them, and finding the nearest of a lower rank."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .base import Tensors

DOWN = "lora_down.weight"
UP = "lora_up.weight"
_NEGLIGIBLE = 1e-6  # a singular value, against the largest. Below this it is rounding.

# From all of a change's singular values, from the largest down, to how many of them are kept.
type RankChoice = Callable[[Tensor], int]


class Factors(NamedTuple):
    """A LoRA whose change to the weight is `scale * up @ down`."""

    down: Tensor  # [rank, in, *kernel]
    up: Tensor  # [out, rank]
    scale: float = 1

    @classmethod
    def from_entry(cls, tensors: Tensors) -> Self:
        rank = len(tensors[DOWN])
        return cls(tensors[DOWN], tensors[UP].flatten(1).float(), tensors.get("alpha", rank) / rank)

    def to_entry(self) -> Tensors:
        """In a file, a convolution's up has a 1x1 kernel. An alpha equal to the rank is a scale of one."""
        kernel = [1] * (self.down.ndim - 2)
        return {DOWN: self.down, UP: self.up.reshape(*self.up.shape, *kernel), "alpha": self.scale * self.rank}

    @property
    def rank(self) -> int:
        return len(self.down)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the weight."""
        return len(self.up), *self.down.shape[1:]

    def at_scale(self, scale: float) -> Self:
        """The same change. At a scale of one it needs no alpha."""
        return self if scale == self.scale else self._replace(up=self.up * (self.scale / scale), scale=scale)

    def without_unused_ranks(self) -> Self:
        """In one slice of a fused layer, the ranks that belong to the other slices are zero."""
        used = self.up.any(dim=0)  # [rank]
        return self._replace(down=self.down[used], up=self.up[:, used])


def added(loras: Sequence[Factors]) -> Factors:
    """LoRAs add up when their factors are concatenated along the rank.

    The largest scale stays in alpha. So LoRAs of one scale keep their values, and nothing is rounded in 16 bits.
    """
    scale = max(abs(lora.scale) for lora in loras) or 1
    inputs = max((lora.down.shape[1:] for lora in loras), key=len)  # some files flatten a convolution's kernel
    down = torch.cat([lora.down.reshape(-1, *inputs) for lora in loras])
    up = torch.cat([lora.at_scale(scale).up for lora in loras], dim=1)
    return Factors(down, up, scale)


def truncated_svd(lora: Factors, choose_rank: RankChoice) -> tuple[Factors, Tensor]:
    """The best approximation of the change at the chosen rank, and all the singular values of the change.

    Each factor is an orthonormal basis times a square root of its Gram matrix. So the SVD is of a matrix as small as
    the old rank, and the new factors are mixtures of the old ones. In fp64 that is as exact as QR, and much faster.
    """
    down = lora.down.flatten(1)  # [rank, in * kernel]
    up_root = _gram_root(lora.up) * lora.scale
    down_root = _gram_root(down.T)
    u, singular_values, vh = torch.linalg.svd(up_root @ down_root.T)
    singular_values = singular_values[: min(len(lora.up), down.shape[1])]

    rank = choose_rank(singular_values)
    kept = singular_values[:rank]
    # Each factor gets an equal share of the magnitude.
    inverse_root = torch.where(kept > _NEGLIGIBLE * kept[0], kept.rsqrt(), 0)
    up_mixture = down_root.T @ vh[: len(kept)].T * (inverse_root * lora.scale)  # [old rank, rank]
    down_mixture = inverse_root[:, None] * u[:, : len(kept)].T @ up_root  # [rank, old rank]
    new_down = down_mixture.float() @ down
    return Factors(new_down.view(-1, *lora.down.shape[1:]), lora.up @ up_mixture.float()), singular_values


def _gram_root(tall: Tensor) -> Tensor:
    """A square R with Rᵀ R = tallᵀ tall."""
    tall = tall.double()
    eigenvalues, eigenvectors = torch.linalg.eigh(tall.T @ tall)
    return eigenvalues.clamp(min=0).sqrt()[:, None] * eigenvectors.T


class Truncation:
    """Adds up, over the layers, what their truncated SVDs have lost."""

    def __init__(self) -> None:
        self._lost = 0.0
        self._total = 1e-30  # not zero, since an untrained LoRA changes nothing

    def add(self, singular_values: Tensor, rank: int) -> None:
        squares = singular_values.double().square()
        self._lost += squares[rank:].sum().item()
        self._total += squares.sum().item()

    @property
    def error(self) -> float:
        """The norm of what was lost, as a share of the norm of the whole change."""
        return (self._lost / self._total) ** 0.5
