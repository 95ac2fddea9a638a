"""All the adapters of one network."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..runtime.layers import FrozenLayer
from .base import ALGORITHMS, Adapter, Tensors
from .norms import NormChanges
from .settings import AdapterSettings
from .targets import Catalogue, Part, norms_beside


class Adapters(dict[Part, Adapter]):
    """Empty at first. Adding an adapter attaches it to its layer, and removing it detaches it."""

    def __init__(
        self,
        layers: Mapping[str, FrozenLayer],
        catalogue: Catalogue,
        device: torch.device,
        untrainable: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`untrainable` holds the entries of a continued file that go into the new file unchanged."""
        super().__init__()
        self.layers = layers
        self.catalogue = catalogue
        self.untrainable = dict(untrainable or {})
        self.device = device
        self.norms = NormChanges(catalogue.norms, device)

    def add_new(
        self, ranks: Mapping[Part, int], run_rank: int, algorithm: str, settings: AdapterSettings, seed: int
    ) -> None:
        """Adapters that change nothing yet."""
        adapter_class = ALGORITHMS[algorithm]
        generator = torch.Generator().manual_seed(seed)
        for part, rank in ranks.items():
            layer = self._layer(part)
            layer_settings = settings.for_layer(rank, run_rank, convolution=settings.counts_as_convolution(layer.shape))
            tensors = adapter_class.initial_tensors(layer, rank, layer_settings, generator)
            if tensors:
                self._attach(part, adapter_class(layer, tensors))

        self.norms.start(norms_beside(ranks, self.catalogue) if settings.train_norms else ())
        if self.norms and settings.for_diffusers and "for_diffusers" in adapter_class.uses:
            raise ValueError("A file for diffusers cannot hold norms. Turn `for_diffusers` or `train_norms` off.")

    def add_from_file(self, entries: Mapping[Part, tuple[str, Tensors]], file_name: str) -> None:
        """`entries` has the file's key and tensors for each part."""
        for part, (key, tensors) in entries.items():
            adapter_class = next((candidate for candidate in ALGORITHMS.values() if candidate.reads(tensors)), None)
            if adapter_class is None or not self.layers[part.path].adaptable:
                raise ValueError(f"Graft cannot continue {key} in {file_name}, which has {', '.join(tensors)}.")
            try:
                if part.rows and Part(part.path) in entries:
                    raise RuntimeError("another key covers the same outputs")
                self._attach(part, adapter_class(self._layer(part), tensors))
            except RuntimeError as error:
                raise ValueError(f"{key} in {file_name} does not fit this model: {error}.") from error

    def remove(self, part: Part) -> None:
        self.pop(part).layer.adapter = None

    def clear(self) -> None:
        super().clear()
        self.norms.clear()

    def restrict_to(self, keys: Collection[str], alphas: Mapping[str, float]) -> None:
        """For a run that continues: keeps only the adapters that have parameters among `keys`, with their alphas."""
        for part, adapter in list(self.items()):
            if not any(f"{part}.{key}" in keys for key in adapter.stored_parameters()):
                self.remove(part)
            elif str(part) in alphas:
                adapter.alpha = alphas[str(part)]

    def named_parameters(self) -> dict[str, nn.Parameter]:
        """By their keys in resume state, such as `blocks.0.attn.qkv[64:128].down`."""
        parameters = {
            f"{part}.{key}": parameter
            for part, adapter in self.items()
            for key, parameter in adapter.stored_parameters().items()
        }
        return parameters | self.norms.named_parameters()

    def alphas(self) -> dict[str, float]:
        return {str(part): adapter.alpha for part, adapter in self.items() if adapter.rank}

    @contextmanager
    def at_strength(self, strength: float, dropout: float = 0, seed: Sequence[int] = ()) -> Iterator[None]:
        """At 0 the adapters do not run. Keep this open through the backward pass, which may run blocks again."""
        if strength == 1 and not dropout:
            yield
            return
        multipliers = self._dropout_masks(strength, dropout, seed) if dropout else [strength] * len(self)
        try:
            for adapter, multiplier in zip(self.values(), multipliers, strict=True):
                adapter.multiplier = multiplier
                adapter.layer.adapter = adapter if strength else None
            for change in self.norms.values():
                change.strength = strength
            yield
        finally:
            for change in self.norms.values():
                change.strength = 1
            for adapter in self.values():
                adapter.multiplier = None
                adapter.layer.adapter = adapter

    @contextmanager
    def cast_together(self, dtype: torch.dtype) -> Iterator[None]:
        """Wraps a forward pass. One cast for all adapters takes a few launches, where each would take four."""
        try:
            self._cast_all(dtype)
            yield
        finally:
            for adapter in self.values():
                adapter.cast = ()

    def _cast_all(self, dtype: torch.dtype) -> None:
        """A function of its own, so that scaled fp32 matrices are freed before the pass."""
        matrices = [adapter.matrices() for adapter in self.values()]
        flat = [matrix for own in matrices for matrix in own]
        cast = iter(_CastAll.apply(dtype, *flat) if flat else ())
        for adapter, own in zip(self.values(), matrices, strict=True):
            adapter.cast = [next(cast) for _ in own]

    def _dropout_masks(self, strength: float, dropout: float, seed: Sequence[int]) -> Sequence[Tensor | float]:
        """For each adapter, a factor for each row of its `up`. They are a function of the seed."""
        ups = [adapter.up for adapter in self.values()]
        row_counts = [len(up) for up in ups]
        kept = np.random.default_rng(seed).random(sum(row_counts)) >= dropout
        factors = torch.from_numpy(kept) * (strength / (1 - dropout))
        masks = factors.to(self.device).split(row_counts)
        return [mask.view(-1, *[1] * (up.ndim - 1)) for mask, up in zip(masks, ups, strict=True)]

    def _layer(self, part: Part) -> FrozenLayer:
        layer = self.layers[part.path]
        return layer if part.rows is None else layer.slice_at(part.rows)

    def _attach(self, part: Part, adapter: Adapter) -> None:
        self[part] = adapter.to(self.device)
        adapter.layer.adapter = adapter


class _CastAll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)  # an adapter that did not run gets no gradient
        return tuple(_copies_in(dtype, tensors))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        copies = iter(_copies_in(torch.float32, [gradient for gradient in gradients if gradient is not None]))
        return None, *(None if gradient is None else next(copies) for gradient in gradients)


def _copies_in(dtype: torch.dtype, tensors: Sequence[Tensor]) -> list[Tensor]:
    copies = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    torch._foreach_copy_(copies, list(tensors))
    return copies
