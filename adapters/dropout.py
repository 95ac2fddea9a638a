"""Leaves some of an adapter's ranks, or whole adapters, out of a training step."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from .base import Adapter
from .network import Adapters
from .norms import NormChange
from .settings import AdapterSettings

# Added to the step's seed, from which `dropout` draws.
_RANK_STREAM = 1
_MODULE_STREAM = 2


@contextmanager
def rank_and_module_dropout(
    networks: Sequence[Adapters], settings: AdapterSettings, seed: Sequence[int]
) -> Iterator[None]:
    """What is left out is a function of the seed, and with an empty one it is nothing.

    Keep this open through the backward pass, which may run blocks again.
    """
    with ExitStack() as stack:
        for index, adapters in enumerate(networks):
            if seed and adapters and settings.rank_dropout:
                rng = np.random.default_rng([*seed, _RANK_STREAM, index])
                stack.enter_context(_dropping_ranks(adapters, settings.rank_dropout, rng))
            if seed and adapters and settings.module_dropout:
                rng = np.random.default_rng([*seed, _MODULE_STREAM, index])
                stack.enter_context(_dropping_modules(adapters, settings.module_dropout, rng))
        yield


@contextmanager
def _dropping_ranks(adapters: Adapters, share: float, rng: np.random.Generator) -> Iterator[None]:
    drawn = [adapter.draw_rank_mask(share, rng) for adapter in adapters.values()]
    together = torch.from_numpy(np.concatenate(drawn, dtype=np.float32)).to(adapters.device)
    try:
        for adapter, mask in zip(adapters.values(), together.split([len(own) for own in drawn]), strict=True):
            adapter.rank_mask = mask
        yield
    finally:
        for adapter in adapters.values():
            adapter.rank_mask = None


@contextmanager
def _dropping_modules(adapters: Adapters, share: float, rng: np.random.Generator) -> Iterator[None]:
    """A dropped adapter runs at a gate of zero, so that one compiled graph serves every step."""
    modules: list[Adapter | NormChange] = [*adapters.values(), *adapters.norms.values()]
    kept = rng.random(len(modules)) >= share
    gates = torch.from_numpy(kept).to(adapters.device, torch.float32)
    try:
        for module, gate in zip(modules, gates, strict=True):
            module.gate = gate
        yield
    finally:
        for module in modules:
            module.gate = None

    # With a gradient of zero, momentum and weight decay would still move it. But an optimiser needs some gradient.
    if kept.any():
        for index in np.flatnonzero(~kept):
            modules[index].zero_grad(set_to_none=True)
