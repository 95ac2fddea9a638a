"""Makes the practice model and its dataset from nothing: `python scripts/dev.py pretrain`."""

import copy
import math
from collections.abc import Callable, Iterable
from random import Random
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import trange

from ..host import practice
from ..host.kernels import differentiable_kernels
from ..runtime.mutation import guarded
from . import DATASET, WEIGHTS, pictures

VAE_STEPS = 10000
MODEL_STEPS = 10000
PICTURES = 24000


def pixels(images: Iterable[Image.Image]) -> Tensor:
    """[batch, 3, height, width] in -1..1."""
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).movedim(-1, 1).contiguous() / 127.5 - 1


def initialise(network: nn.Module) -> None:
    for name, parameter in network.requires_grad_().named_parameters():
        if name.endswith("bias") or "mod" in name or name.startswith("final_layer"):
            nn.init.zeros_(parameter)
        elif parameter.ndim == 1:
            nn.init.ones_(parameter)
        else:
            nn.init.normal_(parameter, std=0.7 * parameter[0].numel() ** -0.5)


def fit(name: str, network: nn.Module, steps: int, loss_of_batch: Callable[[], Tensor]) -> None:
    """Muon on the hidden matrices and AdamW on the rest, ending on the running average of the weights."""
    trained = [p for p in network.parameters() if p.requires_grad]
    hidden = {p: None for p in trained if p.ndim == 2 and min(p.shape) >= 128}
    optimizers: list[torch.optim.Optimizer] = [
        torch.optim.AdamW([p for p in trained if p not in hidden], 2e-3, (0.9, 0.98), weight_decay=0, fused=True)
    ]
    if hidden:
        optimizers.append(torch.optim.Muon(list(hidden), 2e-3, 0.01, adjust_lr_fn="match_rms_adamw"))
    average = copy.deepcopy([p.detach() for p in trained])
    for step in (bar := trange(steps, desc=name, mininterval=30)):
        with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH), guarded():
            loss = loss_of_batch()
        loss.backward()
        nn.utils.clip_grad_norm_(trained, 1.0)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 2e-3 * min((step + 1) / 100, 1, 2 * (1 - step / steps))
            optimizer.step()
            optimizer.zero_grad()
        get_ema_multi_avg_fn(0.99)(average, [p.detach() for p in trained], step)
        bar.set_postfix(loss=loss.item(), refresh=False)
    for parameter, value in zip(trained, average, strict=True):
        parameter.requires_grad_(False).copy_(value)


def train_vae(vae: Any, rng: Random) -> None:
    def loss_of_batch() -> Tensor:
        whole = pixels([pictures.known(rng)[0], *(pictures.clutter(rng) for _ in range(5))])
        top, left = (rng.choice([0, 32, rng.randrange(32)]) for _ in "yx")
        x = whole[:, :, top : top + 32, left : left + 32].contiguous()
        latent = vae.encode(x).float()
        # Noise makes the decoder forgive a small diffusion model; the penalty keeps latents near unit size.
        decoded = vae.decode(latent + 0.1 * torch.randn_like(latent)).float()
        unit = latent.mean((0, 2, 3)).square().mean() + (latent.square().mean() - 1).abs()
        return F.l1_loss(decoded, x) + F.mse_loss(decoded, x) + 0.01 * unit

    initialise(vae)
    fit("VAE", vae, VAE_STEPS, loss_of_batch)


def train_model(parts: practice.PracticeModel, rng: Random) -> None:
    flux = parts.model.model.diffusion_model
    text = parts.clip.cond_stage_model.clip_l.transformer
    images, captions = zip(*(pictures.known(rng) for _ in range(PICTURES)), strict=True)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        encode = parts.vae.first_stage_model.encode
        latents = torch.cat([encode(pixels(images[i : i + 16])).float() for i in range(0, PICTURES, 16)])
    tokens = torch.tensor([[t for t, _ in parts.clip.tokenize(c)["l"][0]] for c in ("", *captions)])
    assert len((tokens.unique() % practice.TOKEN_ROWS).unique()) == len(tokens.unique())

    initialise(flux)
    initialise(text)
    # The token table stays random, so that a word that pretraining never saw is as distinct as any other.
    table = text.get_parameter(practice.TOKEN_TABLE).requires_grad_(False)
    table.copy_(torch.randn(practice.TOKEN_ROWS, table.shape[1])[torch.arange(len(table)) % practice.TOKEN_ROWS])

    def loss_of_batch() -> Tensor:
        chosen = torch.randint(PICTURES, (24,))
        clean, noise = latents[chosen], torch.randn_like(latents[chosen])
        context = text(tokens[(chosen + 1) * (torch.rand(len(chosen)) > 0.08)])[0]  # row 0: no caption
        # Shapes are decided at high noise levels, so most of the time goes there.
        sigma = torch.sigmoid(1.3 * torch.randn(len(chosen)) + math.log(3))
        noisy = torch.lerp(clean, noise, sigma.view(-1, 1, 1, 1))
        return F.mse_loss(flux(noisy, sigma, context).float(), noise - clean)

    fit("model", nn.ModuleList([flux, text]), MODEL_STEPS, loss_of_batch)


def write_dataset() -> None:
    rng = Random(0)
    DATASET.mkdir(exist_ok=True)
    for index, background in enumerate(list(pictures.BACKGROUNDS) * 3):
        pictures.toadstool(rng, background).save(DATASET / f"{index:02}.png", optimize=True)
        (DATASET / f"{index:02}.txt").write_text(f"a toadstool on {background}\n", encoding="utf-8")


def save(parts: practice.PracticeModel) -> None:
    text = parts.clip.cond_stage_model.clip_l.transformer.state_dict()
    text[practice.TOKEN_TABLE] = text[practice.TOKEN_TABLE][: practice.TOKEN_ROWS]
    states = {
        "model": parts.model.model.diffusion_model.state_dict(),
        "clip": text,
        "vae": parts.vae.first_stage_model.state_dict(),
    }
    save_file({f"{p}.{k}": v.half().contiguous() for p, state in states.items() for k, v in state.items()}, WEIGHTS)


def main() -> None:
    torch.manual_seed(0)
    rng = Random(0)
    write_dataset()
    parts = practice.build({})
    with differentiable_kernels():
        train_vae(parts.vae.first_stage_model, rng)
        train_model(parts, rng)
    save(parts)
