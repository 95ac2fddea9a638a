"""OFT: W' = Rᵀ W, where R rotates the output channels in blocks."""

import torch
from torch import Tensor

from .base import Adapter, Layer, Tensors, largest_divisor, parameter, without_bias
from .settings import AdapterSettings


def turn_blocks(turns: Tensor, values: Tensor) -> Tensor:
    """[count, size, size] matrices, each applied to its block of the channels of `values`."""
    blocks = values.unflatten(1, (len(turns), -1))
    return torch.einsum("kmn,bkn...->bkm...", turns.to(values.dtype), blocks).reshape(values.shape)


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
        y = self.layer.frozen(x)
        return y + turn_blocks(self.turns().mT, without_bias(self.layer, y))

    def export(self) -> Tensors:
        # Loaders differ on what alpha caps, so the cap is baked in, and 0 says that there is none.
        return {"oft_blocks": self.capped(self.output_side).view(self.file_shape), "alpha": 0}
