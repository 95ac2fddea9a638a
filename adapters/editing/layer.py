"""Edits one layer: adds up the files' changes to it, and resizes the sum."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..base import Tensors
from ..factors import Factors, Truncation
from .changes import Change, change_of, dense, matrix_shape, nearest_lora, rank_to_keep, total, with_rows
from .entries import Entry
from .naming import Place

# An entry's change is linear in each of these tensors, and it has one of them.
_SCALED_TENSORS = ("hada_w1_a", "lokr_w1", "lokr_w1_a", "diff", "diff_b", "w_norm", "b_norm")


@dataclass(frozen=True)
class Resize:
    rank: int = 0  # the most for a layer; 0 is no limit
    share: float = 1  # of each layer's change, by its Frobenius norm

    def choose_rank(self, singular_values: Tensor) -> int:
        return rank_to_keep(singular_values, self.rank, self.share)


@dataclass(frozen=True)
class Term:
    """One entry's part in a sum."""

    entry: Entry
    place: Place
    strength: float


class LayerEditor:
    def __init__(self, resize: Resize | None, is_average: bool) -> None:
        self._resize = resize
        self._is_average = is_average
        self._truncation = Truncation()

    @property
    def error(self) -> float | None:
        """Of the resize, over all layers so far."""
        return self._truncation.error if self._resize else None

    def edit(
        self, terms: Sequence[Term], to: Place, shape: tuple[int, ...] | None, only_lora: bool, has_alpha: bool
    ) -> tuple[str, Tensors]:
        """The new entry's algorithm and tensors, which are none if it changes nothing.

        `shape` is the whole layer's, if a model has told it.
        """
        first = terms[0]
        if first.entry.is_bias:
            shape = shape and shape[:1]
        purpose = self._why_change_is_needed(terms, to, only_lora)
        if purpose is None and first.entry.algorithm != "LoRA":
            return first.entry.algorithm, _scaled(first)

        for term in terms:
            if not term.entry.is_additive:
                raise _not_additive(term.entry, purpose)
        changes = [_moved(term, to, shape) for term in terms]
        _check_one_shape(terms, changes)
        change = total(changes)

        if len(change.shape) < 2:  # a bias or a norm
            if only_lora:
                raise ValueError(f"{first.entry} changes a bias or a norm, which diffusers' keys cannot hold.")
            self._truncation.add(dense(change).norm()[None], 1)
        elif not (isinstance(change, Factors) and change.rank == 0):
            change = self._resized(change, only_lora)

        if not isinstance(change, Factors):
            difference = dense(change)
            return "difference", {"diff_b" if first.entry.is_bias else "diff": difference}
        if change.rank == 0:
            return "LoRA", {}
        if has_alpha:
            return "LoRA", change.to_entry()
        return "LoRA", {name: value for name, value in change.at_scale(1).to_entry().items() if name != "alpha"}

    def _why_change_is_needed(self, terms: Sequence[Term], to: Place, only_lora: bool) -> str | None:
        """What is done to this layer that takes its change to the weight. None if the entry can stay in its form."""
        first = terms[0]
        if self._is_average and (len(terms) > 1 or first.entry.algorithm not in ("LoHa", "LoKr")):
            return "averaged"
        if self._resize:
            return "resized"
        if only_lora:
            return "written with diffusers' keys"
        if len(terms) > 1 or (first.place.part, first.place.reorder) != (to.part, to.reorder):
            return "moved to these keys"
        return None

    def _resized(self, change: Change, only_lora: bool) -> Change:
        """With no resize, only what loses nothing: a LoRA needs no higher rank than its layer has rows or columns."""
        full_rank = min(matrix_shape(change.shape))
        is_lora = isinstance(change, Factors)
        rank = change.rank if isinstance(change, Factors) else full_rank
        needs_factors = only_lora and not is_lora
        if not (self._resize or needs_factors or rank > full_rank):
            return change
        lora, singular_values = nearest_lora(change, (self._resize or Resize()).choose_rank)
        self._truncation.add(singular_values, lora.rank)
        return lora if lora.rank < rank or needs_factors else change


def _scaled(term: Term) -> Tensors:
    tensors = dict(term.entry.tensors)
    if term.strength != 1:
        if not term.entry.is_additive:
            raise _not_additive(term.entry, "given another strength")
        name = next(name for name in _SCALED_TENSORS if name in tensors)
        tensors[name] = tensors[name].float() * term.strength
    return tensors


def _not_additive(entry: Entry, purpose: str | None) -> ValueError:
    return ValueError(
        f"{entry} cannot be {purpose}: it is of the kind {entry.algorithm}, whose change depends on the model's "
        "weight. Such a file can get another dtype, get kohya's or ComfyUI's keys, and have blocks dropped."
    )


def _moved(term: Term, to: Place, shape: tuple[int, ...] | None) -> Change:
    """The term's change, on the rows that `to` stands for."""
    change = change_of(term.entry, term.strength)
    source = term.place
    if shape is not None:
        rows = source.part.rows or range(shape[0])
        change = _in_shape(change, (len(rows), *shape[1:]), term.entry)
    if (source.part, source.reorder) == (to.part, to.reorder):
        return change

    if source.reorder:
        change = with_rows(change, source.reorder)
    if source.part != to.part:
        assert shape is not None  # only a model knows of slices
        change = with_rows(change, partial(_cut, rows, to.part.rows or range(shape[0])))
        if isinstance(change, Factors):
            change = change.without_unused_ranks()
    return with_rows(change, to.reorder) if to.reorder else change


def _in_shape(change: Change, shape: tuple[int, ...], entry: Entry) -> Change:
    """With the kernel that a file may have flattened."""
    if matrix_shape(change.shape) != matrix_shape(shape):
        raise ValueError(f"{entry} is for a weight of {list(change.shape)}, and this model's is {list(shape)}.")
    if tuple(change.shape) == shape:
        return change
    if isinstance(change, Factors):
        return change._replace(down=change.down.reshape(-1, *shape[1:]))
    return dense(change).reshape(shape)


def _cut(source: range, target: range, values: Tensor) -> Tensor:
    """`values` has a row for each of `source`. The result has one for each of `target`, zero where there was none."""
    start, stop = max(source.start, target.start), min(source.stop, target.stop)
    result = torch.zeros(len(target), *values.shape[1:])
    result[start - target.start : stop - target.start] = values[start - source.start : stop - source.start]
    return result


def _check_one_shape(terms: Sequence[Term], changes: Sequence[Change]) -> None:
    for term, change in zip(terms, changes, strict=True):
        if matrix_shape(change.shape) != matrix_shape(changes[0].shape):
            raise ValueError(
                f"{terms[0].entry} is for a weight of {list(changes[0].shape)}, and {term.entry} for one of "
                f"{list(change.shape)}. Are they for different models?"
            )
