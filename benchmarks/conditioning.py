"""Whether small models learn to follow a control picture, a first frame and a caption's pitch.

Each is trained from a folder through the nodes, and sampled with ComfyUI's own nodes on inputs that it has not seen.
"""

import math
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import comfy.latent_formats
import encoders
import practice_kit
import torch
import torch.nn.functional as F
import zoo
from comfy_extras.nodes_audio import EmptyLatentAudio, VAEDecodeAudio
from comfy_extras.nodes_edit_model import ReferenceLatent
from comfy_extras.nodes_wan import WanImageToVideo
from models import pixels, tone, write_media
from nodes import CLIPTextEncode, EmptyLatentImage, KSampler
from PIL import Image, ImageOps
from torch import Tensor

from graft.adapters.settings import AdapterSettings
from graft.host import folders
from graft.nodes.datasets import EncodeDataset, LoadDataset
from graft.nodes.train import TrainLora
from graft.practice import pictures
from graft.training.settings import LossSettings

HELD_OUT = 12
PITCHES = {"low": 215.3, "middle": 387.6, "high": 602.9}  # hertz
_RATE = 44100
_WINDOW = 2048
# For a model with random weights, which has everything to learn.
_FROM_SCRATCH = {"rank": 64, "adapter": AdapterSettings(layers="everything"), "learning_rate": 2e-3, "batch_size": 4}


@dataclass(frozen=True)
class Outcome:
    """The share of held-out inputs whose sample is right, without the adapter and with it."""

    before: float
    after: float
    shown: list[Tensor]  # rows of pictures, if there is anything to see


def _new_folder() -> Path:
    folder = folders.dataset_roots()[0] / uuid.uuid4().hex
    folder.mkdir(parents=True)
    return folder


def _trained(model: Any, clip: Any, vae: Any, folder: Path, **settings: Any) -> Any:
    data = EncodeDataset.execute(LoadDataset.execute(str(folder), caption_dropout=0)[0], vae=vae, clip=clip)[0]
    adapted = TrainLora.execute(model, data, name=folder.name, save_every=0, **settings)[0]
    shutil.rmtree(folder)
    return adapted


def _sample(model: Any, conditioning: Any, latent: Any, seed: int) -> Tensor:
    return KSampler().sample(model, seed, 16, 1, "euler", "simple", conditioning, conditioning, latent)[0]["samples"]


def _share_nearest_their_own(results: Tensor, expected: Tensor) -> float:
    nearest = torch.cdist(results.flatten(1), expected.flatten(1)).argmin(1)
    return (nearest == torch.arange(len(results))).float().mean().item()


@torch.inference_mode()
def edit(steps: int = 400) -> Outcome:
    """The practice model learns to turn a picture into its negative. It has never seen a control picture."""
    model, clip, vae, _ = practice_kit.parts()
    rng = Random(0)
    controls = [pictures.known(rng)[0] for _ in range(64 + HELD_OUT)]
    folder = _new_folder()
    (folder / "control").mkdir()
    for index, control in enumerate(controls[HELD_OUT:]):
        control.save(folder / f"control/{index}.png")
        ImageOps.invert(control).save(folder / f"{index}.png")
        (folder / f"{index}.txt").write_text("its negative", "utf-8")
    adapted = _trained(model, clip, vae, folder, steps=steps, batch_size=2, learning_rate=2e-3)

    unseen = torch.cat([pixels(control) for control in controls[:HELD_OUT]])
    text = CLIPTextEncode().encode(clip, "its negative")[0]

    def edited(by: Any) -> Tensor:
        latents = []
        for seed, control in enumerate(unseen.split(1)):
            conditioning = ReferenceLatent.execute(text, {"samples": vae.encode(control)})[0]
            latents.append(_sample(by, conditioning, EmptyLatentImage().generate(64, 64)[0], seed))
        return vae.decode(torch.cat(latents))

    before, after = edited(model), edited(adapted)
    shares = [_share_nearest_their_own(results, 1 - unseen) for results in (before, after)]
    return Outcome(shares[0], shares[1], shown=[unseen, 1 - unseen, before, after])


def _practice_video_vae() -> Any:
    """In place of a pretrained video VAE: the practice VAE on every fourth frame, in the shape of Wan's latents."""
    stills = practice_kit.parts()[2].first_stage_model
    latent_format = comfy.latent_formats.Wan21()

    def encode(clip: Tensor) -> Tensor:
        latents = F.pixel_unshuffle(stills.encode(clip[0, :, ::4].transpose(0, 1)), 2)
        return latent_format.process_out(latents.transpose(0, 1)[None])

    def decode(latent: Tensor) -> Tensor:
        latents = latent_format.process_in(latent)[0].transpose(0, 1)
        return stills.decode(F.pixel_shuffle(latents, 2)).transpose(0, 1)[None]

    vae = zoo.wan_vae.__wrapped__()
    vars(vae.first_stage_model).update(encode=encode, decode=decode)
    return vae


