"""Encodes pictures, video and captions with a VAE and a CLIP, as ComfyUI's own nodes would."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ...dataset.media.cuts import Geometry
from ...storage import digest
from ..identity import clip_identity, encoder_identity
from ..interfaces import require
from ..protocols import CLIP, VAE, ClipVision, TextEmbedding
from .prompts import Prompts

EditStyle = Literal["automatic", "Qwen-Image-Edit before 2509"]

# Edit models whose text encoder is shown the control pictures by a node that Graft does not call.
_UNSUPPORTED_EDIT_TOKENIZERS = {
    f"{family}Tokenizer"
    for family in ("JoyImage", "Boogu", "MageFlow", "HiDreamO1", "QwenImage21", "Fibo2", "MingImage", "MOSSImage")
}

# The nodes that encode a Qwen-Image edit, and how many control pictures each takes. Cache keys hold their names.
_QWEN_EDIT = "TextEncodeQwenImageEdit"
_QWEN_EDIT_PLUS = "TextEncodeQwenImageEditPlus"
_MAX_CONTROLS = {_QWEN_EDIT: 1, _QWEN_EDIT_PLUS: 3}

# The frame rate of the models that go with a video VAE, by the module of its network. LTX and Cosmos have no row,
# since they are told each clip's rate.
_FRAME_RATES = {
    "comfy.ldm.wan.vae": 16.0,
    "comfy.ldm.wan.vae2_2": 24.0,
    "comfy.ldm.models.autoencoder": 24.0,  # HunyuanVideo, HunyuanVideo 1.5 and Kandinsky 5
    "comfy.ldm.minimax.vae": 24.0,
    "comfy.ldm.genmo.vae.model": 30.0,  # Mochi
}
_STAND_IN_FRAME_RATES = {32: 24.0, 48: 24.0}  # by latent channels. One with 16 may be Wan's or HunyuanVideo's.


def require_clip(clip: CLIP | None) -> None:
    if clip is None:
        raise ValueError("The `clip` input is empty: this checkpoint holds no text encoder. Use Load CLIP.")


def geometry(vae: VAE, full_size_controls: bool = False) -> Geometry:
    """The picture sizes and the numbers of frames that the VAE can encode."""
    vae.throw_exception_if_invalid()
    if vae.latent_dim == 1 or vae.extra_1d_channel is not None:
        raise ValueError("This VAE is for audio. Encode with its own node, and use Dataset From Latents.")

    stride = round(vae.spacial_compression_encode())
    if not (vae.latent_dim == 3 and isinstance(vae.downscale_ratio, tuple) and isinstance(vae.upscale_ratio, tuple)):
        return Geometry(stride, None, full_size_controls)

    to_latent_frames = vae.downscale_ratio[0]
    to_frames = vae.upscale_ratio[0]

    def clip_length(frames: int) -> int:
        """The longest clip, up to `frames`, that decodes to as many frames as were encoded. For Wan, 4n + 1."""
        for length in range(frames, 1, -1):
            if to_frames(to_latent_frames(length)) == length:
                return length
        return 1

    return Geometry(stride, clip_length, full_size_controls, _frame_rate(vae))


def _frame_rate(vae: VAE) -> float:
    network = type(vae.first_stage_model).__module__
    if network == "comfy.taesd.taehv":  # small stand-ins for several VAEs
        return _STAND_IN_FRAME_RATES.get(vae.latent_channels, 0)
    return _FRAME_RATES.get(network, 0)


def _blank_conditioning() -> list[list[object]]:
    return [[None, {}]]


class _BlankClip:
    """Stands in for the CLIP, to get only the reference latents out of a node that also encodes text."""

    def tokenize(self, *args: object, **kwargs: object) -> None:
        return None

    def encode_from_tokens_scheduled(self, tokens: None) -> list[list[object]]:
        return _blank_conditioning()


def _edit_node_for(tokenizer: str, style: EditStyle) -> str | None:
    if tokenizer != "QwenImageTokenizer":
        return None
    return _QWEN_EDIT_PLUS if style == "automatic" else _QWEN_EDIT


def _run_edit_node(
    name: str, clip: CLIP | _BlankClip, prompt: str, vae: VAE | None, controls: Sequence[Tensor]
) -> TextEmbedding:
    """With a VAE, the extras hold the control pictures' latents."""
    if len(controls) > _MAX_CONTROLS[name]:
        raise ValueError(f"A picture has {len(controls)} controls, but {name} takes at most {_MAX_CONTROLS[name]}.")
    node = getattr(importlib.import_module("comfy_extras.nodes_qwen"), name)
    conditioning = node.execute(clip, prompt, vae, *controls)[0]
    embedding, extras = conditioning[0]
    return embedding, extras


