"""The optional nodes that hold further settings for Train LoRA."""

from typing import Any

from comfy_api.latest import io
from pydantic import BaseModel

from ..adapters.settings import AdapterSettings
from ..training.settings import PerformanceSettings
from .widgets import CATEGORY, widgets

# By the name of Train LoRA's input.
SETTINGS: dict[str, type[BaseModel]] = {"adapter": AdapterSettings, "performance": PerformanceSettings}


def socket(name: str) -> Any:
    return io.Custom(f"GRAFT_{name.upper()}")


def _node(name: str, settings: type[BaseModel]) -> type[io.ComfyNode]:
    class Node(io.ComfyNode):
        @classmethod
        def define_schema(cls) -> io.Schema:
            return io.Schema(
                node_id=f"Graft{settings.__name__}",
                display_name=f"{settings.__name__.removesuffix('Settings')} Settings (Graft)",
                category=CATEGORY,
                description=settings.__doc__,
                inputs=widgets(settings, optional=True),
                outputs=[socket(name).Output(display_name=name)],
            )

        @classmethod
        def execute(cls, **values: Any) -> io.NodeOutput:
            return io.NodeOutput(settings(**values))

    return Node


NODES = [_node(name, settings) for name, settings in SETTINGS.items()]
