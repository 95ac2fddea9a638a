"""The part of a workflow that gives the model pictures: through its CONDITIONING, or as parts of its LATENT."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ...dataset.given import Given
from ..protocols import Conditioning, Latent
from .parts import Parts, run_node

type Conditioned = tuple[Conditioning, Latent]
type VisualStep = Callable[[Parts, Conditioning, Latent, Given], Conditioned]

_WAN = "comfy_extras.nodes_wan"
_LTX = "comfy_extras.nodes_lt"

# As ComfyUI's workflows for LTX-2 set them. Its frames are compressed, to look like those of a video.
_LTX2_FRAME_STRENGTH = 0.7
_LTX2_FIRST_FRAME_COMPRESSION = 18
_LTX2_GUIDE_COMPRESSION = 25


def unchanged(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    return conditioning, latent


def references(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    for control in given.controls:
        encoded = run_node("nodes:VAEEncode", vae=parts.vae, pixels=control)[0]
        node = "comfy_extras.nodes_edit_model:ReferenceLatent"
        conditioning = run_node(node, conditioning=conditioning, latent=encoded)[0]
    return conditioning, latent


def instruct(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    if not given.controls:
        return conditioning, latent
    node = "comfy_extras.nodes_ip2p:InstructPixToPixConditioning"
    return _positive(node, conditioning, vae=parts.vae, pixels=given.controls[0]), latent


def inpaint(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    """With no noise mask. What a sampler holds outside one is the noised picture, as it is here."""
    if given.mask is None:
        return conditioning, latent
    node = "nodes:InpaintModelConditioning"
    return _positive(node, conditioning, vae=parts.vae, pixels=given.pixels, mask=given.mask, noise_mask=False), latent


def wan_frames(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    inputs = {**_video(parts, given), "start_image": given.first_frame}
    first_seen = _seen(parts, given.first_frame)
    if given.last_frame is None and parts.vae.latent_channels == 16:  # this node knows only Wan 2.1's VAE
        return _positive(f"{_WAN}:WanImageToVideo", conditioning, **inputs, clip_vision_output=first_seen), latent
    inputs |= {
        "end_image": given.last_frame,
        "clip_vision_start_image": first_seen,
        "clip_vision_end_image": _seen(parts, given.last_frame),
    }
    return _positive(f"{_WAN}:WanFirstLastFrameToVideo", conditioning, **inputs), latent


def wan_held_frame(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    if given.first_frame is None:
        return conditioning, latent
    node = f"{_WAN}:Wan22ImageToVideoLatent"
    return conditioning, run_node(node, **_video(parts, given), start_image=given.first_frame)[0]


def wan_21_control(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    inputs = {
        "control_video": given.control_video,
        "start_image": given.first_frame,
        "clip_vision_output": _seen(parts, given.first_frame),
    }
    return _positive(f"{_WAN}:WanFunControlToVideo", conditioning, **_video(parts, given), **inputs), latent


def wan_22_control(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    inputs = {"control_video": given.control_video, "ref_image": given.first_frame}
    return _positive(f"{_WAN}:Wan22FunControlToVideo", conditioning, **_video(parts, given), **inputs), latent


def wan_vace(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    inputs = {"control_video": given.control_video, "strength": 1.0}
    return _positive(f"{_WAN}:WanVaceToVideo", conditioning, **_video(parts, given), **inputs), latent


def cosmos_frames(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    node = "comfy_extras.nodes_cosmos:CosmosPredict2ImageToVideoLatent"
    inputs = {"start_image": given.first_frame, "end_image": given.last_frame}
    return conditioning, run_node(node, **_video(parts, given), **inputs)[0]


def ltxv(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    if given.first_frame is None:
        return conditioning, latent
    return conditioning, _in_first_place(parts, latent, given.first_frame, strength=1)


def ltx_2(parts: Parts, conditioning: Conditioning, latent: Latent, given: Given) -> Conditioned:
    """Guides are further frames at the end of the latent, each with its own place in time."""
    guides = []  # each with its frame and its strength
    if given.control_video is not None:
        guides.append((given.control_video, 0, 1.0))

    if given.last_frame is not None:
        for frame, index in ((given.first_frame, 0), (given.last_frame, -1)):
            if frame is not None:
                guides.append((_compressed(frame, _LTX2_GUIDE_COMPRESSION), index, _LTX2_FRAME_STRENGTH))
    elif given.first_frame is not None and given.control_video is not None:
        latent = _in_first_place(parts, latent, given.first_frame, strength=1)
    elif given.first_frame is not None:
        frame = _compressed(given.first_frame, _LTX2_FIRST_FRAME_COMPRESSION)
        latent = _in_first_place(parts, latent, frame, _LTX2_FRAME_STRENGTH)

    for image, index, strength in guides:
        inputs = {"vae": parts.vae, "latent": latent, "image": image, "frame_idx": index, "strength": strength}
        outputs = run_node(f"{_LTX}:LTXVAddGuide", positive=conditioning, negative=conditioning, **inputs)
        conditioning = outputs[0]
        latent = outputs[2]
    return conditioning, latent


def _positive(node: str, conditioning: Conditioning, **inputs: object) -> Conditioning:
    """These nodes change a positive and a negative CONDITIONING alike."""
    return run_node(node, positive=conditioning, negative=conditioning, **inputs)[0]


def _video(parts: Parts, given: Given) -> dict[str, object]:
    return {"vae": parts.vae, "width": given.width, "height": given.height, "length": given.frames, "batch_size": 1}


def _seen(parts: Parts, frame: Tensor | None) -> Any:
    if parts.clip_vision is None or frame is None:
        return None
    return run_node("nodes:CLIPVisionEncode", clip_vision=parts.clip_vision, image=frame, crop="none")[0]


def _compressed(frame: Tensor, compression: int) -> Tensor:
    return run_node(f"{_LTX}:LTXVPreprocess", image=frame, img_compression=compression)[0]


def _in_first_place(parts: Parts, latent: Latent, frame: Tensor, strength: float) -> Latent:
    return run_node(f"{_LTX}:LTXVImgToVideoInplace", vae=parts.vae, image=frame, latent=latent, strength=strength)[0]
