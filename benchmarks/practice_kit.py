"""The practice model, its data, and ways to see what it has learnt. The tests use these too."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from random import Random
from typing import Any

import numpy as np
import torch
from nodes import CLIPTextEncode, EmptyLatentImage, KSampler
from PIL import Image
from torch import Tensor

from graft.dataset.data import Data
from graft.dataset.items import Dataset, Item
from graft.dataset.options import Options
from graft.nodes.datasets import EncodeDataset
from graft.nodes.practice import PracticeModel
from graft.nodes.train import TrainLora
from graft.practice import pictures
from graft.training.context import TrainingContext
from graft.training.model import TrainableModel
from graft.training.settings import TrainSettings
from graft.training.validation import validation_loss


@cache
@torch.inference_mode()
def parts() -> Any:
    """MODEL, CLIP, VAE and dataset."""
    return PracticeModel.execute().args


@torch.inference_mode()
def encoded(images: Sequence[Image.Image], captions: Sequence[str], **options: Any) -> Data:
    _, clip, vae, _ = parts()
    chosen, pixels = Options(**{"caption_dropout": 0, **options}), torch.from_numpy(np.array(images)) / 255
    items = (
        Item(f"{n}.png", image, (text,) if text else (), chosen)
        for n, (image, text) in enumerate(zip(pixels, captions, strict=True))
    )
    return EncodeDataset.execute(Dataset(tuple(items)), vae=vae, clip=clip)[0]


def joined(*parts: Data) -> Data:
    return Data(tuple(example for part in parts for example in part.examples), keep_alive=parts)


def toadstools(seed: int, count: int = 18, caption: str = "a toadstool on {}", **options: Any) -> Data:
    rng, backgrounds = Random(seed), (list(pictures.BACKGROUNDS) * count)[:count]
    return encoded([pictures.toadstool(rng, b) for b in backgrounds], list(map(caption.format, backgrounds)), **options)


def unseen_toadstools() -> Data:
    return toadstools(99, 16)


@torch.inference_mode()
def trained(data: Data, **settings: Any) -> Any:
    """The MODEL with the adapter."""
    return TrainLora.execute(parts()[0], data, name=uuid.uuid4().hex, **{"batch_size": 4, "save_every": 0, **settings})[
        0
    ]


def loss_on(model: Any, data: Data) -> float:
    scored = Data(tuple(replace(example, role="validation") for example in data.examples))
    with TrainingContext(model, TrainSettings()) as context:
        loss = validation_loss(TrainableModel(context, TrainSettings()), scored)
    return float("nan") if loss is None else loss


@torch.inference_mode()
def draw(model: Any, prompt: str, count: int = 4, clip: Any = None) -> Tensor:
    _, own, vae, _ = parts()
    positive, negative = (CLIPTextEncode().encode(clip or own, text)[0] for text in (prompt, ""))
    empty = EmptyLatentImage().generate(64, 64, count)[0]
    return vae.decode(KSampler().sample(model, 1, 16, 2.0, "euler", "simple", positive, negative, empty)[0]["samples"])
