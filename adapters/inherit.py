"""Gives a run's adapters the change that a checkpoint makes, although their layers, ranks or alphas may differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from .base import Adapter, Tensors
from .dora import DoRA
from .factors import DOWN, UP, Factors, Truncation, added, truncated_svd
from .lora import LoRA, padded_up
from .network import Adapters
from .targets import Part


@dataclass(frozen=True)
class Inherited:
    """Counts of layers."""

    taken: int
    new: int  # that the checkpoint has nothing for, so they change nothing yet
    left_out: int  # that the checkpoint changes and the run does not, in whole or in part
    lost: float  # the share of their change that is gone from the layers whose rank is lower


@torch.no_grad()
def inherit(adapters: Adapters, entries: Mapping[Part, Tensors]) -> Inherited:
    """Raises ValueError, with a clause that says why, if an adapter cannot hold its layer's change."""
    by_layer: dict[str, list[Part]] = {}
    for part in entries:
        by_layer.setdefault(part.path, []).append(part)

    truncation = Truncation()
    for part, adapter in adapters.items():
        stored = {other: entries[other] for other in by_layer.get(part.path, ())}
        try:
            if stored and adapter.exports_products:
                raise RuntimeError("only resume state has the factors that `tucker` and `decompose_both` train")
            if type(adapter) is LoRA and stored:
                outputs = adapters.layers[part.path].shape[0]
                _take_low_rank(adapter, _joined(stored, part.rows or range(outputs), outputs), truncation)
            elif part in stored:
                _take_same_shape(adapter, stored[part])
            elif any(_overlap(part, other) for other in stored):
                raise RuntimeError("it splits that layer differently")
        except RuntimeError as error:
            raise ValueError(f"its adapter on {part} does not fit: {error}") from error

    own = {part.path for part in adapters}
    left_out = {part.path for part, tensors in entries.items() if _is_left_out(part, tensors, adapters)}
    return Inherited(len(own & by_layer.keys()), len(own - by_layer.keys()), len(left_out), truncation.error)


def _is_left_out(part: Part, tensors: Tensors, adapters: Adapters) -> bool:
    """Whether an entry changes outputs that have no adapter now."""
    if part in adapters or Part(part.path) in adapters:
        return False
    if not LoRA.reads(tensors):
        return True
    first = part.rows.start if part.rows else 0
    changed = set((first + tensors[UP].flatten(1).any(dim=1).nonzero().flatten()).tolist())
    adapted = (own.rows or () for own in adapters if own.path == part.path)
    return bool(changed.difference(*adapted))


def _overlap(first: Part, second: Part) -> bool:
    if first.rows is None or second.rows is None:
        return True
    return first.rows.start < second.rows.stop and second.rows.start < first.rows.stop


def _joined(stored: Mapping[Part, Tensors], rows: range, outputs: int) -> Factors:
    """One LoRA for the change that these make to some rows of a layer."""
    if not all(map(LoRA.reads, stored.values())):
        raise RuntimeError("it is no plain LoRA")
    loras = []
    for part, tensors in stored.items():
        own_rows = part.rows or range(outputs)
        if len(tensors[UP]) != len(own_rows):
            raise RuntimeError("the layer has another size")
        up = padded_up(tensors[UP], tensors.get("alpha"), own_rows.start, outputs)
        loras.append(Factors(tensors[DOWN], up[rows.start : rows.stop]))
    return added(loras).without_unused_ranks()


def _take_low_rank(adapter: LoRA, lora: Factors, truncation: Truncation) -> None:
    """Ranks that are left over keep their start, at which they change nothing."""
    if lora.rank > adapter.rank:
        lora, singular_values = truncated_svd(lora, lambda _: adapter.rank)
        truncation.add(singular_values, adapter.rank)
    adapter.down[: lora.rank] = lora.down.reshape(lora.rank, *adapter.down.shape[1:])
    adapter.up.zero_()
    adapter.up[:, : lora.rank] = lora.at_scale(_scale(adapter)).up


def _take_same_shape(adapter: Adapter, tensors: Tensors) -> None:
    if not adapter.reads(tensors):
        raise RuntimeError("it has another algorithm")
    source = type(adapter)(adapter.layer, tensors)
    # Files have LoHa's shrinkage multiplied in, so it starts at one again.
    own = [parameter for key, parameter in adapter.stored_parameters().items() if key != "shrinkage"]
    given = list(source.stored_parameters().values())
    if _shapes(own) != _shapes(given):
        raise RuntimeError("only a LoRA can change its rank or shape")
    for parameter, value in zip(own, given, strict=True):
        parameter.copy_(value)
    adapter.up.mul_(_scale(source) / _scale(adapter))
    if isinstance(adapter, DoRA) and isinstance(source, DoRA):
        magnitude = source.initial_magnitude.to(adapter.initial_magnitude)
        adapter.magnitude_change.copy_(magnitude / adapter.initial_magnitude - 1)


def _shapes(tensors: Sequence[torch.Tensor]) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors]


def _scale(adapter: Adapter) -> float:
    return adapter.alpha / adapter.rank if adapter.rank else 1
