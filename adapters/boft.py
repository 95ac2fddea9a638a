"""BOFT: W' = Rₘ ⋯ R₁ W, where each stage rotates blocks of outputs that it has interleaved differently."""

import torch
from torch import Tensor

from .base import Layer, Tensors, by_channel, largest_divisor, parameter, without_bias
from .oft import OFT, turn_blocks, turned
from .settings import AdapterSettings

STAGES = 2
_LARGEST_SPAN = 128  # up to here, it is cheaper to multiply the stages together first


def _butterfly(turns: Tensor, values: Tensor) -> Tensor:
    """The stages' change to [batch, outputs, *space] values."""
    change = torch.zeros_like(values)
    for stage, turn in enumerate(turns):
        half = 2**stage * turn.shape[-1] // 2
        woven = (values + change).unflatten(1, (-1, 2, half)).transpose(2, 3).flatten(1, 3)
        change = change + turn_blocks(turn, woven).unflatten(1, (-1, half, 2)).transpose(2, 3).flatten(1, 3)
    return change


class BOFT(OFT, name="BOFT"):
    @staticmethod
    def start(layer: Layer, rank: int, settings: AdapterSettings, generator: torch.Generator) -> Tensors | None:
        outputs = layer.shape[0]
        if outputs % 2:
            return None
        stages = next(count for count in range(STAGES, 0, -1) if outputs % 2**count == 0)
        size = 2 * largest_divisor(outputs // 2**stages, max(1, (settings.block_size or rank) // 2))
        return {"oft_blocks": torch.zeros(stages, outputs // size, size, size), "alpha": settings.constraint * outputs}

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        # Without alpha, the loader fails and changes nothing.
        return tensors.keys() - {"rescale"} == {"oft_blocks", "alpha"} and tensors["oft_blocks"].ndim == 4

    def load(self, tensors: Tensors) -> None:
        super().load(tensors)
        shape = self.layer.shape[0], *[1] * (len(self.layer.shape) - 1)
        self.growth = parameter(tensors["rescale"].float() - 1, *shape) if "rescale" in tensors else None

    def forward(self, x: Tensor) -> Tensor:
        y, turns = self.layer.frozen(x), self.turns()
        span = 2 ** (len(turns) - 1) * turns.shape[-1]
        if span <= _LARGEST_SPAN:  # outputs mix only within a span, so one identity probes them all
            probes = torch.eye(span, device=y.device).repeat(1, y.shape[1] // span)
            y = turned(self.layer, y, _butterfly(turns, probes).T.reshape(-1, span, span))
        else:
            y = y + _butterfly(turns, without_bias(self.layer, y))
        return y if self.growth is None else y + without_bias(self.layer, y) * by_channel(self.growth, y)

    def export(self) -> Tensors:
        return {**super().export(), **({} if self.growth is None else {"rescale": 1 + self.growth})}