@torch.inference_mode()
def first_frame(steps: int = 600) -> Outcome:
    """A random Wan image-to-video model learns clips that fade out. A clip is right if it starts from its frame."""
    model = zoo.build("wan22_i2v", dim=128, num_heads=4, ffn_dim=256, text_dim=64)
    vae, clip, rng = _practice_video_vae(), practice_kit.parts()[1], Random(0)
    frames = [pictures.known(rng)[0].resize((32, 32)) for _ in range(96 + HELD_OUT)]
    folder = _new_folder()
    for index, frame in enumerate(frames[HELD_OUT:]):
        black = Image.new("RGB", frame.size)
        write_media(folder / f"{index}.mkv", [Image.blend(frame, black, time / 8) for time in range(5)], 16)
    adapted = _trained(model, clip, vae, folder, steps=steps, **_FROM_SCRATCH)

    unseen = torch.cat([pixels(frame) for frame in frames[:HELD_OUT]])
    text = CLIPTextEncode().encode(clip, "")[0]

    def clips(by: Any) -> Tensor:
        """[first and last frame, clips, height, width, 3]"""
        results = []
        for seed, frame in enumerate(unseen.split(1)):
            conditioning, _, latent = WanImageToVideo.execute(text, text, vae, 32, 32, 5, 1, frame).args
            results.append(vae.decode(_sample(by, conditioning, latent, seed))[0])
        return torch.stack(results, dim=1)

    before, after = clips(model), clips(adapted)
    shares = [_share_nearest_their_own(results[0], unseen) for results in (before, after)]
    return Outcome(shares[0], shares[1], shown=[unseen, before[0], *after])


class _CosineCodec:
    """In place of a pretrained audio VAE: each window's lowest 64 cosine coefficients, which reach 689 Hz."""

    def __init__(self) -> None:
        angles = math.pi / _WINDOW * (torch.arange(_WINDOW) + 0.5) * (torch.arange(64)[:, None] + 0.5)
        self.basis = angles.cos() * math.sqrt(2 / _WINDOW)

    def encode(self, sound: Tensor) -> Tensor:
        return (sound[:, 0].unflatten(1, (-1, _WINDOW)) @ self.basis.T).mT

    def decode(self, latent: Tensor) -> Tensor:
        return (latent.mT @ self.basis).flatten(1)[:, None].repeat(1, 2, 1)


@torch.inference_mode()
def pitch(steps: int = 600) -> Outcome:
    """A random Stable Audio model learns three tones by name. A sample is right if its loudest pitch is within 3%."""
    model = zoo.build("stable_audio", embed_dim=128, num_heads=2)
    clip, rng = encoders.stable_audio_clip(), Random(0)
    vae = encoders.stable_audio_vae.__wrapped__()
    vae.first_stage_model.encode, vae.first_stage_model.decode = _CosineCodec().encode, _CosineCodec().decode
    folder = _new_folder()
    for index, (name, hertz) in enumerate([*PITCHES.items()] * 6):
        rate = rng.choice([22050, 44100, 48000])
        write_media(folder / f"{index}.wav", sound=rng.uniform(0.3, 0.5) * tone(0.74, hertz, rate), rate=rate)
        (folder / f"{index}.txt").write_text(f"a {name} tone", "utf-8")
    adapted = _trained(model, clip, vae, folder, steps=steps, loss=LossSettings(shift=4, spread=1.6), **_FROM_SCRATCH)

    def share(by: Any) -> float:
        right = 0
        for seed, (name, hertz) in enumerate([*PITCHES.items()] * (HELD_OUT // len(PITCHES))):
            text = CLIPTextEncode().encode(clip, f"a {name} tone")[0]
            latent = _sample(by, text, EmptyLatentAudio.execute(0.74, 1)[0], seed)
            wave = VAEDecodeAudio.execute(vae, {"samples": latent})[0]["waveform"][0, 0]
            loudest = torch.fft.rfft(wave).abs().argmax().item() * _RATE / len(wave)
            right += math.isclose(loudest, hertz, rel_tol=0.03)
        return right / HELD_OUT

    return Outcome(share(model), share(adapted), [])


def run(picture: str) -> dict[str, tuple[float, float]]:
    outcomes = {lesson.__name__: lesson() for lesson in (edit, first_frame, pitch)}
    sheet = torch.cat([torch.cat(list(row), dim=1) for row in outcomes["edit"].shown])
    Image.fromarray((255 * sheet.clamp(0, 1)).byte().numpy()).save(picture)
    return {name: (outcome.before, outcome.after) for name, outcome in outcomes.items()}
