"""The names that adapter files give to a network's layers, taken from ComfyUI's loader."""

from collections import Counter
from collections.abc import Callable, Iterator

import comfy.lora
import comfy.model_base
import comfy.utils
from torch import Tensor, nn

from ...adapters.targets import Catalogue, Norm, Part
from ..layers import plain_layers
from ..protocols import DiffusionModel, ModelPatcher, TextModel

# Puts a weight's rows from diffusers' order into ComfyUI's, such as by swapping scale and shift.
type Reorder = Callable[[Tensor], Tensor]
# A slice of a fused weight: (axis, start, length).
type Offset = tuple[int, int, int]
# What the loader patches for a key in a file: the name of a weight, alone or with a slice and a reordering.
type Target = str | tuple[str, Offset | None] | tuple[str, Offset | None, Reorder]

_DIFFUSERS_PREFIXES = ("transformer.", "unet.", "text_encoder.", "text_encoder_2.")


class KeyMap:
    """Every key by which an adapter file can name a layer of a diffusion model or of a CLIP's text encoders."""

    def __init__(self, model: DiffusionModel | TextModel) -> None:
        self.targets: dict[str, Target]
        if isinstance(model, comfy.model_base.BaseModel):
            self._is_text = False
            self.prefix = "diffusion_model."
            self.targets = _diffusers_unet_keys(model, self.prefix) | comfy.lora.model_lora_keys_unet(model, {})
        else:
            self._is_text = True
            self.prefix = ""
            self.targets = comfy.lora.model_lora_keys_clip(model, {})
        self._shapes = plain_layers(model, self.prefix)  # of each layer's weight, by path
        self._norms = {} if self._is_text else dict(_plain_norms(model, self.prefix))
        # The loader lists Flux.1's diffusers names for Flux.2 too, ahead of Flux.2's own.
        self._prefer_last_diffusers_key = isinstance(model, comfy.model_base.Flux2)

    def patched(self, patcher: ModelPatcher, tensors: dict[str, Tensor]) -> ModelPatcher:
        """A clone of the patcher, with these tensors of an adapter file applied as Load LoRA would apply them."""
        clone = patcher.clone()
        clone.add_patches(comfy.lora.load_lora(tensors, self.targets))
        return clone

    def part_of(self, target: Target) -> tuple[Part | None, Reorder | None]:
        """The part of a layer that a target stands for, and the function that reorders its rows.

        The part is None for anything but rows of a plain layer's weight.
        """
        name, offset, reorder = _unpack(target)
        path = name.removeprefix(self.prefix).removesuffix(".weight")
        if path not in self._shapes or not name.endswith(".weight"):
            return None, None
        if not offset:
            return Part(path), reorder
        axis, start, length = offset
        if axis != 0:
            return None, None
        if length == self._shapes[path][0]:
            return Part(path), reorder
        return Part(path, range(start, start + length)), reorder

    def catalogue(self) -> Catalogue:
        """Choose, from all the keys that the loader accepts, those that Graft writes."""
        diffusers_keys, reorder = self._diffusers_keys()
        norms = {path: Norm(self._generic_key(path), module) for path, module in self._norms.items()}
        return Catalogue(self._comfyui_keys(), self._without_incomplete_layers(diffusers_keys), reorder, norms)

    def _named_parts(self) -> Iterator[tuple[str, Part, Reorder | None]]:
        for key, target in self.targets.items():
            part, reorder = self.part_of(target)
            if part is not None:
                yield key, part, reorder

    def _comfyui_keys(self) -> dict[Part, str]:
        """A key for each layer, kohya's where there is one, and then for each slice of a fused layer.

        Adapters are created in this order, so their random starting values depend on it.
        """
        keys = {Part(path): self._generic_key(path) for path in self._shapes}
        for key, part, _ in self._named_parts():
            if part.rows:
                keys.setdefault(part, key)
            elif key.startswith("lora_te") and not self._is_needlessly_numbered(key):
                keys[part] = key
        return keys

    def _generic_key(self, path: str) -> str:
        if self._is_text:
            return f"text_encoders.{path}"
        return f"lora_unet_{path.replace('.', '_')}"

    def _is_needlessly_numbered(self, key: str) -> bool:
        """kohya writes `lora_te1_` only for a model with several text encoders, and otherwise `lora_te_`."""
        if not key.startswith("lora_te1_"):
            return False
        encoders = {path.partition(".")[0] for path in self._shapes}
        return len(encoders) <= 1 and key.replace("te1", "te", 1) in self.targets

    def _diffusers_keys(self) -> tuple[dict[Part, str], dict[Part, Reorder]]:
        keys: dict[Part, str] = {}
        reorders: dict[Part, Reorder] = {}
        for key, part, reorder in self._named_parts():
            if not key.startswith(_DIFFUSERS_PREFIXES) or ".processor." in key:
                continue
            if part in keys and not self._prefer_last_diffusers_key:
                continue
            keys[part] = key
            if reorder:
                reorders[part] = reorder
        return keys, reorders

    def _without_incomplete_layers(self, keys: dict[Part, str]) -> dict[Part, str]:
        """Drop the slices of a fused layer unless together they have as many rows as the layer."""
        named_rows: Counter[str] = Counter()
        for part in keys:
            if part.rows:
                named_rows[part.path] += len(part.rows)
        complete = {path for path, rows in named_rows.items() if rows == self._shapes[path][0]}
        return {part: key for part, key in keys.items() if not part.rows or part.path in complete}


def _plain_norms(model: DiffusionModel | TextModel, prefix: str) -> Iterator[tuple[str, nn.LayerNorm | nn.GroupNorm]]:
    """The layer norms and group norms that have a weight, by path."""
    for path, module in model.named_modules():
        if not path.startswith(prefix) or not isinstance(module, nn.LayerNorm | nn.GroupNorm):
            continue
        is_stock = type(module).forward.__module__.startswith(("comfy.ops", "torch.")) and "forward" not in vars(module)
        if is_stock and module.weight is not None:
            yield path.removeprefix(prefix), module


def _diffusers_unet_keys(model: DiffusionModel, prefix: str) -> dict[str, Target]:
    """The keys that diffusers writes for a UNet. The loader has only those of its old attention processors."""
    names = comfy.utils.unet_to_diffusers(model.model_config.unet_config)
    return {
        f"unet.{diffusers_name.removesuffix('.weight')}": prefix + comfyui_name
        for diffusers_name, comfyui_name in names.items()
        if diffusers_name.endswith(".weight")
    }


def _unpack(target: Target) -> tuple[str, Offset | None, Reorder | None]:
    if isinstance(target, str):
        return target, None, None
    reorder = target[2] if len(target) > 2 else None
    return target[0], target[1], reorder
