"""Graft's socket types, and widgets made from settings classes."""

from functools import cache
from typing import Any

import numpy as np
import torch
from comfy_api.latest import io
from PIL import Image
from pydantic import BaseModel

from ..adapters import ALGORITHMS
from ..host import folders

CATEGORY = "graft"
DATASET = io.Custom("GRAFT_DATASET")
DATA = io.Custom("GRAFT_DATA")


def socket(name: str) -> Any:
    """The type of a settings node's output."""
    return io.Custom(f"GRAFT_{name.upper()}")


def clip_input() -> Any:
    return io.Clip.Input("clip", tooltip="The text encoder that you generate with.")


def vae_input() -> Any:
    return io.Vae.Input("vae", tooltip="The VAE that you generate with.")


def as_image(picture: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(picture))[None] / 255


@cache
def _fields(settings: Any) -> dict[str, Any]:
    return settings.model_json_schema()["properties"]


def widgets(settings: type[BaseModel], *names: str, optional: bool = False) -> list[Any]:
    """A widget for each of these fields, or for all. Advanced ones may be left out of an API workflow."""
    fields = _fields(settings)
    return [_widget(name, fields[name], optional) for name in names or fields if "$ref" not in fields[name]]


def _widget(name: str, field: dict[str, Any], optional: bool) -> Any:
    advanced = field.get("advanced")
    common = {
        "default": field["default"],
        "tooltip": field["description"],
        "advanced": advanced,
        "optional": optional or bool(advanced),
    }
    if users := [algorithm for algorithm, kind in ALGORITHMS.items() if name in kind.uses]:
        common["extra_dict"] = {"algorithms": users}  # the editor hides it for the others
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
    after = field.get("control_after_generate")
    return io.Int.Input(name, control_after_generate=after and io.ControlAfterGenerate(after), **common)
