"""The loaded models that conditioning is made with, and the way to call one of ComfyUI's nodes."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from ..interfaces import explain
from ..protocols import VAE, ClipVision


@dataclass(frozen=True)
class Parts:
    clip: Any  # a CLIP, or a stand-in while only the VAE runs
    vae: Any  # a VAE, or a stand-in while only the text encoder runs
    audio_vae: VAE | None = None
    clip_vision: ClipVision | None = None


def run_node(path: str, **inputs: object) -> Any:
    """The outputs of a node such as `comfy_extras.nodes_wan:WanImageToVideo`, by position."""
    try:
        node = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        raise RuntimeError(explain([f"the node {path.partition(':')[2]} is gone"])) from None
    if hasattr(node, "define_schema"):
        return node.execute(**inputs)
    return getattr(node(), node.FUNCTION)(**inputs)
