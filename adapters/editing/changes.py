"""What an entry adds to its weight, in fp32 and in the most compact form that is exact."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..factors import Factors, RankChoice, added, truncated_svd
from .entries import Entry, simplified


class Kronecker(NamedTuple):
    """A LoKr whose large matrix is whole."""

    small: Tensor  # [out groups, in groups]
    large: Tensor  # [rows, columns]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.small) * len(self.large), self.small.shape[1] * self.large.shape[1]


type Change = Factors | Kronecker | Tensor


def change_of(entry: Entry, strength: float = 1) -> Change:
    """Of an additive entry."""
    try:
        change = _change(entry.algorithm, simplified(entry.tensors))
        if isinstance(change, Factors) and change.up.shape[1] != change.rank:
            raise RuntimeError("its factors have different ranks")
    except (RuntimeError, IndexError, ZeroDivisionError) as error:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in entry.tensors.items())
        raise ValueError(f"The tensors of {entry} do not fit each other: {shapes}.") from error

    if isinstance(change, Factors):
        return change._replace(scale=change.scale * strength)
    if isinstance(change, Kronecker):
        return change._replace(small=change.small * strength)
    return change * strength


def _change(algorithm: str, values: dict[str, Tensor]) -> Change:
    def lora(down: Tensor, up: Tensor, rank: int) -> Factors:
        return Factors(down, up, float(values.get("alpha", rank)) / rank)

    if algorithm == "LoRA":
        return Factors.from_entry(values)
    if algorithm == "LoHa":
        # A LoRA of rank², whose factors pair every row of one product's with every row of the other's.
        down = (values["hada_w1_b"].flatten(1)[:, None] * values["hada_w2_b"].flatten(1)).flatten(0, 1)
        up = (values["hada_w1_a"][:, :, None] * values["hada_w2_a"][:, None]).flatten(1)
        return lora(down, up, len(values["hada_w1_b"]))
    if algorithm == "LoKr":
        small = values["lokr_w1"].flatten(1)
        if "lokr_w2" in values:
            return Kronecker(small, values["lokr_w2"].flatten(1))
        # w1 ⊗ (a · b) = (w1 ⊗ a) · (I ⊗ b)
        a, b = values["lokr_w2_a"], values["lokr_w2_b"].flatten(1)
        return lora(_kron(torch.eye(small.shape[1]), b), _kron(small, a), len(b))
    return next(tensor for name, tensor in values.items() if name != "alpha")


def _kron(first: Tensor, second: Tensor) -> Tensor:
    return torch.kron(first.contiguous(), second.contiguous())  # it refuses a transposed view


def matrix_shape(shape: Sequence[int]) -> tuple[int, int]:
    """Outputs, and inputs times the kernel. Files differ in whether they flatten a convolution."""
    return shape[0], math.prod(shape[1:])


def dense(change: Change) -> Tensor:
    if isinstance(change, Factors):
        return (change.at_scale(1).up @ change.down.flatten(1)).view(change.shape)
    if isinstance(change, Kronecker):
        return _kron(change.small, change.large)
    return change


def with_rows(change: Change, rearrange: Callable[[Tensor], Tensor]) -> Change:
    """The change with its outputs reordered, cut or padded."""
    if isinstance(change, Factors):
        return change._replace(up=rearrange(change.up))
    return rearrange(dense(change))


def total(changes: Sequence[Change]) -> Change:
    loras = [change for change in changes if isinstance(change, Factors)]
    if len(loras) == len(changes):
        return added(loras)
    if len(changes) == 1:
        return changes[0]
    shape = max((change.shape for change in changes), key=len)
    return sum((dense(change).reshape(shape) for change in changes), torch.zeros(shape))


def nearest_lora(change: Change, choose_rank: RankChoice) -> tuple[Factors, Tensor]:
    """The truncated SVD of a change with at least two axes, and all its singular values."""
    if isinstance(change, Factors):
        return truncated_svd(change, choose_rank)
    inputs = tuple(change.shape[1:])
    if isinstance(change, Tensor):
        change = Kronecker(torch.ones(1, 1), change.flatten(1))

    # The SVD of a Kronecker product pairs each singular value and vector of one matrix with each of the other's.
    small = torch.linalg.svd(change.small, full_matrices=False)
    large = torch.linalg.svd(change.large, full_matrices=False)
    singular_values, order = torch.outer(small.S, large.S).flatten().sort(descending=True, stable=True)
    kept = order[: choose_rank(singular_values)]
    i, j = kept // len(large.S), kept % len(large.S)
    root = singular_values[: len(kept)].sqrt()
    up = (small.U[:, None, i] * large.U[None, :, j]).flatten(0, 1) * root  # [out, rank]
    down = (small.Vh[i, :, None] * large.Vh[j, None, :]).flatten(1) * root[:, None]  # [rank, in * kernel]
    return Factors(down.view(-1, *inputs), up), singular_values


def rank_to_keep(singular_values: Tensor, most: int, share: float) -> int:
    """The lowest rank that keeps this share of the change's Frobenius norm, and at most `most` unless that is 0."""
    rank = len(singular_values)
    if share < 1:
        squared_norms = singular_values.double().square().cumsum(0)
        rank = 1 + int((squared_norms < share**2 * squared_norms[-1]).sum())
    return min(rank, most or rank)
