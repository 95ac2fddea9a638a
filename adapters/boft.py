"""BOFT: W' = Rₘ ⋯ R₁ W, where each stage rotates blocks of outputs that it has interleaved differently."""

import torch
from torch import Tensor, nn

from ..runtime.layers import FrozenLayer
from .base import Tensors, by_channel, largest_divisor, parameter, without_bias
from .oft import OFT, block_diagonal_product, rotate_output
from .settings import AdapterSettings

STAGES = 2
_LARGEST_SPAN = 128  # up to here, it is cheaper to multiply the stages together first


class BOFT(OFT, name="BOFT"):
    def __init__(self, layer: FrozenLayer, tensors: Tensors) -> None:
        super().__init__(layer, tensors)
        # Only a continued file has a magnitude. It is held less one, so that weight decay pulls it to no change.
        self.magnitude: nn.Parameter | None = None
        if "rescale" in tensors:
            shape = layer.shape[0], *[1] * (len(layer.shape) - 1)
            self.magnitude = parameter(tensors["rescale"].float() - 1, *shape)

    @staticmethod
    def initial_tensors(
        layer: FrozenLayer, rank: int, settings: AdapterSettings, generator: torch.Generator
    ) -> Tensors | None:
        outputs = layer.shape[0]
        if outputs % 2:  # a butterfly pairs outputs
            return None
        stages = next(count for count in range(STAGES, 0, -1) if outputs % 2**count == 0)
        largest_half = max(1, (settings.block_size or rank) // 2)
        size = 2 * largest_divisor(outputs // 2**stages, largest_half)
        return {"oft_blocks": torch.zeros(stages, outputs // size, size, size), "alpha": settings.constraint * outputs}

    @staticmethod
    def reads(tensors: Tensors) -> bool:
        # Without alpha, the loader fails and changes nothing.
        return tensors.keys() - {"rescale"} == {"oft_blocks", "alpha"} and tensors["oft_blocks"].ndim == 4

    def export(self) -> Tensors:
        tensors = super().export()
        return tensors if self.magnitude is None else {**tensors, "rescale": 1 + self.magnitude}

    def stored_parameters(self) -> dict[str, nn.Parameter]:
        parameters = super().stored_parameters()
        return parameters if self.magnitude is None else parameters | {"growth": self.magnitude}

    def forward(self, x: Tensor) -> Tensor:
        y = self.layer.frozen(x)
        rotations = self.rotation()  # [stages, count, size, size]
        span = 2 ** (len(rotations) - 1) * rotations.shape[-1]  # outputs mix only within a span
        if span <= _LARGEST_SPAN:
            identities = torch.eye(span, device=y.device).repeat(1, y.shape[1] // span)  # [span, outputs]
            combined = _butterfly(rotations, identities).T.reshape(-1, span, span)
            y = rotate_output(self.layer, y, combined)
        else:
            y = y + _butterfly(rotations, without_bias(self.layer, y))
        if self.magnitude is None:
            return y
        return y + without_bias(self.layer, y) * by_channel(self.gated(self.magnitude), y)


def _butterfly(rotations: Tensor, values: Tensor) -> Tensor:
    """The change that all stages together make to [batch, outputs, *space] values."""
    change = torch.zeros_like(values)
    for stage, rotation in enumerate(rotations):
        half_span = 2**stage * rotation.shape[-1] // 2
        interleaved = (values + change).unflatten(1, (-1, 2, half_span)).transpose(2, 3).flatten(1, 3)
        stage_change = block_diagonal_product(rotation, interleaved)
        change = change + stage_change.unflatten(1, (-1, half_span, 2)).transpose(2, 3).flatten(1, 3)
    return change
