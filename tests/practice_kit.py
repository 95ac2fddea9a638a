"""The practice model, its data, and ways to see what it has learnt."""

from functools import cache
from random import Random

import kit
import numpy as np
import torch
from nodes import CLIPTextEncode, EmptyLatentImage, KSampler

from graft.dataset.data import Data
from graft.host.latents import pair
from graft.nodes.practice import PracticeModel
from graft.practice import pictures
from graft.training.context import TrainingContext


@cache
@torch.inference_mode()
def parts():
    """MODEL, CLIP, VAE and dataset."""
    return PracticeModel.execute().args


@torch.inference_mode()
def encoded(images, captions, role="train"):
    _, clip, vae, _ = parts()
    pixels = torch.from_numpy(np.stack(images)) / 255
    texts = [CLIPTextEncode().encode(clip, caption)[0] for caption in captions]
    return Data(tuple(pair([{"samples": vae.encode(pixels)}], texts, role)))


def unseen_toadstools():
    rng, backgrounds = Random(99), list(pictures.BACKGROUNDS) * 4
    return encoded([pictures.toadstool(rng, b) for b in backgrounds], [f"a toadstool on {b}" for b in backgrounds])


def loss_on(model, examples):
    with TrainingContext(model) as context, torch.no_grad():
        return context.objective.loss(kit.batch(context, examples)).item()


@torch.inference_mode()
def draw(model, prompt, count=4):
    _, clip, vae, _ = parts()
    positive, negative = (CLIPTextEncode().encode(clip, text)[0] for text in (prompt, ""))
    empty = EmptyLatentImage().generate(64, 64, count)[0]
    return vae.decode(KSampler().sample(model, 1, 16, 2.0, "euler", "simple", positive, negative, empty)[0]["samples"])
