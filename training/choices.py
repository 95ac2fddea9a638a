"""What Graft chose for a run by itself. A run that continues keeps it, whatever Graft would choose now."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from ..host.kernels import may_use_cudnn_attention
from .context import TrainingContext


@dataclass(frozen=True)
class Choices:
    compiled: bool = False
    eight_bit: dict[str, torch.dtype] | None = None  # each such layer's format; None if that is not chosen yet
    dropped_cudnn: bool = False
    alphas: list[dict[str, float]] = field(default_factory=list)  # of each network's adapters

    @classmethod
    def of(cls, context: TrainingContext) -> "Choices":
        formats = {path: layer.parts[0].dtype for path, layer in context.layers.items() if layer.eight_bit}
        return cls(
            context.executor.compiler is not None,
            formats if context.settings.performance.matmul == "8-bit" else None,
            context.dropped_cudnn,
            [network.adapters.alphas() for network in context.networks],
        )

    def state(self) -> dict[str, Any]:
        names = {path: str(kind).removeprefix("torch.") for path, kind in (self.eight_bit or {}).items()}
        return vars(self) | {"eight_bit": None if self.eight_bit is None else names}

    @classmethod
    def read(cls, state: dict[str, Any], context: TrainingContext) -> "Choices":
        formats = state.get("eight_bit")
        return cls(
            state["compiled"],
            formats and {path: getattr(torch, name) for path, name in formats.items()},
            state.get("dropped_cudnn", False),
            state.get("alphas") or _alphas_in_0_1_0(context),
        )

    def restore(self, context: TrainingContext, trained: Collection[str]) -> None:
        """Give the run the layers, scales and attention that it had. `trained` names its parameters."""
        for network, alphas in zip(context.networks, self.alphas, strict=True):
            for part, adapter in list(network.adapters.items()):
                if not any(name in trained for name, _ in adapter.named_parameters(str(part))):
                    network.adapters.remove(part)
                elif str(part) in alphas:
                    adapter.alpha = alphas[str(part)]
        if self.dropped_cudnn and may_use_cudnn_attention():
            context.drop_cudnn_attention()


def _alphas_in_0_1_0(context: TrainingContext) -> list[dict[str, float]]:
    """That version stored none. It gave a new adapter the same alpha at every rank."""
    settings = context.settings.adapter
    return [
        {str(part): settings.alpha_at(adapter.rank) for part, adapter in network.adapters.items() if adapter.rank}
        if not network.start.entries
        else {}
        for network in context.networks
    ]
