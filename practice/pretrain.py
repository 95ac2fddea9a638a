"""Makes the practice model and its dataset from nothing: `python scripts/dev.py pretrain`."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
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
from ..host.protocols import CLIP
from ..runtime.mutation import guarded
from . import DATASET, WEIGHTS, pictures

VAE_STEPS = 10000
MODEL_STEPS = 10000
PICTURES = 24000  # that the diffusion model is trained on

_LEARNING_RATE = 2e-3
_WARMUP_STEPS = 100
_EMA_DECAY = 0.99
_VAE_CROP = 32  # pixels
_ENCODE_BATCH_SIZE = 16
_MODEL_BATCH_SIZE = 24
_CAPTION_DROPOUT = 0.08


def main() -> None:
    torch.manual_seed(0)
    rng = Random(0)
    write_dataset()
    parts = practice.build({})
    with differentiable_kernels():
        train_vae(parts.vae.first_stage_model, rng)
        train_model(parts, rng)
    save(parts)


def write_dataset() -> None:
    """Three toadstools on each background, with their captions."""
    rng = Random(0)
    DATASET.mkdir(exist_ok=True)
    for index, background in enumerate(list(pictures.BACKGROUNDS) * 3):
        pictures.toadstool(rng, background).save(DATASET / f"{index:02}.png", optimize=True)
        (DATASET / f"{index:02}.txt").write_text(f"a toadstool on {background}\n", encoding="utf-8")


def train_vae(autoencoder: Any, rng: Random) -> None:
    def crop_offset() -> int:
        """At either edge, or anywhere between."""
        last = pictures.SIZE - _VAE_CROP
        return rng.choice([0, last, rng.randrange(last)])

    def loss_of_batch() -> Tensor:
        subject, _ = pictures.known(rng)
        clutter = [pictures.clutter(rng) for _ in range(5)]
        top = crop_offset()
        left = crop_offset()
        crops = pixels([subject, *clutter])[:, :, top : top + _VAE_CROP, left : left + _VAE_CROP].contiguous()

        latent = autoencoder.encode(crops).float()  # [batch, channels, height, width]
        # Noise makes the decoder tolerate the errors of a small diffusion model.
        decoded = autoencoder.decode(latent + 0.1 * torch.randn_like(latent)).float()
        # The latent format has no shift or scale, so the latents themselves need zero mean and unit variance.
        mean_penalty = latent.mean((0, 2, 3)).square().mean()
        variance_penalty = (latent.square().mean() - 1).abs()
        return F.l1_loss(decoded, crops) + F.mse_loss(decoded, crops) + 0.01 * (mean_penalty + variance_penalty)

    initialise(autoencoder)
    fit("VAE", autoencoder, VAE_STEPS, loss_of_batch)


def train_model(parts: practice.PracticeModel, rng: Random) -> None:
    """Train the diffusion model and the text encoder together, by flow matching."""
    flux = parts.model.model.diffusion_model
    text_encoder = _text_encoder(parts.clip)
    images, captions = zip(*(pictures.known(rng) for _ in range(PICTURES)), strict=True)
    latents = _encode(parts.vae.first_stage_model, images)
    token_ids = _tokenize(parts.clip, ["", *captions])  # row 0 is the empty caption

    initialise(flux)
    initialise(text_encoder)
    # The token table stays random, so that a word that pretraining never saw is as distinct as any other.
    table = text_encoder.get_parameter(practice.TOKEN_TABLE).requires_grad_(False)
    vocabulary_size, width = table.shape
    table.copy_(practice.full_token_table(torch.randn(practice.TOKEN_ROWS, width), vocabulary_size))

    def loss_of_batch() -> Tensor:
        indices = torch.randint(PICTURES, (_MODEL_BATCH_SIZE,))
        clean = latents[indices]
        noise = torch.randn_like(clean)
        has_caption = torch.rand(_MODEL_BATCH_SIZE) > _CAPTION_DROPOUT
        context = text_encoder(token_ids[torch.where(has_caption, indices + 1, 0)])[0]
        # Logit-normal with a shift of 3. Shapes are decided at high sigmas, so most of the training goes there.
        sigma = torch.sigmoid(1.3 * torch.randn(_MODEL_BATCH_SIZE) + math.log(3))
        noisy = torch.lerp(clean, noise, sigma.view(-1, 1, 1, 1))
        target = noise - clean
        return F.mse_loss(flux(noisy, sigma, context).float(), target)

    fit("model", nn.ModuleList([flux, text_encoder]), MODEL_STEPS, loss_of_batch)


def save(parts: practice.PracticeModel) -> None:
    text_state = _text_encoder(parts.clip).state_dict()
    text_state[practice.TOKEN_TABLE] = text_state[practice.TOKEN_TABLE][: practice.TOKEN_ROWS]
    states = {
        "model": parts.model.model.diffusion_model.state_dict(),
        "clip": text_state,
        "vae": parts.vae.first_stage_model.state_dict(),
    }
    tensors = {}
    for prefix, state in states.items():
        for key, value in state.items():
            tensors[f"{prefix}.{key}"] = value.half().contiguous()
    save_file(tensors, WEIGHTS)


def _text_encoder(clip: CLIP) -> nn.Module:
    return clip.cond_stage_model.get_submodule("clip_l.transformer")


def pixels(images: Iterable[Image.Image]) -> Tensor:
    """[batch, 3, height, width] in -1..1."""
    channels_last = torch.from_numpy(np.stack([np.asarray(image) for image in images]))
    return channels_last.movedim(-1, 1).contiguous() / 127.5 - 1


def _encode(autoencoder: Any, images: Sequence[Image.Image]) -> Tensor:
    """Latents [images, channels, height, width]."""
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        return torch.cat([autoencoder.encode(pixels(batch)).float() for batch in batched(images, _ENCODE_BATCH_SIZE)])


def _tokenize(clip: CLIP, captions: Iterable[str]) -> Tensor:
    """Token ids [captions, tokens]."""
    rows = [clip.tokenize(caption)["l"][0] for caption in captions]
    token_ids = torch.tensor([[token for token, _emphasis in row] for row in rows])
    used = token_ids.unique()
    assert len((used % practice.TOKEN_ROWS).unique()) == len(used), "two words share a row of the token table"
    return token_ids


def initialise(network: nn.Module) -> None:
    """ComfyUI's layers start with empty weights. Modulation and the final layer start at zero, as in DiT."""
    network.requires_grad_()
    for name, parameter in network.named_parameters():
        if name.endswith("bias") or "mod" in name or name.startswith("final_layer"):
            nn.init.zeros_(parameter)
        elif parameter.ndim == 1:  # the scale of a norm
            nn.init.ones_(parameter)
        else:
            fan_in = parameter[0].numel()
            nn.init.normal_(parameter, std=0.7 * fan_in**-0.5)


