"""Reads an adapter file as ComfyUI's loader reads it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import comfy.lora
import comfy.lora_convert
import comfy.utils
import folder_paths
import torch
from torch import Tensor

from ...adapters.base import Tensors
from ...adapters.targets import Part
from ...storage import digest
from .keys import KeyMap

# The order of each kind's values, as the loader holds them.
_FIELDS = {
    "lora": "lora_up.weight lora_down.weight alpha lora_mid dora_scale reshape_weight",
    "loha": "hada_w1_a hada_w1_b alpha hada_w2_a hada_w2_b hada_t1 hada_t2 dora_scale",
    "lokr": "lokr_w1 lokr_w2 alpha lokr_w1_a lokr_w1_b lokr_w2_a lokr_w2_b lokr_t2 dora_scale",
    "oft": "oft_blocks rescale alpha dora_scale",
    "boft": "oft_blocks rescale alpha dora_scale",
}


@dataclass
class Contents:
    """What a file holds for one network."""

    entries: dict[Part, tuple[str, Tensors]] = field(default_factory=dict)  # each with its key
    others: dict[str, Tensor] = field(default_factory=dict)  # changes to biases and norms, and whole differences


class LoraFile:
    def __init__(self, name: str) -> None:
        self.name = name
        path = folder_paths.get_full_path_or_raise("loras", name)
        try:
            # Copied, since Windows lets nobody replace or delete a file for as long as it is mapped.
            tensors = {key: tensor.clone() for key, tensor in comfy.utils.load_torch_file(path, True).items()}
            self.unread: dict[str, Tensor] = comfy.lora_convert.convert_lora(tensors)
        except Exception as error:  # each format has errors of its own
            raise ValueError(f"{name} cannot be read as an adapter: {error}") from error
        if damaged := [key for key, tensor in self.unread.items() if not tensor.float().isfinite().all()]:
            raise ValueError(f"{name} holds NaN or infinite values, in {damaged[0]}.")
        self.digest = digest(self.unread)

    def take(self, keys: KeyMap) -> Contents:
        contents = Contents()
        for key, target in keys.targets.items():
            alpha = self.unread.get(f"{key}.alpha")
            for name in (f"{key}.{suffix}" for suffix in ("diff", "diff_b", "w_norm", "b_norm", "set_weight")):
                if name in self.unread:
                    contents.others[name] = self.unread.pop(name)
            for kind in comfy.lora.weight_adapter.adapters:
                try:
                    found = kind.load(key, self.unread, alpha, self.unread.get(f"{key}.dora_scale"), set())
                except KeyError as missing:
                    raise ValueError(f"{self.name} lacks {missing}.") from None
                if found is None:
                    continue
                own = {
                    n: self.unread.pop(n)
                    for n in (*found.loaded_keys, f"{key}.alpha", f"{key}.dora_scale")
                    if n in self.unread
                }
                part, reorder = keys.place(target)
                if (
                    found.name not in _FIELDS
                    or (part and part in contents.entries)
                    or (reorder and found.name != "lora")
                ):
                    raise ValueError(f"Graft cannot use {key} in {self.name}: {', '.join(own)}.")
                if part is None:  # on an embedding, or on a layer with a forward pass of its own
                    contents.others |= own
                    continue
                tensors = dict(_plain(dict(zip(_FIELDS[found.name].split(), found.weights, strict=True))))
                if reorder:
                    tensors["lora_up.weight"] = reorder(tensors["lora_up.weight"])
                contents.entries[part] = key, tensors
        return contents

    def check_all_was_taken(self) -> None:
        if self.unread:
            text = any(key.startswith(("lora_te", "text_encoder")) for key in self.unread)
            cure = "Connect Text Settings to continue its text encoder too." if text else "Is it for another model?"
            raise ValueError(
                f"{len(self.unread)} tensors in {self.name} have no place in this run, such as "
                f"{', '.join(sorted(self.unread)[:3])}. {cure}"
            )


def _plain(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The same change without Tucker cores, and with LoKr's small matrix whole."""
    t = {name: v.float() if isinstance(v, Tensor) else v for name, v in values.items() if v is not None}
    if "alpha" in t:
        t["alpha"] = float(t["alpha"])
    if "lora_mid" in t:
        t["lora_down.weight"] = torch.einsum("ab...,bi->ai...", t.pop("lora_mid"), t["lora_down.weight"].flatten(1))
    if "lokr_w1_a" in t:
        small = t.pop("lokr_w1_b")
        t["lokr_w1"] = t.pop("lokr_w1_a") @ small * (t.pop("alpha", len(small)) / len(small) if "lokr_w2" in t else 1)
    for core, factor in (("hada_t1", "hada_w1"), ("hada_t2", "hada_w2"), ("lokr_t2", "lokr_w2")):
        if core in t:
            t[f"{factor}_b"] = torch.einsum("ab...,bi->ai...", t.pop(core), t[f"{factor}_b"]).flatten(1)
            t[f"{factor}_a"] = t[f"{factor}_a"].T
    yield from t.items()
