"""All the adapters of one network."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from .base import ALGORITHMS, Adapter, Layer, Tensors
from .settings import AdapterSettings
from .targets import Catalogue, Part


class Adapters(dict[Part, Adapter]):
    def __init__(self, layers: Mapping[str, Layer], catalogue: Catalogue, device: torch.device) -> None:
        super().__init__()
        self.layers, self.catalogue, self._device = layers, catalogue, device
        self.carried: dict[str, Tensor] = {}  # entries of a continued file that stay as they are

    def _layer(self, part: Part) -> Layer:
        layer = self.layers[part.path]
        return layer if part.rows is None else layer.piece(part.rows.start, part.rows.stop)

    def _add(self, part: Part, adapter: Adapter) -> None:
        self[part] = adapter.to(self._device)
        adapter.layer.adapter = adapter

    def start(
        self, ranks: Mapping[Part, int], run_rank: int, algorithm: str, settings: AdapterSettings, seed: int
    ) -> None:
        kind, generator = ALGORITHMS[algorithm], torch.Generator().manual_seed(seed)
        for part, rank in ranks.items():
            layer = self._layer(part)
            own = settings.for_layer(rank, run_rank, convolution=len(layer.shape) > 2)
            if tensors := kind.start(layer, rank, own, generator):
                self._add(part, kind(layer, tensors))

    def resume(self, entries: Mapping[Part, tuple[str, Tensors]], file: str) -> None:
        """From a file's key and entries for each part."""
        for part, (key, tensors) in entries.items():
            kind = next((kind for kind in ALGORITHMS.values() if kind.reads(tensors)), None)
            if kind is None or not self.layers[part.path].adaptable:
                raise ValueError(f"Graft cannot continue {key} in {file}, which has {', '.join(tensors)}.")
            try:
                if part.rows and Part(part.path) in entries:
                    raise RuntimeError("another key covers the same outputs")
                self._add(part, kind(self._layer(part), tensors))
            except RuntimeError as error:
                raise ValueError(f"{key} in {file} does not fit this model: {error}.") from error

    def remove(self, part: Part) -> None:
        self.pop(part).layer.adapter = None

    def alphas(self) -> dict[str, float]:
        return {str(part): adapter.alpha for part, adapter in self.items() if adapter.rank}

    def named_parameters(self) -> dict[str, nn.Parameter]:
        return {name: p for part, adapter in self.items() for name, p in adapter.named_parameters(str(part))}

    @contextmanager
    def at(self, strength: float, dropout: float = 0, seed: tuple[int, ...] = ()) -> Iterator[None]:
        """Holds through a backward pass too, which may run blocks again. Dropout is a function of the seed."""
        if strength == 1 and not dropout:
            yield
            return
        gains: list[Tensor | float] = [strength] * len(self)
        if dropout:
            sides = [adapter.output_side for adapter in self.values()]
            kept = np.random.default_rng(seed).random(sum(map(len, sides))) >= dropout
            masks = (torch.from_numpy(kept) * (strength / (1 - dropout))).to(self._device).split(list(map(len, sides)))
            gains = [mask.view(-1, *[1] * (side.ndim - 1)) for mask, side in zip(masks, sides, strict=True)]
        try:
            for adapter, gain in zip(self.values(), gains, strict=True):
                adapter.gain, adapter.layer.adapter = gain, adapter if strength else None
            yield
        finally:
            for adapter in self.values():
                adapter.gain, adapter.layer.adapter = None, adapter
