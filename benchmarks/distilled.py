"""Distils guidance into the practice model, and measures what adapters trained with each loss leave of it."""

import copy
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from typing import Any

import numpy as np
import practice_kit as kit
import torch
import torch.nn.functional as F
from nodes import CLIPTextEncode, EmptyLatentImage, KSampler
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from graft.dataset.data import Data
from graft.host import practice
from graft.host.kernels import differentiable_kernels
from graft.host.protocols import ModelPatcher
from graft.nodes.train import TrainLora
from graft.practice import WEIGHTS, pictures
from graft.runtime.mutation import guarded
from graft.sampling.previews import to_pictures
from graft.training.context import TrainingContext
from graft.training.model import TrainableModel
from graft.training.settings import LossSettings, TrainSettings

CFG = 4
SEEDS = (0, 1)
_DISTILLING_STEPS = 400
_DISTILLING_BATCH_SIZE = 8
_DISTILLING_RATE = 1e-3
_WARMUP_STEPS = 20
_ADAPTER_STEPS = 150
_SAMPLING_STEPS = 8
_PICTURES_EACH = 4  # of a prompt
_PROBED_SIGMAS = (0.7, 0.8, 0.9)
_KNOWN_PROMPTS = (
    "a blue star on white",
    "a green cross on black",
    "a yellow face on navy",
    "a purple house on mint",
    "a red flower on grey",
    "a orange triangle on sky",
)


@dataclass(frozen=True)
class Outcome:
    built_in_cfg: float
    drift: float  # of its pictures of known prompts from the distilled model's: the mean change of a pixel, of 255
    toadstool_error: float  # from the nearest true drawing, in the same unit
    shown: Tensor


def _known(seed: int, count: int, **options: object) -> Data:
    """Pictures like those of pretraining."""
    rng = Random(seed)
    images, captions = zip(*(pictures.known(rng) for _ in range(count)), strict=True)
    return kit.encoded(images, captions, **options)


@cache
def distilled() -> ModelPatcher:
    """The practice model, with all its weights trained to predict in one pass what it predicts at `CFG` in two."""
    variants = [example.variants[0] for example in _known(0, 600).examples]
    latents = torch.cat([variant.visual.load()["latent"] for variant in variants])
    captions = torch.cat([variant.texts[0].entry.load()[0] for variant in variants])
    assert variants[0].unconditional
    empty = variants[0].unconditional.entry.load()[0].repeat(_DISTILLING_BATCH_SIZE, 1, 1)

    model = practice.load(WEIGHTS).model
    student = model.model.diffusion_model
    teacher = copy.deepcopy(student)
    optimizer = torch.optim.AdamW(student.requires_grad_().parameters(), betas=(0.9, 0.98), weight_decay=0, fused=True)
    generator = torch.Generator().manual_seed(0)

    def loss_of_batch() -> Tensor:
        indices = torch.randint(len(latents), (_DISTILLING_BATCH_SIZE,), generator=generator)
        clean = latents[indices]
        text = torch.cat([empty[:1], captions[indices[1:]]])  # the empty prompt keeps its prediction
        sigma = torch.sigmoid(1.5 * torch.randn(len(clean), generator=generator) + math.log(4))
        noisy = torch.lerp(clean, torch.randn(clean.shape, generator=generator), sigma.view(-1, 1, 1, 1))
        with torch.no_grad():
            guided = torch.lerp(teacher(noisy, sigma, empty), teacher(noisy, sigma, text), CFG)
        with guarded():
            return F.mse_loss(student(noisy, sigma, text), guided)

    with differentiable_kernels():
        for step in range(_DISTILLING_STEPS):
            loss_of_batch().backward()
            torch.nn.utils.clip_grad_norm_(student.parameters(), 1)
            share = min((step + 1) / _WARMUP_STEPS, 1 - step / _DISTILLING_STEPS)
            optimizer.param_groups[0]["lr"] = _DISTILLING_RATE * share
            optimizer.step()
            optimizer.zero_grad()
    student.requires_grad_(False)
    return model


def adapted(distilled_cfg: float, seed: int, regularised: bool = True) -> ModelPatcher:
    """The distilled model with a toadstool adapter. Regularisation pictures keep it from forgetting the rest."""
    model = distilled()
    data = kit.toadstools(seed, caption_dropout=0.05)
    if regularised:
        data = kit.joined(data, _known(100 + seed, 72, role="regularisation", caption_dropout=0.05))
    batch_size = 2 if regularised else 4
    settings: dict[str, Any] = {"steps": _ADAPTER_STEPS, "batch_size": batch_size, "seed": seed, "save_every": 0}
    loss = LossSettings(distilled_cfg=distilled_cfg)
    with torch.inference_mode():
        return TrainLora.execute(model, data, name=uuid.uuid4().hex, loss=loss, **settings)[0]