def fit(name: str, network: nn.Module, steps: int, loss_of_batch: Callable[[], Tensor]) -> None:
    """Train the network, and leave it frozen at the moving average of its weights."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizers = _optimizers(parameters)
    weights = [parameter.detach() for parameter in parameters]
    averages = [weight.clone() for weight in weights]
    update_averages = get_ema_multi_avg_fn(_EMA_DECAY)

    bar = trange(steps, desc=name, mininterval=30)
    for step in bar:
        with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH), guarded():
            loss = loss_of_batch()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = _learning_rate(step, steps)
            optimizer.step()
            optimizer.zero_grad()
        update_averages(averages, weights, step)
        bar.set_postfix(loss=loss.item(), refresh=False)

    for parameter, average in zip(parameters, averages, strict=True):
        parameter.requires_grad_(False).copy_(average)


def _optimizers(parameters: list[nn.Parameter]) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, and AdamW for the rest."""

    def is_hidden_matrix(parameter: Tensor) -> bool:
        return parameter.ndim == 2 and min(parameter.shape) >= 128

    matrices = [parameter for parameter in parameters if is_hidden_matrix(parameter)]
    rest = [parameter for parameter in parameters if not is_hidden_matrix(parameter)]
    adamw = torch.optim.AdamW(rest, _LEARNING_RATE, betas=(0.9, 0.98), weight_decay=0, fused=True)
    if not matrices:
        return [adamw]
    return [adamw, torch.optim.Muon(matrices, _LEARNING_RATE, weight_decay=0.01, adjust_lr_fn="match_rms_adamw")]


def _learning_rate(step: int, steps: int) -> float:
    """A linear warm-up, a plateau, and a linear decay to zero over the second half."""
    warmup = (step + 1) / _WARMUP_STEPS
    decay = 2 * (1 - step / steps)
    return _LEARNING_RATE * min(warmup, 1, decay)
