"""OFT: W' = Rᵀ W, where R rotates the output channels in blocks.

A `rotation` here is always R - I. In 16 bits, R itself would round a small rotation away.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..runtime.backends import backend_for
from ..runtime.layers import FrozenLayer
from .base import Adapter, Tensors, largest_divisor, parameter, without_bias
from .settings import AdapterSettings


class OFT(Adapter, name="OFT"):
    uses = {"block_size", "constraint"}
    additive = False  # the loader squares its strength

    def __init__(self, layer: FrozenLayer, tensors: Tensors) -> None:
        super().__init__(layer, tensors)
        *stages, count, size, _ = tensors["oft_blocks"].shape  # only BOFT has stages
        if count * size != layer.shape[0]:
            raise RuntimeError(f"it rotates {count * size} outputs")
        self.file_shape = *stages, count, size, size
        self.up = parameter(tensors["oft_blocks"], -1, size, size)  # B, where Q = B - Bᵀ
        self.max_norm = tensors.get("alpha", 0)  # of Q; 0 is no limit

    @staticmethod
    def initial_tensors(
        layer: FrozenLayer, rank: int, settings: AdapterSettings, generator: torch.Generator
    ) -> Tensors | None:
        outputs = layer.shape[0]
        size = largest_divisor(outputs, settings.block_size or rank)
        if size == 1:  # a block of one cannot rotate
            size = next((divisor for divisor in range(2, outputs) if outputs % divisor == 0), outputs)
        return {"oft_blocks": torch.zeros(outputs // size, size, size), "alpha": settings.constraint * outputs}

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha"} == {"oft_blocks"} and tensors["oft_blocks"].ndim == 3

    def export(self) -> Tensors:
        # Loaders differ on what alpha limits, so the limit is baked in, and 0 says that there is none.
        return {"oft_blocks": self._constrained(self.up).view(self.file_shape), "alpha": 0}

    def stored_parameters(self) -> dict[str, nn.Parameter]:
        return {"output_side": self.up}

    def change_norm(self) -> Tensor:
        """As in LyCORIS, that of B stands for it."""
        return self.up.norm()

    def factors(self) -> Sequence[Tensor]:
        return [self.up]

    def forward(self, x: Tensor) -> Tensor:
        return rotate_output(self.layer, self.layer.frozen(x), self.rotation().mT)

    def rotation(self) -> Tensor:
        """R - I for the Cayley transform R = (I + Q)(I - Q)⁻¹, in the file's shape."""
        blocks = self._constrained(self.scaled_up())
        skew = blocks - blocks.mT
        identity = torch.eye(skew.shape[-1], device=skew.device)
        inverse = torch.linalg.inv_ex(identity - skew).inverse  # `inv` would wait for the device, to check its result
        return (2 * skew @ inverse).view(self.file_shape)

    def _constrained(self, blocks: Tensor) -> Tensor:
        if self.max_norm <= 0:
            return blocks
        return blocks * self.max_norm / (blocks - blocks.mT).norm().clamp(min=self.max_norm)


def rotate_output(layer: FrozenLayer, y: Tensor, rotation: Tensor) -> Tensor:
    """The layer's output y, as it is once the weight's rows have rotated. The bias does not rotate."""
    if y.ndim == 2:  # a linear layer has faster ways
        if layer.bias is None:
            bias_change = y.new_zeros(y.shape[1])
        else:
            bias_change = block_diagonal_product(rotation, layer.bias[None].to(y.dtype))[0]
        result = backend_for(y.device).add_block_diagonal(y, rotation, bias_change)
        if result is not None:
            return result
        if not torch.compiler.is_compiling():
            return _AddBlockDiagonal.apply(y.contiguous(), rotation.to(y.dtype), bias_change)
    return y + block_diagonal_product(rotation, without_bias(layer, y))


def block_diagonal_product(blocks: Tensor, values: Tensor) -> Tensor:
    """Each of [count, size, size] matrices, applied to its block of the channels of [batch, channels, *space]."""
    by_block = values.unflatten(1, (len(blocks), -1))
    return torch.einsum("kmn,bkn...->bkm...", blocks.to(values.dtype), by_block).reshape(values.shape)


def _by_block(values: Tensor, size: int) -> Tensor:
    """A view of [tokens, channels] as [count, tokens, size]."""
    return values.view(len(values), -1, size).transpose(0, 1)


class _AddBlockDiagonal(torch.autograd.Function):
    """`y + block_diagonal_product(blocks, y) - offset` for [tokens, channels], without the copies that einsum makes."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, blocks: Tensor, offset: Tensor) -> Tensor:
        ctx.save_for_backward(y, blocks)
        size = blocks.shape[-1]
        result = y - offset
        _by_block(result, size).baddbmm_(_by_block(y, size), blocks.mT)
        return result

    @staticmethod
    def backward(ctx: Any, grad_result: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        y, blocks = ctx.saved_tensors
        size = blocks.shape[-1]
        grad_result = grad_result.contiguous()
        grad_by_block = _by_block(grad_result, size)
        grad_y = grad_result.clone()
        _by_block(grad_y, size).baddbmm_(grad_by_block, blocks)
        grad_blocks = grad_by_block.mT @ _by_block(y, size)
        return grad_y, grad_blocks, -grad_result.sum(0)
