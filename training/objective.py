"""The loss: the same code for every model."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..dataset.data import Sample
from ..host.denoiser import Conditions, Denoiser, Prediction
from ..host.device import upload
from .element_weights import element_weights
from .families import Family
from .noise import adaptive_strength, offset_noise, with_coarser_scales
from .settings import LossSettings
from .sigmas import SigmaDistribution

type Outputs = Sequence[Tensor | None]  # a prediction for each sample of a micro-batch whose target needs one


class Teacher(NamedTuple):
    """The base model's prediction for a sample, and its share in a target."""

    share: float
    sample: Sample


@dataclass(frozen=True)
class NoisedSample:
    """A sample with the noise that it gets in this step. Tensors have a batch axis of one."""

    sample: Sample
    noise: Tensor
    sigma: float
    weight: float  # its share of the batch's loss
    strength: float = 1  # of the adapter; a slider also trains at -1
    teachers: tuple[Teacher, ...] = ()  # if any, these make the target in place of the true one. Shares add up to 1.
    unconditional: Sample | None = None  # the sample with the empty prompt, if the loss preserves guidance


class Objective:
    def __init__(
        self,
        denoiser: Denoiser,
        settings: LossSettings,
        family: Family,
        distilled_cfg: float = 1,
        encode_text: Callable[[Sample], Sample] | None = None,
    ) -> None:
        """If the text encoder trains, `encode_text` gives a sample its conditioning anew, with gradients."""
        self.settings = settings
        self.distilled_cfg = distilled_cfg
        self._denoiser = denoiser
        self._encode_text = encode_text or (lambda sample: sample)
        self._sigmas = SigmaDistribution(settings, denoiser.schedule, family)
        # A model with a guidance input is asked for as much guidance as its target has.
        guidance = family.guidance * distilled_cfg if settings.guidance < 0 else settings.guidance
        self._guidance = None if settings.bypass_guidance else guidance

    def loss(
        self, micro_batch: Sequence[NoisedSample], teacher_outputs: Outputs = (), unconditional_outputs: Outputs = ()
    ) -> Tensor:
        """This micro-batch's part of the batch's loss."""
        return self.losses(micro_batch, teacher_outputs, unconditional_outputs).sum()

    def losses(
        self, micro_batch: Sequence[NoisedSample], teacher_outputs: Outputs = (), unconditional_outputs: Outputs = ()
    ) -> Tensor:
        """[samples]. The outputs are the base model's for the teachers, and the adapted one's for the empty prompt."""
        outputs, targets = self.outputs_and_targets(micro_batch, unconditional_outputs)
        return self.compare(micro_batch, outputs, targets, teacher_outputs)

    def outputs_and_targets(
        self, micro_batch: Sequence[NoisedSample], unconditional_outputs: Outputs = ()
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Runs the model. Each tensor is [channels, *space]."""
        encoded = [replace(item, sample=self._encode_text(item.sample)) for item in micro_batch]
        outputs, targets = self._predict(encoded)
        guided_targets = map(self._guided, targets, unconditional_outputs or [None] * len(micro_batch))
        return list(outputs), list(guided_targets)

    def compare(
        self,
        micro_batch: Sequence[NoisedSample],
        outputs: Sequence[Tensor],
        targets: Sequence[Tensor],
        teacher_outputs: Outputs = (),
    ) -> Tensor:
        """The losses: [samples]."""
        losses = map(self._sample_loss, micro_batch, outputs, targets, teacher_outputs or [None] * len(micro_batch))
        return torch.stack(list(losses))

    def _guided(self, target: Tensor, unconditional: Tensor | None) -> Tensor:
        """Classifier-free guidance, with the true target in place of the prediction for the prompt."""
        if unconditional is None:
            return target
        return unconditional + self.distilled_cfg * (target - unconditional)

    def _sample_loss(self, item: NoisedSample, output: Tensor, target: Tensor, teacher: Tensor | None) -> Tensor:
        """The tensors are [channels, *space]. The teacher's output is the target, or else holds outside the mask."""
        settings = self.settings
        if teacher is not None and item.teachers:
            target = teacher
            teacher = None
        loss = self._distance(output, target)

        if item.sample.mask is not None:
            mask = upload(item.sample.mask, loss.device)  # [height, width]
            loss = loss * (mask + settings.outside_mask * (1 - mask))
            if teacher is not None:
                loss = loss + settings.preserve_outside_mask * (1 - mask) * self._distance(output, teacher)

        weights = element_weights(item.sample)
        if weights is not None:
            loss = loss * upload(weights, loss.device)

        weight = item.weight
        if settings.min_snr_gamma:
            weight *= self._denoiser.schedule.min_snr_weight(item.sigma, settings.min_snr_gamma)
        if settings.debiased_estimation:
            weight *= self._denoiser.schedule.debiased_weight(item.sigma)
        return loss.mean() * weight

    def _distance(self, output: Tensor, target: Tensor) -> Tensor:
        match self.settings.loss:
            case "MSE":
                return (output - target).square()
            case "L1":
                return (output - target).abs()
            case "Huber":
                return F.huber_loss(output, target, reduction="none", delta=self.settings.huber_delta)

    def _predict(self, micro_batch: Sequence[NoisedSample]) -> Prediction:
        """Conditions are prepared here, within the forward pass, since some models run layers for them."""
        latents, conditions = zip(*(self._model_inputs(item.sample) for item in micro_batch), strict=True)
        clean = torch.cat(latents)
        noise = upload(torch.cat([item.noise for item in micro_batch]), clean.device).view_as(clean)
        sigma = upload(torch.tensor([item.sigma for item in micro_batch]), clean.device)
        return self._denoiser.predict(clean, noise, sigma, conditions)

    def _model_inputs(self, sample: Sample) -> tuple[Tensor, Conditions]:
        clean = self._denoiser.clean_latent(sample)
        return clean, self._denoiser.conditions(sample, clean, self._guidance)

    # Prior preservation and sliders hold the model to what the base model predicts.

    def teachers(self, item: NoisedSample) -> tuple[Teacher, ...]:
        if item.teachers:
            return item.teachers
        if self.settings.preserve_outside_mask and item.sample.mask is not None:
            return (Teacher(1, item.sample),)
        return ()

    @torch.no_grad()
    def output(self, item: NoisedSample) -> Tensor:
        """The model's prediction: [channels, *space]."""
        return self._predict([item]).output[0]

    @torch.no_grad()
    def unconditional_output(self, item: NoisedSample) -> Tensor:
        """The prediction for the empty prompt, as the text encoder now reads that."""
        assert item.unconditional
        return self.output(replace(item, sample=self._encode_text(item.unconditional)))

    # Making and splitting batches.

    def noised(
        self, sample: Sample, rng: np.random.Generator, weight: float, quantile: float | None = None
    ) -> NoisedSample:
        """With `quantile`, the sigma is that one of its distribution, and not a random one."""
        settings = self.settings
        shape = self._denoiser.noise_shape(sample)
        noise = torch.from_numpy(rng.standard_normal(shape, np.float32))
        random_quantile = rng.random()  # always drawn, so that the draws after it stay the same
        if settings.noise_offset:
            noise += offset_noise(shape, self._offset_strength(sample), rng)
        if settings.multires_noise_iterations:
            scales = settings.multires_noise_iterations, settings.multires_noise_discount
            noise = with_coarser_scales(noise, sample.streams or [shape], *scales, rng)
        sigma = self.sigma_at(random_quantile if quantile is None else quantile, sample)
        return NoisedSample(sample, noise, sigma, weight)

    def _offset_strength(self, sample: Sample) -> float | Tensor:
        settings = self.settings
        if not settings.adaptive_noise_scale:
            return settings.noise_offset
        latent = self._denoiser.scaled_latent(sample)
        return adaptive_strength(latent, settings.noise_offset, settings.adaptive_noise_scale)

    def sigma_at(self, quantile: float, sample: Sample) -> float:
        shape = sample.streams[0] if sample.streams else sample.latent.shape
        return self._sigmas.sigma_at(quantile, math.prod(shape[2:]))

    def micro_batches(self, batch: Sequence[NoisedSample], limit: int) -> Iterator[list[NoisedSample]]:
        """Groups of at most `limit` samples that the model can run together."""
        if len(batch) == 1 or limit == 1:
            yield from ([item] for item in batch)
            return
        groups: list[tuple[Conditions, list[NoisedSample]]] = []  # each with its first sample's conditions
        for item in batch:
            with torch.no_grad():
                _, conditions = self._model_inputs(self._encode_text(item.sample))
            for first_conditions, group in groups:
                alike = group[0].noise.shape == item.noise.shape and group[0].strength == item.strength
                if alike and len(group) < limit and self._denoiser.can_batch(first_conditions, conditions):
                    group.append(item)
                    break
            else:
                groups.append((conditions, [item]))
        yield from (group for _, group in groups)
