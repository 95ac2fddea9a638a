"""How each model is conditioned: by calling the nodes that ComfyUI's own workflow for it has."""

from .conditioner import Conditioner
from .sound import decode_sound

__all__ = ["Conditioner", "decode_sound"]
