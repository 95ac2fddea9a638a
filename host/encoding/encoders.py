"""A VAE and a CLIP, used as ComfyUI's own nodes use them."""

import importlib
import re
from collections.abc import Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal

import torch
from torch import Tensor

from ...dataset.media.cuts import Geometry
from ...storage import digest
from ..identity import clip_identity, encoder_identity
from ..interfaces import require

EditStyle = Literal["automatic", "Qwen-Image-Edit before 2509"]

# These show control pictures to their text encoder in ways of their own.
_OTHER_EDIT_TOKENIZERS = {
    f"{family}Tokenizer"
    for family in ("JoyImage", "Boogu", "MageFlow", "HiDreamO1", "QwenImage21", "Fibo2", "MingImage", "MOSSImage")
}
# Stands in for the CLIP, to get only the reference latents out of a node that also encodes text.
_NO_TEXT = SimpleNamespace(tokenize=lambda *a, **k: None, encode_from_tokens_scheduled=lambda tokens: [[None, {}]])


def require_clip(clip: Any) -> None:
    if clip is None:
        raise ValueError("The `clip` input is empty: this checkpoint holds no text encoder. Use Load CLIP.")


def geometry(vae: Any, full_size_controls: bool = False) -> Geometry:
    vae.throw_exception_if_invalid()
    if vae.latent_dim == 1 or vae.extra_1d_channel is not None:
        raise ValueError("This VAE is for audio. Encode with its own node, and use Dataset From Latents.")

    def clip_length(frames: int) -> int:
        to_latent, to_frames = vae.downscale_ratio[0], vae.upscale_ratio[0]
        return next((n for n in range(frames, 1, -1) if to_frames(to_latent(n)) == n), 1)

    video = vae.latent_dim == 3 and isinstance(vae.downscale_ratio, tuple)
    return Geometry(round(vae.spacial_compression_encode()), clip_length if video else None, full_size_controls)


class Encoders:
    def __init__(self, vae: Any, clip: Any, clip_vision: Any = None, edit_style: EditStyle = "automatic") -> None:
        require("encoding")
        require_clip(clip)
        if clip.apply_hooks_to_conds or clip.patcher.forced_hooks:
            raise ValueError("The CLIP carries hooks, which Graft cannot train with. Connect it from before them.")
        self._vae, self._clip, self._clip_vision = vae, clip, clip_vision
        self._tokenizer = type(clip.tokenizer).__name__
        self._edit_node = None
        if self._tokenizer == "QwenImageTokenizer":
            self._edit_node = "TextEncodeQwenImageEdit" + ("Plus" if edit_style == "automatic" else "")
        self.geometry = geometry(vae, full_size_controls=self._edit_node is not None)
        self._vae_identity = digest(encoder_identity(vae.patcher), vae.vae_dtype, vae.vae_output_dtype())
        self._clip_identity = clip_identity(clip)

    @cached_property
    def _vision_identity(self) -> str | None:
        return self._clip_vision and encoder_identity(self._clip_vision.patcher)

    def visual_identity(self, controls: bool, first_frame: bool) -> Any:
        if controls and self._tokenizer in _OTHER_EDIT_TOKENIZERS:
            raise ValueError(
                "This model reads control pictures through a node of its own. Build the conditioning with that "
                "node, and use Dataset From Latents."
            )
        return self._vae_identity, controls and self._edit_node, first_frame and self._vision_identity

    def text_identity(self, caption: str, controls: Any) -> Any:
        # An embedding's file may change while its name does not.
        embedded = "embedding:" in caption and digest(self._clip.tokenize(self.literal(caption)))
        return self._clip_identity, caption, embedded, self._edit_node and controls and (self._edit_node, controls)

    def stills(self, pictures: Tensor) -> Tensor:
        if self._vae.latent_dim == 3:  # would read the batch as the frames of one clip
            return torch.cat([self._vae.encode(picture) for picture in pictures.split(1)])
        return self._vae.encode(pictures)

    def clip(self, frames: Tensor) -> Tensor:
        return self._vae.encode(frames if not self._vae.not_video else frames[None])

    def references(self, controls: Sequence[Tensor]) -> dict[str, Any]:
        if controls and self._edit_node:
            return self._edit(_NO_TEXT, "", self._vae, controls)[1]
        return {"reference_latents": [self._vae.encode(control) for control in controls]} if controls else {}

    def start(self, frames: Tensor) -> dict[str, Any]:
        """What an image-to-video model with extra input channels is told of the first frame."""
        extras = {}
        if type(self._vae.first_stage_model).__module__ == "comfy.ldm.wan.vae":
            node = importlib.import_module("comfy_extras.nodes_wan").WanImageToVideo
            blank: Any = [[None, {}]]
            length, height, width, _ = frames.shape
            extras = node.execute(blank, blank, self._vae, width, height, length, 1, frames[:1])[0][0][1]
        if self._clip_vision:
            extras["clip_vision_output"] = dict(
                vars(self._clip_vision.encode_image(frames[:1], crop=False)), all_hidden_states=None
            )
        return extras

    def text(self, caption: str, controls: Sequence[Tensor]) -> tuple[Tensor, dict[str, Any]]:
        if controls and self._edit_node:
            return self._edit(self._clip, self.literal(caption), None, controls)
        tokens, extras = self._clip.encode_from_tokens_scheduled(self._clip.tokenize(self.literal(caption)))[0]
        return tokens, extras

    def _edit(self, clip: Any, prompt: str, vae: Any, controls: Sequence[Tensor]) -> tuple[Tensor, dict[str, Any]]:
        assert self._edit_node
        if len(controls) > (most := 3 if self._edit_node.endswith("Plus") else 1):
            raise ValueError(f"A picture has {len(controls)} controls, but {self._edit_node} takes at most {most}.")
        node = getattr(importlib.import_module("comfy_extras.nodes_qwen"), self._edit_node)
        tokens, extras = node.execute(clip, prompt, vae, *controls)[0][0]
        return tokens, extras

    @cached_property
    def _reads_emphasis(self) -> bool:
        return digest(self._clip.tokenize("(a:1.0)")) == digest(self._clip.tokenize("a"))

    def literal(self, caption: str) -> str:
        """In a caption, `miku (vocaloid)` is a tag. In a prompt it would be emphasis, and lose its brackets."""
        if "(" not in caption and ")" not in caption:
            return caption
        return re.sub(r"\\?([()])", r"\\\1" if self._reads_emphasis else r"\1", caption)
