"""The sizes, lengths and rates that go with a VAE."""

import torch
from torch import Tensor

from ...dataset.media.cuts import Geometry
from ..protocols import VAE, ModelPatcher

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

# The longest audio that is taken by default, by the module of the VAE's network and its sample rate.
_SECONDS = {
    ("comfy.ldm.audio.autoencoder", 44100): 47.0,  # Stable Audio Open
    ("comfy.ldm.audio.vae_sa3", 44100): 120.0,  # Stable Audio 3
}
_SONG_SECONDS = 240.0  # ACE-Step


def is_for_audio(vae: VAE) -> bool:
    return vae.latent_dim == 1 or vae.extra_1d_channel is not None or vae.output_channels == 2


def check_audio_vae(audio_vae: VAE) -> None:
    if not is_for_audio(audio_vae):
        raise ValueError("`audio_vae` is a VAE for pictures. Connect the model's audio VAE there.")


def geometry(vae: VAE, audio_vae: VAE | None = None, full_size_controls: bool = False) -> Geometry:
    """The picture sizes, the numbers of frames and the sound that these VAEs can encode."""
    vae.throw_exception_if_invalid()
    if audio_vae is not None:
        audio_vae.throw_exception_if_invalid()
        check_audio_vae(audio_vae)
    if is_for_audio(vae):
        if audio_vae is not None:
            raise ValueError("Both VAEs are for audio. `audio_vae` is only for the soundtracks of video.")
        return Geometry(1, sound="only", seconds=longest_seconds(vae))

    stride = round(vae.spacial_compression_encode())
    if not (vae.latent_dim == 3 and isinstance(vae.downscale_ratio, tuple) and isinstance(vae.upscale_ratio, tuple)):
        if audio_vae is not None:
            raise ValueError("`audio_vae` is for the soundtracks of video, but `vae` takes only stills.")
        return Geometry(stride, None, full_size_controls)

    to_latent_frames = vae.downscale_ratio[0]
    to_frames = vae.upscale_ratio[0]

    def clip_length(frames: int) -> int:
        """The longest clip, up to `frames`, that decodes to as many frames as were encoded. For Wan, 4n + 1."""
        for length in range(frames, 1, -1):
            if to_frames(to_latent_frames(length)) == length:
                return length
        return 1

    return Geometry(stride, clip_length, full_size_controls, frame_rate(vae), "soundtracks" if audio_vae else "none")


def empty_latent(patcher: ModelPatcher, vae: VAE, width: int, height: int, frames: int) -> Tensor:
    """Of [1, channels, height, width], or [1, channels, time, height, width]."""
    latent_format = patcher.get_model_object("latent_format")
    stride = round(vae.spacial_compression_encode())
    space = [height // stride, width // stride]
    if latent_format.latent_dimensions == 3:
        ratio = vae.downscale_ratio
        space.insert(0, ratio[0](frames) if isinstance(ratio, tuple) else 1)
    return torch.zeros(1, vae.latent_channels, *space)  # MiniMax H3's format gives its audio's channels


def frame_rate(vae: VAE) -> float:
    """0 if the model is told each clip's rate, or is unknown."""
    network = type(vae.first_stage_model).__module__
    if network == "comfy.taesd.taehv":  # small stand-ins for several VAEs
        return _STAND_IN_FRAME_RATES.get(vae.latent_channels, 0)
    return _FRAME_RATES.get(network, 0)


def longest_seconds(vae: VAE) -> float:
    return _SECONDS.get((type(vae.first_stage_model).__module__, vae.audio_sample_rate), _SONG_SECONDS)
