"""A MODEL's or a CLIP's layers and blocks, under every name that Load LoRA knows. No weight is read."""

from collections.abc import Sequence
from pathlib import Path

import comfy.sd

from ...adapters.editing.naming import Layout, Place
from ...adapters.targets import Part, main_blocks
from ...offload.blocks import find_blocks
from ..layers import plain_layers
from ..protocols import CLIP, DiffusionModel, ModelPatcher, TextModel
from .keys import KeyMap


def layouts(model: ModelPatcher | None, clip: CLIP | None) -> tuple[Layout | None, Layout | None]:
    return _layout(model.model) if model else None, _layout(clip.cond_stage_model) if clip else None


def _layout(network: DiffusionModel | TextModel) -> Layout:
    keys = KeyMap(network)
    places = {}
    for key, target in keys.targets.items():
        part, reorder = keys.part_of(target)
        if part is None:  # a norm, an embedding or some columns of a layer, which can only be taken whole
            name, *cut = (target,) if isinstance(target, str) else target
            path = name.removeprefix(keys.prefix).removesuffix(".weight")
            part = Part(f"{path} {cut}" if any(cut) else path)
        places[key] = Place(key, part, reorder)

    shapes = plain_layers(network, keys.prefix)
    blocks = find_blocks(network.get_submodule(keys.prefix.rstrip(".")), shapes)
    return Layout(places, keys.catalogue(), shapes, main_blocks(blocks))


def load_model(path: Path) -> tuple[ModelPatcher, CLIP | None]:
    """From a checkpoint or a diffusion model's file, with the text encoders that it holds."""
    try:
        model, clip, *_ = comfy.sd.load_checkpoint_guess_config(str(path), output_vae=False)
    except Exception as error:  # each file format has errors of its own
        raise ValueError(f"{path} cannot be read as a model: {error}") from error
    return model, clip


def load_clip(paths: Sequence[Path], kind: str) -> CLIP:
    """`kind` is a `type` of Load CLIP, such as flux."""
    kinds = {member.name.lower(): member for member in comfy.sd.CLIPType}
    if kind not in kinds:
        raise ValueError(f"There is no text encoder of the type {kind!r}. The types are {', '.join(kinds)}.")
    try:
        return comfy.sd.load_clip([str(path) for path in paths], clip_type=kinds[kind])
    except Exception as error:
        raise ValueError(f"{', '.join(map(str, paths))} cannot be read as a text encoder: {error}") from error
