"""Graft's socket types, and widgets made from settings classes."""

from functools import cache
from typing import Any

import numpy as np
import torch
from comfy_api.latest import io
from PIL import Image
from pydantic import BaseModel

from ..host import folders

CATEGORY = "graft"
DATASET = io.Custom("GRAFT_DATASET")
DATA = io.Custom("GRAFT_DATA")


def socket(name: str) -> io.ComfyTypeIO:
    """The type of a settings node's output."""
    return io.Custom(f"GRAFT_{name.upper()}")


def clip_input() -> io.Input:
    return io.Clip.Input("clip", tooltip="The text encoder that you generate with.")


def vae_input() -> io.Input:
    return io.Vae.Input("vae", tooltip="The VAE that you generate with.")


def data_output() -> io.Output:
    return DATA.Output(display_name="data", tooltip="Connect it to Train LoRA's `data`.")


def as_image(picture: Image.Image) -> torch.Tensor:
    """An IMAGE: [1, height, width, channels] in 0..1."""
    return torch.from_numpy(np.array(picture))[None] / 255


@cache
def _fields(settings: type[BaseModel]) -> dict[str, Any]:
    return settings.model_json_schema()["properties"]


def widgets(settings: type[BaseModel], *names: str, optional: bool = False) -> list[io.Input]:
    """A widget for each of these fields, or for all. Advanced ones may be left out of an API workflow."""
    fields = _fields(settings)
    names = names or tuple(name for name, field in fields.items() if "type" in field)  # not nested settings
    return [_widget(name, fields[name], optional) for name in names]


def _widget(name: str, field: dict[str, Any], optional: bool) -> io.Input:
    """`field` is a property of the settings' JSON schema."""
    advanced = field.get("advanced")
    common = {
        "default": field.get("starts_at", field["default"]),
        "tooltip": field["description"],
        "advanced": advanced,
        "optional": optional or bool(advanced),
    }
    if "files" in field:
        return io.Combo.Input(name, options=[field["default"], *folders.files(field["files"])], **common)
    if "enum" in field:
        return io.Combo.Input(name, options=field["enum"], **common)
    if field["type"] == "string":
        return io.String.Input(name, multiline=field.get("multiline", False), **common)
    if field["type"] == "boolean":
        return io.Boolean.Input(name, **common)
    common |= {"min": field["minimum"], "max": field["maximum"]}
    if field["type"] == "number":
        return io.Float.Input(name, step=field.get("step", 0.01), **common)
    if "control_after_generate" in field:
        common["control_after_generate"] = io.ControlAfterGenerate(field["control_after_generate"])
    return io.Int.Input(name, **common)