@dataclass(frozen=True)
class Identities:
    """The `repr` of what these methods return goes into cache keys. Any change to those values, even from None to
    False, makes users encode their datasets again.
    """

    vae: str
    clip: str
    clip_vision: str | None
    tokenizer_name: str
    edit_node: str | None
    prompts: Prompts

    def visual(self, controls: bool, first_frame: bool) -> tuple[object, ...]:
        """All that a picture's latents depend on, apart from its pixels."""
        if controls and self.tokenizer_name in _UNSUPPORTED_EDIT_TOKENIZERS:
            raise ValueError(
                "This model reads control pictures through a node of its own. Build the conditioning with that "
                "node, and use Dataset From Latents."
            )
        edit_node = self.edit_node if controls else False
        clip_vision = self.clip_vision if first_frame else False
        return self.vae, edit_node, clip_vision

    def text(self, caption: str, controls: object) -> tuple[object, ...]:
        """All that a caption's embedding depends on. `controls` names the control pictures, or is None."""
        # An embedding's file may change while its name does not, so the loaded vectors count.
        embeddings = digest(self.prompts.tokens(caption)) if "embedding:" in caption else False
        edit = (self.edit_node, controls) if self.edit_node and controls else None
        return self.clip, caption, embeddings, edit


class Encoders:
    """The VAE and the CLIP, as Encode Dataset uses them. Pixels are [count, height, width, 3] in 0..1."""

    def __init__(
        self, vae: VAE, clip: CLIP, clip_vision: ClipVision | None = None, edit_style: EditStyle = "automatic"
    ) -> None:
        require("encoding")
        require_clip(clip)
        if clip.apply_hooks_to_conds or clip.patcher.forced_hooks:
            raise ValueError("The CLIP carries hooks, which Graft cannot train with. Connect it from before them.")
        self._vae = vae
        self._clip = clip
        self._clip_vision = clip_vision
        self._prompts = Prompts(clip)
        tokenizer_name = type(clip.tokenizer).__name__
        self._edit_node = _edit_node_for(tokenizer_name, edit_style)
        self.geometry = geometry(vae, full_size_controls=self._edit_node is not None)
        self.identities = Identities(
            vae=digest(encoder_identity(vae.patcher), vae.vae_dtype, vae.vae_output_dtype()),
            clip=clip_identity(clip),
            clip_vision=encoder_identity(clip_vision.patcher) if clip_vision else None,
            tokenizer_name=tokenizer_name,
            edit_node=self._edit_node,
            prompts=self._prompts,
        )

    def escape_brackets(self, caption: str) -> str:
        return self._prompts.escape_brackets(caption)

    def overflow(self, caption: str) -> str:
        return self._prompts.overflow(caption)

    def encode_pictures(self, pictures: Tensor) -> Tensor:
        """The latents of separate pictures of one size."""
        if self._vae.latent_dim == 3:  # a video VAE would read the batch as the frames of one clip
            return torch.cat([self._vae.encode(picture) for picture in pictures.split(1)])
        return self._vae.encode(pictures)

    def encode_video(self, frames: Tensor) -> Tensor:
        """The latent of one video clip: [1, channels, time, height, width]."""
        if self._vae.not_video:  # without a batch axis, this VAE would read the frames as separate pictures
            frames = frames[None]
        return self._vae.encode(frames)

    def references(self, controls: Sequence[Tensor]) -> dict[str, object]:
        """The conditioning extras that give an edit model its control pictures."""
        if not controls:
            return {}
        if self._edit_node:
            _, extras = _run_edit_node(self._edit_node, _BlankClip(), "", self._vae, controls)
            return extras
        return {"reference_latents": [self._vae.encode(control) for control in controls]}

    def first_frame_conditioning(self, frames: Tensor) -> dict[str, object]:
        """The conditioning extras that give an image-to-video model the first of these frames."""
        extras = {}
        if type(self._vae.first_stage_model).__module__ == "comfy.ldm.wan.vae":
            extras = self._wan_first_frame(frames)
        if self._clip_vision:
            output = self._clip_vision.encode_image(frames[:1], crop=False)
            # As a dict, which the cache can store, and without the hidden states of every layer, which are large.
            extras["clip_vision_output"] = dict(vars(output), all_hidden_states=None)
        return extras

    def _wan_first_frame(self, frames: Tensor) -> dict[str, object]:
        node = importlib.import_module("comfy_extras.nodes_wan").WanImageToVideo
        blank = _blank_conditioning()
        length, height, width, _ = frames.shape
        batch_size = 1
        positive = node.execute(blank, blank, self._vae, width, height, length, batch_size, frames[:1])[0]
        _, extras = positive[0]
        return extras

    def text(self, caption: str, controls: Sequence[Tensor]) -> TextEmbedding:
        """Encode a caption. Qwen-Image-Edit's text encoder also sees the control pictures."""
        prompt = self.escape_brackets(caption)
        if controls and self._edit_node:
            return _run_edit_node(self._edit_node, self._clip, prompt, None, controls)
        embedding, extras = self._clip.encode_from_tokens_scheduled(self._clip.tokenize(prompt))[0]
        return embedding, extras
