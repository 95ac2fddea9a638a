"""Sound to latents and back, and the empty audio that each model's workflow starts from."""

import math
from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from ...dataset.given import Given, Sound
from ..protocols import VAE, Latent
from .parts import Parts, run_node

# Gives None where a model that can have an audio stream goes without.
type EmptyAudio = Callable[[Parts, Given], Latent | None]

_AUDIO = "comfy_extras.nodes_audio"


def encode_sound(vae: VAE, sound: Sound, spare_positions: int = 0) -> Tensor:
    """The VAE crops both ends to whole latent positions, which would shift the sound. So its end is padded to them."""
    stride = vae.spacial_compression_encode()
    samples = sound.waveform.shape[-1]
    positions = math.ceil(samples * vae.audio_sample_rate / sound.rate / stride) + spare_positions
    padded_samples = math.ceil(positions * stride * sound.rate / vae.audio_sample_rate)
    audio = {"waveform": F.pad(sound.waveform, (0, padded_samples - samples))[None], "sample_rate": sound.rate}
    return run_node(f"{_AUDIO}:VAEEncodeAudio", vae=vae, audio=audio)[0]["samples"]


def decode_sound(vae: VAE, latent: Tensor) -> Sound:
    audio = run_node(f"{_AUDIO}:VAEDecodeAudio", vae=vae, samples={"samples": latent})[0]
    return Sound(audio["waveform"][0], audio["sample_rate"])


def ltx_2(parts: Parts, given: Given) -> Latent | None:
    if parts.audio_vae is None:
        return None
    node = "comfy_extras.nodes_lt_audio:LTXVEmptyLatentAudio"
    return run_node(node, frames_number=given.frames, frame_rate=given.fps, batch_size=1, audio_vae=parts.audio_vae)[0]


def minimax_h3(parts: Parts, given: Given) -> Latent:
    node = "comfy_extras.nodes_minimax_h3:EmptyMiniMaxH3LatentAV"
    _, audio = run_node(node, width=given.width, height=given.height, length=given.frames)[0]["samples"].unbind()
    return {"samples": audio}


def stable_audio(parts: Parts, given: Given) -> Latent:
    return run_node(f"{_AUDIO}:EmptyLatentAudio", seconds=given.seconds, batch_size=1)[0]


def ace_step(parts: Parts, given: Given) -> Latent:
    return run_node("comfy_extras.nodes_ace:EmptyAceStepLatentAudio", seconds=given.seconds, batch_size=1)[0]


def ace_step_15(parts: Parts, given: Given) -> Latent:
    return run_node("comfy_extras.nodes_ace:EmptyAceStep15LatentAudio", seconds=given.seconds, batch_size=1)[0]
