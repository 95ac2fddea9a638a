"""What ComfyUI's loader calls a network's layers."""

from typing import Any

import comfy.lora
import comfy.model_base
import comfy.utils
from torch import Tensor

from ...adapters.targets import Catalogue, Part
from ..layers import plain_layers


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
