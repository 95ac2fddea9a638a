"""Tests a MODEL on its own device: its gradients, streaming, and the round trip through Load LoRA."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import practice
from ..adapters.export import export
from ..dataset.data import Data, Sample
from ..host import device as host_device
from ..host.int8 import describe_kernels
from ..host.lora.loader import apply
from ..host.patches import without_sampling_patches
from ..host.practice import load as load_practice
from ..host.progress import progress_bar
from ..host.protocols import CLIP, ModelPatcher
from ..host.sampling import denoise_model, encode_prompt
from ..host.weights import describe_weights
from ..offload.plan import format_bytes
from ..runtime.backends import backend_for
from ..training.context import TrainingContext
from ..training.gradients import gradient_of, perturbed, relative_error
from ..training.model import TrainableModel, add_adapters
from ..training.objective import NoisedSample
from ..training.optimizers import OPTIMIZERS, optimizer_problem
from ..training.settings import TrainSettings
from ..training.tuning.probe import Probe

_SETTINGS = TrainSettings(algorithm="LoRA", rank=4)
_SIDE = 128  # pixels, of the random picture
_GUIDANCE = 1.0
# Some models, such as Lens, round their timestep to the compute dtype. This one is exact in 16 bits, also times 1000.
_SIGMA = 0.5
_STAGES = 4


class Finding(NamedTuple):
    """A line of the report."""

    text: str
    is_good: bool = True


@dataclass(frozen=True)
class _Trial:
    """What comes out in the dtype that a run would compute in."""

    dtype: torch.dtype
    plan: str
    gradient: Tensor
    streaming_error: float
    adapter_file: dict[str, Tensor]
    noisy: Tensor
    base_prediction: Tensor
    adapted_prediction: Tensor


def run(model: ModelPatcher | None, clip: CLIP | None, data: Data | None) -> Iterator[Finding]:
    """With no model, it tests the practice model."""
    if model is None:
        practice_model = load_practice(practice.WEIGHTS)
        model = practice_model.model
        clip = practice_model.clip
    progress = progress_bar()
    yield from map(Finding, _machine(model.load_device))
    yield Finding(f"Model: {type(model.model.model_config).__name__}, {describe_weights(model)}")
    model, sampling_patches = without_sampling_patches(model)
    if sampling_patches:
        yield Finding(f"Left out, as for sampling only: {', '.join(sampling_patches)}")
    sample = _smallest_sample(data) if data else _random_sample(model, clip)
    progress(1, _STAGES)

    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
        exact_gradient, slope_error = _gradient_in_fp32(model, sample)
    yield _verdict("Gradients", slope_error, 0.01, "from finite differences", praise="exact")
    progress(2, _STAGES)

    trial = _trial_as_in_a_run(model, sample, exact_gradient)
    # Rounding adds up through the layers. A wrong kernel is off by far more than this.
    rounding = 1e-3 if trial.dtype == torch.float32 else 0.25
    yield Finding(f"Plan: {trial.plan}")
    if trial.dtype != torch.float32:
        name = f"Gradients in {str(trial.dtype).removeprefix('torch.')}"
        yield _verdict(name, relative_error(trial.gradient, exact_gradient), rounding, "from fp32")
    yield _verdict("Streaming", trial.streaming_error, rounding / 5, "from the plan's gradient, with the least memory")
    progress(3, _STAGES)

    error = _round_trip_error(model, sample, trial)
    yield _verdict("Round trip", error, 0.25, "of the adapter's effect is lost or gained in Load LoRA")
    progress(_STAGES, _STAGES)


def _verdict(name: str, error: float, limit: float, meaning: str, praise: str = "right") -> Finding:
    is_good = error < limit
    word = praise if is_good else "WRONG"
    return Finding(f"{name}: {word} ({error:.3%} {meaning}; the limit is {100 * limit:g}%)", is_good)


def _machine(device: torch.device) -> list[str]:
    backend = backend_for(device)
    optimizers = [name for name in OPTIMIZERS if not optimizer_problem(name)]
    return [
        f"Device: {host_device.describe(device)}, with {format_bytes(host_device.free_bytes(device))} free",
        f"Compiler: {'yes' if backend.can_compile() else 'no (Triton for a GPU, C++ for a CPU)'}",
        f"8-bit products: {describe_kernels(device)}",
        f"Optimisers: {', '.join(optimizers)}",
    ]


def _smallest_sample(data: Data) -> Sample:
    example = min(data.examples, key=lambda example: example.variants[0].visual.size)
    variant = example.variants[0]
    return replace(variant.sample("the sample", variant.texts[0]), mask=None, denoise_mask=None)


def _random_sample(model: ModelPatcher, clip: CLIP | None) -> Sample:
    assert clip is not None
    latent_format = model.get_model_object("latent_format")
    side = min(max(_SIDE // latent_format.spacial_downscale_ratio, 8), 32)
    shape = {1: (64,), 2: (side, side), 3: (1, side, side)}[latent_format.latent_dimensions]
    latent = torch.randn(1, latent_format.latent_channels, *shape, generator=torch.Generator().manual_seed(0))
    embedding, extras = encode_prompt(clip, "a red star")[0]
    return Sample("a random picture", latent, (embedding, extras))


@contextmanager
def _prepared(
    patcher: ModelPatcher, sample: Sample, dtype: torch.dtype | None = None
) -> Iterator[tuple[TrainableModel, NoisedSample]]:
    """With new adapters and a memory plan, as a run has them."""
    with TrainingContext(patcher, _SETTINGS, dtype=dtype) as context:
        add_adapters(context, _SETTINGS)
        model = TrainableModel(context, _SETTINGS)
        item = replace(model.objective.noised(sample, np.random.default_rng(0), weight=1), sigma=_SIGMA)
        Probe(model, item, batch_size=1).plan_memory()
        yield model, item


@torch.no_grad()
def _loss(model: TrainableModel, item: NoisedSample) -> float:
    return model.objective.loss([item]).item()


@torch.no_grad()
def _move(model: TrainableModel, change: Tensor) -> None:
    """Adds one flat vector to all the parameters."""
    parameters = model.parameters()
    pieces = change.split([parameter.numel() for parameter in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        parameter.add_(piece.float().view_as(parameter).to(parameter.device))


def _gradient_in_fp32(patcher: ModelPatcher, sample: Sample) -> tuple[Tensor, float]:
    """The gradient, and its relative gap to a central difference of the loss."""
    with _prepared(patcher, sample, torch.float32) as (model, item), perturbed(model):
        gradient = gradient_of(model, [item])
        rise = 1e-3 * _loss(model, item)
        step = gradient * (rise / gradient.square().sum())  # should raise the loss by that much
        _move(model, step)
        loss_ahead = _loss(model, item)
        _move(model, -2 * step)
        loss_behind = _loss(model, item)
    return gradient, abs((loss_ahead - loss_behind) / (2 * rise) - 1)


@torch.no_grad()
def _denoised(context: TrainingContext, sample: Sample, noisy: Tensor) -> Tensor:
    noisy = noisy.to(context.device)
    sigma = torch.tensor([_SIGMA], device=context.device)
    conditions = context.denoiser.conditions(sample, noisy, _GUIDANCE)
    return context.denoiser.denoise(noisy, sigma, [conditions]).cpu()


def _trial_as_in_a_run(patcher: ModelPatcher, sample: Sample, exact_gradient: Tensor) -> _Trial:
    with _prepared(patcher, sample) as (model, item):
        context = model.context
        executor = model.network.executor
        plan = executor.plan
        noisy = item.noise.view_as(context.denoiser.clean_latent(sample))
        base_prediction = _denoised(context, sample, noisy)

        with perturbed(model):
            gradient = gradient_of(model, [item])
            executor.follow_memory_plan(executor.tightest_memory_plan())
            streamed_gradient = gradient_of(model, [item])
            executor.follow(plan)

            # Along the gradient, a small change to the weights has an effect that stands out from their rounding.
            _move(model, exact_gradient * (_loss(model, item) / exact_gradient.square().sum()))
            return _Trial(
                dtype=context.dtype,
                plan=model.describe(),
                gradient=gradient,
                streaming_error=relative_error(streamed_gradient, gradient),
                adapter_file=export(model.network.adapters, torch.float32),
                noisy=noisy,
                base_prediction=base_prediction,
                adapted_prediction=_denoised(context, sample, noisy),
            )


def _round_trip_error(model: ModelPatcher, sample: Sample, trial: _Trial) -> float:
    """The loader rounds what it merges to the weights' own format. Little of that noise lies along the effect."""
    with_adapter, _ = apply(model, None, trial.adapter_file)
    loaded = denoise_model(with_adapter, sample, trial.noisy, _SIGMA, _GUIDANCE)
    effect = (trial.adapted_prediction - trial.base_prediction).double()
    return abs(float(((loaded - trial.adapted_prediction) * effect).sum() / effect.square().sum()))
