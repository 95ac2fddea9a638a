"""OFT: W' = Rᵀ W, where R rotates the output channels in blocks."""

import torch
from torch import Tensor

from .base import Adapter, largest_divisor, zeros


class OFT(Adapter, name="OFT"):
    """`rank` is the most channels in a block."""

    learning_rate = 1e-4

    def build(self, generator: torch.Generator) -> None:
        outputs = self.layer.shape[0]
        size = largest_divisor(outputs, self.rank)
        if size == 1:  # a block of one cannot rotate
            size = next((n for n in range(2, outputs) if outputs % n == 0), outputs)
        self.oft_blocks = zeros(outputs // size, size, size)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        count, size, _ = self.oft_blocks.shape
        skew = self.oft_blocks - self.oft_blocks.mT
        identity = torch.eye(size, device=skew.device, dtype=skew.dtype)
        # R - I for R = (I + Q)(I - Q)⁻¹. In 16 bits, R itself would round small turns away.
        turn = 2 * skew @ torch.linalg.inv_ex(identity - skew).inverse
        bias = self.layer.bias  # is not rotated
        product = y if bias is None else y - bias.to(y.dtype).view(-1, *[1] * (y.ndim - 2))
        change = torch.einsum("knm,bkn...->bkm...", turn.to(y.dtype), product.unflatten(1, (count, size)))
        return y + change.reshape(y.shape)

    def export(self) -> dict[str, Tensor]:
        return super().export() | {"alpha": torch.tensor(0.0)}  # here alpha caps the turn; 0 is no cap
