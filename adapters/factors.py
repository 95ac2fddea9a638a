"""The algebra of LoRAs on one weight: adding them, and finding the nearest of a lower rank."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .base import Tensors

DOWN = "lora_down.weight"
UP = "lora_up.weight"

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
        return self._replace(up=self.up * (self.scale / scale), scale=scale)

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

    After a QR decomposition of each factor, the SVD is of a matrix no larger than the old rank on each side.
    """
    up_basis, up_triangle = torch.linalg.qr(lora.at_scale(1).up)
    down_basis, down_triangle = torch.linalg.qr(lora.down.flatten(1).T)
    u, singular_values, vh = torch.linalg.svd(up_triangle @ down_triangle.T, full_matrices=False)

    rank = choose_rank(singular_values)
    root = singular_values[:rank].sqrt()  # each factor gets an equal share of the magnitude
    down = (root[:, None] * vh[:rank]) @ down_basis.T  # [rank, in * kernel]
    up = (up_basis @ u[:, :rank]) * root  # [out, rank]
    return Factors(down.view(-1, *lora.down.shape[1:]), up), singular_values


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
