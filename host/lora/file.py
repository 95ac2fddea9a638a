"""Reads an adapter file as ComfyUI's loader reads it, to continue it or to train beside it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import comfy.lora
import folder_paths
from torch import Tensor

from ...adapters.base import Tensors
from ...adapters.editing.entries import simplified
from ...adapters.targets import Part
from ...storage import digest
from .keys import KeyMap
from .reading import read_tensors

# For each algorithm, the names of the values in its `weights`, in the loader's order.
_WEIGHT_NAMES = {
    "lora": ("lora_up.weight", "lora_down.weight", "alpha", "lora_mid.weight", "dora_scale", "reshape_weight"),
    "loha": ("hada_w1_a", "hada_w1_b", "alpha", "hada_w2_a", "hada_w2_b", "hada_t1", "hada_t2", "dora_scale"),
    "lokr": (
        "lokr_w1",
        "lokr_w2",
        "alpha",
        "lokr_w1_a",
        "lokr_w1_b",
        "lokr_w2_a",
        "lokr_w2_b",
        "lokr_t2",
        "dora_scale",
    ),
    "oft": ("oft_blocks", "rescale", "alpha", "dora_scale"),
    "boft": ("oft_blocks", "rescale", "alpha", "dora_scale"),
}
# Entries that change a weight, a bias or a norm directly, with no factors to train.
_DIRECT_SUFFIXES = ("diff", "diff_b", "w_norm", "b_norm", "set_weight")


class _LoadedAdapter(Protocol):
    """One layer's adapter, as a class in `comfy.weight_adapter` has read it."""

    name: str  # of the algorithm
    loaded_keys: set[str]
    weights: tuple[object, ...]


@dataclass(frozen=True)
class LoraContents:
    """What an adapter file holds for one network."""

    entries: dict[Part, tuple[str, Tensors]] = field(default_factory=dict)  # each adapter's key and tensors
    untrainable: dict[str, Tensor] = field(default_factory=dict)  # all that Graft can apply but not train, by key


class LoraFile:
    """A file from ComfyUI's `loras` folders. Each network takes its tensors out, and none may be left over."""

    def __init__(self, name: str, path: Path | None = None) -> None:
        """Give `path` for a file that is elsewhere."""
        self.name = name
        path = path or Path(folder_paths.get_full_path_or_raise("loras", name))
        self.remaining = read_tensors(name, path)  # the tensors that no network has taken yet
        self.digest = digest(self.remaining)

    def take(self, keys: KeyMap) -> LoraContents:
        """Remove and return all that the file holds for one network."""
        contents = LoraContents()
        for key in keys.targets:
            contents.untrainable.update(self._pop(f"{key}.{suffix}" for suffix in _DIRECT_SUFFIXES))
            for adapter in self._adapters_at(key):
                self._take_adapter(adapter, key, keys, contents)
        return contents

    def check_all_was_taken(self) -> None:
        if not self.remaining:
            return
        if any(key.startswith(("lora_te", "text_encoder")) for key in self.remaining):
            advice = "Connect Text Settings to continue its text encoder too."
        else:
            advice = "Is it for another model?"
        examples = ", ".join(sorted(self.remaining)[:3])
        raise ValueError(
            f"{len(self.remaining)} tensors in {self.name} have no place in this run, such as {examples}. {advice}"
        )

    def _pop(self, names: Iterable[str]) -> dict[str, Tensor]:
        """Remove and return those of the named tensors that the file has."""
        return {name: self.remaining.pop(name) for name in names if name in self.remaining}

    def _adapters_at(self, key: str) -> Iterator[_LoadedAdapter]:
        """Offer the unread tensors under a key to each of the loader's algorithms in turn."""
        alpha = self.remaining.get(f"{key}.alpha")
        for algorithm in comfy.lora.weight_adapter.adapters:
            dora_scale = self.remaining.get(f"{key}.dora_scale")
            try:
                adapter = algorithm.load(key, self.remaining, alpha, dora_scale, set())
            except KeyError as missing:
                raise ValueError(f"{self.name} lacks {missing}.") from None
            if adapter is not None:
                yield adapter

    def _take_adapter(self, adapter: _LoadedAdapter, key: str, keys: KeyMap, into: LoraContents) -> None:
        stored = self._pop([*adapter.loaded_keys, f"{key}.alpha", f"{key}.dora_scale"])
        part, reorder = keys.part_of(keys.targets[key])

        is_unknown = adapter.name not in _WEIGHT_NAMES
        is_duplicate = part in into.entries
        cannot_reorder = reorder is not None and adapter.name != "lora"
        if is_unknown or is_duplicate or cannot_reorder:
            raise ValueError(f"Graft cannot use {key} in {self.name}: {', '.join(stored)}.")

        if part is None:  # the adapter is on an embedding, or on a layer with a forward pass of its own
            into.untrainable.update(stored)
            return
        tensors = simplified(_values(adapter))
        if reorder:
            tensors["lora_up.weight"] = reorder(tensors["lora_up.weight"])
        into.entries[part] = key, tensors


def _values(adapter: _LoadedAdapter) -> dict[str, Any]:
    """By the names that a file has for them."""
    values = zip(_WEIGHT_NAMES[adapter.name], adapter.weights, strict=True)
    return {name: value for name, value in values if value is not None}