def _predictions(model: ModelPatcher, with_caption: bool) -> Tensor:
    """On noised pictures that nothing was trained on."""
    outputs = []
    data = _known(99, 24)
    with TrainingContext(model, TrainSettings()) as context:
        objective = TrainableModel(context, TrainSettings()).objective
        for index, example in enumerate(data.examples):
            (variant,) = example.variants
            assert variant.unconditional
            sample = variant.sample(example.name, variant.texts[0] if with_caption else variant.unconditional)
            item = objective.noised(sample, np.random.default_rng(index), weight=1)
            outputs += [objective.output(replace(item, sigma=sigma)).cpu() for sigma in _PROBED_SIGMAS]
    return torch.stack(outputs)


@cache
def _undistilled_predictions(with_caption: bool) -> Tensor:
    return _predictions(kit.parts()[0], with_caption)


def _built_in_cfg(model: ModelPatcher) -> float:
    """The cfg at which the undistilled model comes nearest to this one's predictions, by least squares."""
    unconditional = _undistilled_predictions(with_caption=False)
    direction = _undistilled_predictions(with_caption=True) - unconditional
    moved = _predictions(model, with_caption=True) - unconditional
    return ((moved * direction).sum() / direction.square().sum()).item()


@torch.inference_mode()
def _drawn(model: ModelPatcher, prompts: Sequence[str]) -> Tensor:
    """At cfg 1: [prompts, pictures, height, width, 3]."""
    _, clip, vae, _ = kit.parts()
    empty = EmptyLatentImage().generate(pictures.SIZE, pictures.SIZE, _PICTURES_EACH)[0]
    drawn = []
    for seed, prompt in enumerate(prompts):
        text = CLIPTextEncode().encode(clip, prompt)[0]
        latent = KSampler().sample(model, seed, _SAMPLING_STEPS, 1, "euler", "simple", text, text, empty)[0]
        drawn.append(vae.decode(latent["samples"]))
    return torch.stack(drawn)


@cache
def _drawn_before_training() -> Tensor:
    return _drawn(distilled(), _KNOWN_PROMPTS)


def _toadstool_error(drawn: Tensor, background: str) -> float:
    rng = Random(99)
    drawings = torch.from_numpy(np.array([pictures.toadstool(rng, background) for _ in range(300)]))
    distances = torch.cdist(255 * drawn.flatten(1), drawings.flatten(1).float(), p=1)
    return distances.amin(1).mean().item() / drawn[0].numel()


def measure(model: ModelPatcher) -> Outcome:
    known = _drawn(model, _KNOWN_PROMPTS)
    toadstools = _drawn(model, tuple(f"a toadstool on {background}" for background in pictures.BACKGROUNDS))
    return Outcome(
        built_in_cfg=_built_in_cfg(model),
        drift=255 * (known - _drawn_before_training()).abs().mean().item(),
        toadstool_error=float(np.mean(list(map(_toadstool_error, toadstools, pictures.BACKGROUNDS)))),
        shown=torch.cat([known[:, 0], toadstools[:, 0]]),
    )


def _sheet(rows: dict[str, Tensor]) -> Image.Image:
    step = pictures.SIZE + 2
    row_height = step + 22
    columns = max(map(len, rows.values()))
    sheet = Image.new("RGB", (columns * step + 22, len(rows) * row_height + 12), "white")
    for row, (name, shown) in enumerate(rows.items()):
        top = 6 + row * row_height
        ImageDraw.Draw(sheet).text((12, top), name, "#333", ImageFont.load_default(14))
        for column, picture in enumerate(to_pictures(shown)):
            sheet.paste(picture, (12 + column * step, top + 19))
    return sheet


def run(destination: str) -> dict[str, list[tuple[float, float, float]]]:
    """Each row's figures for each seed. The picture shows the first seed."""
    rows = {"Undistilled": [measure(kit.parts()[0])], "Distilled": [measure(distilled())]}
    for regularised, data in ((True, "with regularisation"), (False, "toadstools only")):
        for cfg, loss in ((1, "Plain loss"), (CFG, "Guidance-preserving loss")):
            rows[f"{loss}, {data}"] = [measure(adapted(cfg, seed, regularised)) for seed in SEEDS]
    _sheet({name: outcomes[0].shown for name, outcomes in rows.items()}).save(destination)
    return {
        name: [(outcome.built_in_cfg, outcome.drift, outcome.toadstool_error) for outcome in outcomes]
        for name, outcomes in rows.items()
    }
