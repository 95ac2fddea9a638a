"""Tests a MODEL on its own device: its gradients, streaming, and the round trip through Load LoRA."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import practice
from ..adapters.export import export
from ..dataset.data import Data, Sample
from ..host import device as host_device
from ..host.lora import loader as lora
from ..host.patches import without_sampling_patches
from ..host.practice import load as load_practice
from ..host.progress import progress_bar
from ..host.sampling import denoise_model, encode_prompt
from ..host.weights import describe_weights
from ..offload.plan import gigabytes
from ..runtime.compiler import compiler_is_present
from ..runtime.eight_bit import device_multiplies
from ..training.context import TrainingContext
from ..training.gradients import gradient_of, perturbed, relative_error
from ..training.objective import Noised
from ..training.optimizers import KINDS, missing_package
from ..training.probe import Probe

type Line = tuple[str, bool]  # of the report, and whether it is good news

_RANK = 4
_SIDE = 128  # pixels, of the random picture
_GUIDANCE = 1.0
# Some models, such as Lens, round their timestep to the compute dtype. This one is exact in 16 bits, also times 1000.
_SIGMA = 0.5
_STAGES = 4


def run(model: Any, clip: Any, data: Data | None) -> Iterator[Line]:
    """With no model, it tests the practice model."""
    if model is None:
        parts = load_practice(practice.WEIGHTS)
        model, clip = parts.model, parts.clip
    bar = progress_bar()
    yield from ((line, True) for line in _machine(model.load_device))
    yield f"Model: {type(model.model.model_config).__name__}, {describe_weights(model)}", True
    model, left_out = without_sampling_patches(model)
    if left_out:
        yield f"Left out, as for sampling only: {', '.join(left_out)}", True
    sample = _smallest(data) if data else _random(model, clip)
    bar(1, _STAGES)

    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
        exact, slope_error = _in_fp32(model, sample)
    yield _verdict("Gradients", slope_error, 0.01, "from finite differences", "exact")
    bar(2, _STAGES)

    trial = _as_in_a_run(model, sample, exact)
    # Rounding adds up through the layers. A wrong kernel is off by far more than this.
    rounding = 1e-3 if trial.compute == torch.float32 else 0.25
    yield f"Plan: {trial.plan}", True
    if trial.compute != torch.float32:
        name = f"Gradients in {str(trial.compute).removeprefix('torch.')}"
        yield _verdict(name, relative_error(trial.gradient, exact), rounding, "from fp32")
    yield _verdict("Streaming", trial.streaming_error, rounding / 5, "from the plan's gradient, with the least memory")
    bar(3, _STAGES)

    loaded = denoise_model(lora.apply(model, None, trial.file)[0], sample, trial.noisy, trial.sigma, _GUIDANCE)
    # The loader rounds what it merges to the weights' own format. Little of that noise lies along the effect.
    effect = (trial.adapted - trial.plain).double()
    error = abs(float(((loaded - trial.adapted) * effect).sum() / effect.square().sum()))
    yield _verdict("Round trip", error, 0.25, "of the adapter's effect is lost or gained in Load LoRA")
    bar(_STAGES, _STAGES)


def _verdict(name: str, error: float, limit: float, meaning: str, word: str = "right") -> Line:
    good = error < limit
    return f"{name}: {word if good else 'WRONG'} ({error:.3%} {meaning}; the limit is {100 * limit:g}%)", good


def _machine(device: torch.device) -> Iterator[str]:
    kinds = {"int8": torch.int8, "fp8": torch.float8_e4m3fn}
    yield f"Device: {host_device.describe(device)}, with {gigabytes(host_device.free_bytes(device))} free"
    yield f"Compiler: {'yes' if compiler_is_present(device) else 'no (Triton for a GPU, C++ for a CPU)'}"
    yield f"8-bit products: {', '.join(n for n, kind in kinds.items() if device_multiplies(device, kind)) or 'no'}"
    yield f"Optimisers: {', '.join(kind for kind in KINDS if not missing_package(kind))}"


def _smallest(data: Data) -> Sample:
    example = min(data.examples, key=lambda example: example.variants[0].visual.size)
    variant = example.variants[0]
    return replace(variant.sample("the sample", variant.texts[0]), mask=None, first_frame_given=False)


def _random(model: Any, clip: Any) -> Sample:
    form = model.get_model_object("latent_format")
    side = min(max(_SIDE // form.spacial_downscale_ratio, 8), 32)
    shape = {1: (64,), 2: (side, side), 3: (1, side, side)}[form.latent_dimensions]
    latent = torch.randn(1, form.latent_channels, *shape, generator=torch.Generator().manual_seed(0))
    tokens, extras = encode_prompt(clip, "a red star")[0]
    return Sample("a random picture", latent, (tokens, extras))


def _prepare(context: TrainingContext, sample: Sample) -> list[Noised]:
    """New adapters and a memory plan, as a run has them. Returns the batch to test on."""
    context.attach("LoRA", _RANK, 0)
    item = replace(context.objective.noised(sample, np.random.default_rng(0), 1), sigma=_SIGMA)
    Probe(context, item, batch_size=1)
    return [item]


@torch.no_grad()
def _move(context: TrainingContext, change: Tensor) -> None:
    parameters = context.parameters()
    for parameter, part in zip(parameters, change.split([p.numel() for p in parameters]), strict=True):
        parameter.add_(part.float().view_as(parameter).to(parameter.device))


def _in_fp32(model: Any, sample: Sample) -> tuple[Tensor, float]:
    """The gradient, and its gap to finite differences."""
    with TrainingContext(model, torch.float32) as context:
        batch = _prepare(context, sample)
        with perturbed(context):
            gradient, losses = gradient_of(context, batch), []
            with torch.no_grad():
                rise = 1e-3 * context.objective.loss(batch).item()
                step = gradient * (rise / gradient.square().sum())  # should raise the loss by that much
                for multiple in (1, -2):
                    _move(context, multiple * step)
                    losses.append(context.objective.loss(batch).item())
    return gradient, abs((losses[0] - losses[1]) / (2 * rise) - 1)


@dataclass(frozen=True)
class _Trial:
    compute: torch.dtype
    plan: str
    gradient: Tensor
    streaming_error: float
    file: dict[str, Tensor]
    noisy: Tensor
    sigma: float
    plain: Tensor  # the prediction with no adapter
    adapted: Tensor


def _as_in_a_run(model: Any, sample: Sample, exact: Tensor) -> _Trial:
    """In the dtype that a run would compute in."""
    with TrainingContext(model) as context:
        batch, executor = _prepare(context, sample), context.executor
        (item,), summary, plan = batch, context.describe(), executor.plan
        noisy, sigma = item.noise.view_as(context.denoiser.clean(sample)), item.sigma

        @torch.no_grad()
        def predict() -> Tensor:
            latent, level = noisy.to(context.device), torch.tensor([sigma], device=context.device)
            conditions = context.denoiser.conditions(sample, latent, _GUIDANCE)
            return context.denoiser.denoise(latent, level, [conditions]).cpu()

        plain = predict()
        with perturbed(context):
            gradient = gradient_of(context, batch)
            executor.adopt(executor.tightest())
            streaming_error = relative_error(gradient_of(context, batch), gradient)
            executor.adopt(plan)
            # Along the gradient, a small change to the weights has an effect that stands out from their rounding.
            with torch.no_grad():
                _move(context, exact * (context.objective.loss(batch).item() / exact.square().sum()))
            file, adapted = export(context.adapters, torch.float32), predict()
        return _Trial(context.compute, summary, gradient, streaming_error, file, noisy, sigma, plain, adapted)
