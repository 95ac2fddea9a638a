"""The part of a workflow that turns a prompt into CONDITIONING. Some of these nodes also encode pictures."""

from collections.abc import Callable

from torch import Tensor

from ...dataset.given import Given
from ..protocols import Conditioning
from .parts import Parts, run_node

type TextStep = Callable[[Parts, str, Given], Conditioning]

_UNKNOWN = "N/A"  # as ACE-Step 1.5 was trained to read it


def _numbered(prefix: str, pictures: tuple[Tensor, ...]) -> dict[str, Tensor]:
    return {f"{prefix}{number}": picture for number, picture in enumerate(pictures, 1)}


def plain(parts: Parts, prompt: str, given: Given) -> Conditioning:
    return run_node("nodes:CLIPTextEncode", clip=parts.clip, text=prompt)[0]


def qwen_edit(parts: Parts, prompt: str, given: Given) -> Conditioning:
    if not given.controls:
        return plain(parts, prompt, given)
    node = "comfy_extras.nodes_qwen:TextEncodeQwenImageEdit"
    return run_node(node, clip=parts.clip, prompt=prompt, vae=parts.vae, image=given.controls[0])[0]


def qwen_edit_plus(parts: Parts, prompt: str, given: Given) -> Conditioning:
    if not given.controls:
        return plain(parts, prompt, given)
    node = "comfy_extras.nodes_qwen:TextEncodeQwenImageEditPlus"
    return run_node(node, clip=parts.clip, prompt=prompt, vae=parts.vae, **_numbered("image", given.controls))[0]


def qwen_image_21(parts: Parts, prompt: str, given: Given) -> Conditioning:
    """The workflow draws at the size that its node scales the pictures to. Here they come at the sample's size."""
    return run_node(
        "comfy_extras.nodes_qwen:TextEncodeQwenImage21",
        clip=parts.clip,
        prompt=prompt,
        negative_prompt="",
        vae=parts.vae,
        resolution=0,
        images=_numbered("image_", given.controls),
    )[0]


def minimax_h3(parts: Parts, prompt: str, given: Given) -> Conditioning:
    if not given.inputs:
        return plain(parts, prompt, given)
    shared = {
        "clip": parts.clip,
        "vae": parts.vae,
        "prompt": prompt,
        "width": given.width,
        "height": given.height,
        "length": given.frames,
    }
    if given.controls:
        node = "comfy_extras.nodes_minimax_h3:MiniMaxH3ReferenceToVideo"
        pictures = _numbered("ref_image_", given.controls)
        return run_node(node, **shared, audio_vae=parts.audio_vae, ref_images=pictures)[0]
    node = "comfy_extras.nodes_minimax_h3:MiniMaxH3ImageToVideo"
    return run_node(node, **shared, first_frame=given.first_frame, last_frame=given.last_frame)[0]


def ace_step(parts: Parts, prompt: str, given: Given) -> Conditioning:
    node = "comfy_extras.nodes_ace:TextEncodeAceStepAudio"
    return run_node(node, clip=parts.clip, tags=prompt, lyrics=given.song.lyrics, lyrics_strength=1.0)[0]


def ace_step_15(parts: Parts, prompt: str, given: Given) -> Conditioning:
    """With no audio codes: a language model would invent them, and they would describe another song."""
    song = given.song
    only_for_codes = {"seed": 0, "cfg_scale": 2.0, "temperature": 0.85, "top_p": 0.9, "top_k": 0, "min_p": 0.0}
    return run_node(
        "comfy_extras.nodes_ace:TextEncodeAceStepAudio15",
        clip=parts.clip,
        tags=prompt,
        lyrics=song.lyrics,
        bpm=song.bpm or _UNKNOWN,
        duration=given.seconds,
        timesignature=song.time_signature or 4,
        language=song.language or "unknown",
        keyscale=song.keyscale or _UNKNOWN,
        generate_audio_codes=False,
        **only_for_codes,
    )[0]
