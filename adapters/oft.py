"""OFT: W' = Rᵀ W, where R rotates the output channels in blocks."""

from typing import Any

import torch
from torch import Tensor

from .base import Adapter, Layer, Tensors, largest_divisor, parameter, without_bias
from .settings import AdapterSettings


def turn_blocks(turns: Tensor, values: Tensor) -> Tensor:
    """[count, size, size] matrices, each applied to its block of the channels of `values`."""
    blocks = values.unflatten(1, (len(turns), -1))
    return torch.einsum("kmn,bkn...->bkm...", turns.to(values.dtype), blocks).reshape(values.shape)


def _by_block(values: Tensor, size: int) -> Tensor:
    return values.view(len(values), -1, size).transpose(0, 1)


class _Turned(torch.autograd.Function):
    """`y + turn_blocks(turns, y) - offset` for tokens, with none of the copies that einsum makes."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, turns: Tensor, offset: Tensor) -> Tensor:
        ctx.save_for_backward(y, turns)
        result, size = y - offset, turns.shape[-1]
        _by_block(result, size).baddbmm_(_by_block(y, size), turns.mT)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (y, turns), gradient = ctx.saved_tensors, gradient.contiguous()
        onward, blocks = gradient.clone(), _by_block(gradient, size := turns.shape[-1])
        _by_block(onward, size).baddbmm_(blocks, turns)
        return onward, blocks.mT @ _by_block(y, size), -gradient.sum(0)


def turned(layer: Layer, y: Tensor, turns: Tensor) -> Tensor:
    """A layer's output once its weight's rows have turned. The bias does not."""
    if y.ndim == 2:
        bias = layer.bias
        offset = y.new_zeros(y.shape[1]) if bias is None else turn_blocks(turns, bias[None].to(y.dtype))[0]
        if (result := layer.add_blockwise(y, turns, offset)) is not None:
            return result
        if not torch.compiler.is_compiling():
            return _Turned.apply(y.contiguous(), turns.to(y.dtype), offset)
    return y + turn_blocks(turns, without_bias(layer, y))


class OFT(Adapter, name="OFT"):
    uses = {"block_size", "constraint"}
    additive = False  # the loader squares its strength

    @staticmethod
    def start(layer: Layer, rank: int, settings: AdapterSettings, generator: torch.Generator) -> Tensors | None:
        outputs = layer.shape[0]
        size = largest_divisor(outputs, settings.block_size or rank)
        if size == 1:  # a block of one cannot rotate
            size = next((n for n in range(2, outputs) if outputs % n == 0), outputs)
        return {"oft_blocks": torch.zeros(outputs // size, size, size), "alpha": settings.constraint * outputs}

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        return tensors.keys() - {"alpha"} == {"oft_blocks"} and tensors["oft_blocks"].ndim == 3

    def load(self, tensors: Tensors) -> None:
        *stages, count, size, _ = tensors["oft_blocks"].shape
        if count * size != self.layer.shape[0]:
            raise RuntimeError(f"it rotates {count * size} outputs")
        self.file_shape = *stages, count, size, size
        self.output_side = parameter(tensors["oft_blocks"], -1, size, size)
        self.cap = tensors.get("alpha", 0)  # on the norm of Q

    def capped(self, blocks: Tensor) -> Tensor:
        return blocks * self.cap / (blocks - blocks.mT).norm().clamp(min=self.cap) if self.cap > 0 else blocks

    def turns(self) -> Tensor:
        """R - I for R = (I + Q)(I - Q)⁻¹. In 16 bits, R itself would round small turns away."""
        blocks = self.capped(self.scaled())
        skew = blocks - blocks.mT
        identity = torch.eye(skew.shape[-1], device=skew.device)
        return (2 * skew @ torch.linalg.inv_ex(identity - skew).inverse).view(self.file_shape)

    def forward(self, x: Tensor) -> Tensor:
        return turned(self.layer, self.layer.frozen(x), self.turns().mT)

    def export(self) -> Tensors:
        # Loaders differ on what alpha caps, so the cap is baked in, and 0 says that there is none.
        return {"oft_blocks": self.capped(self.output_side).view(self.file_shape), "alpha": 0}
