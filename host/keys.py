"""What ComfyUI's loader calls a network's layers, and what it reads in an adapter file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import comfy.lora
import comfy.lora_convert
import comfy.model_base
import comfy.utils
import folder_paths
import torch
from torch import Tensor

from ..adapters.base import Tensors
from ..adapters.targets import Catalogue, Part
from ..storage import digest
from .layers import plain_layers

# The order of each kind's values, as the loader holds them.
_FIELDS = {
    "lora": "lora_up.weight lora_down.weight alpha lora_mid dora_scale reshape_weight",
    "loha": "hada_w1_a hada_w1_b alpha hada_w2_a hada_w2_b hada_t1 hada_t2 dora_scale",
    "lokr": "lokr_w1 lokr_w2 alpha lokr_w1_a lokr_w1_b lokr_w2_a lokr_w2_b lokr_t2 dora_scale",
    "oft": "oft_blocks rescale alpha dora_scale",
    "boft": "oft_blocks rescale alpha dora_scale",
}


class KeyMap:
    """Every key that names a layer of a diffusion model or a text encoder."""

    def __init__(self, model: Any) -> None:
        self._is_text = not isinstance(model, comfy.model_base.BaseModel)
        self.prefix = "" if self._is_text else "diffusion_model."
        self._layers = plain_layers(model, self.prefix)
        self._last_name_counts = isinstance(model, comfy.model_base.Flux2)  # Flux.1's names come first in its map
        if self._is_text:
            self.targets = comfy.lora.model_lora_keys_clip(model, {})
        else:  # for a UNet, the loader has only the names of diffusers' old attention processors
            unet = comfy.utils.unet_to_diffusers(model.model_config.unet_config)
            names = {f"unet.{k[:-7]}": self.prefix + v for k, v in unet.items() if k.endswith(".weight")}
            self.targets = names | comfy.lora.model_lora_keys_unet(model, {})

    def patched(self, patcher: Any, tensors: dict[str, Tensor]) -> Any:
        clone = patcher.clone()
        clone.add_patches(comfy.lora.load_lora(tensors, self.targets))
        return clone

    def place(self, target: Any) -> tuple[Part | None, Any]:
        """The part that a target of the loader is, if any, and the function that reorders its rows."""
        fields: list[Any] = [*target, None] if isinstance(target, tuple) else [target, None, None]
        key, offset, function = fields[:3]
        path = key.removeprefix(self.prefix).removesuffix(".weight")
        if path not in self._layers or not key.endswith(".weight") or (offset and offset[0] != 0):
            return None, None
        whole = not offset or offset[2] == self._layers[path][0]
        return Part(path, None if whole else range(offset[1], offset[1] + offset[2])), function

    def catalogue(self) -> Catalogue:
        generic = "text_encoders.{}" if self._is_text else "lora_unet_{}"
        keys = {Part(p): generic.format(p if self._is_text else p.replace(".", "_")) for p in self._layers}
        diffusers: dict[Part, str] = {}
        reorder: dict[Part, Any] = {}
        for key, target in self.targets.items():
            part, function = self.place(target)
            if part and part.rows:
                keys.setdefault(part, key)
            elif part and key.startswith("lora_te") and not self._overshadowed(key):
                keys[part] = key  # kohya's
            is_diffusers = key.startswith(("transformer.", "unet.", "text_encoder.", "text_encoder_2."))
            if part and is_diffusers and ".processor." not in key and (self._last_name_counts or part not in diffusers):
                diffusers[part] = key
                reorder |= {part: function} if function else {}
        covered = dict.fromkeys(self._layers, 0)
        for part in diffusers:
            covered[part.path] += len(part.rows or ())
        untiled = {path for path, rows in covered.items() if rows != self._layers[path][0]}
        return Catalogue(keys, {p: key for p, key in diffusers.items() if not (p.rows and p.path in untiled)}, reorder)

    def _overshadowed(self, key: str) -> bool:
        """kohya numbers text encoders only where a model has several."""
        several = len({path.partition(".")[0] for path in self._layers}) > 1
        return key.startswith("lora_te1_") and not several and key.replace("te1", "te", 1) in self.targets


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
