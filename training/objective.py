"""The loss of a batch: the same code for every model."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..dataset.data import Sample
from ..host.denoiser import Conditions, Denoiser
from ..host.device import upload
from .families import family_of
from .settings import LossSettings
from .sigmas import SigmaDistribution


@dataclass(frozen=True)
class Noised:
    """A sample with its noise. Everything has a batch axis of one."""

    sample: Sample
    noise: Tensor
    sigma: float
    weight: float  # its share of the batch's loss
    strength: float = 1  # of the adapter
    # In place of the true target: a weighted mean of the base model's predictions for these captions.
    teachers: tuple[tuple[float, Sample], ...] = ()


class Objective:
    def __init__(self, denoiser: Denoiser, settings: LossSettings) -> None:
        self._denoiser, self.settings = denoiser, settings
        self._levels = SigmaDistribution(settings, denoiser.schedule)
        self._guidance = family_of(denoiser.lineage).guidance if settings.guidance < 0 else settings.guidance
        self.reword: Callable[[Sample], Sample] = lambda sample: sample  # encodes anew, if the text encoder trains

    def noised(self, sample: Sample, rng: np.random.Generator, weight: float, quantile: float | None = None) -> Noised:
        shape = tuple(sample.latent.shape)
        noise, drawn = rng.standard_normal(shape, np.float32), rng.random()
        if offset := self.settings.noise_offset:
            noise += offset * rng.standard_normal((*shape[:2], *[1] * (len(shape) - 2)), np.float32)
        return Noised(
            sample, torch.from_numpy(noise), self.sigma_at(drawn if quantile is None else quantile, sample), weight
        )

    def sigma_at(self, quantile: float, sample: Sample) -> float:
        shape = sample.streams[0] if sample.streams else sample.latent.shape
        return self._levels.sigma_at(quantile, math.prod(shape[2:]))

    def micro_batches(self, batch: Sequence[Noised], limit: int) -> Iterator[list[Noised]]:
        """Groups of at most `limit` samples that the model can run together."""
        if len(batch) == 1 or limit == 1:
            yield from ([item] for item in batch)
            return
        groups: list[tuple[Conditions, list[Noised]]] = []
        for item in batch:
            with torch.no_grad():
                _, conditions = self._prepare(self.reword(item.sample))
            for first, group in groups:
                alike = (group[0].noise.shape, group[0].strength) == (item.noise.shape, item.strength)
                if alike and len(group) < limit and self._denoiser.can_batch(first, conditions):
                    group.append(item)
                    break
            else:
                groups.append((conditions, [item]))
        yield from (group for _, group in groups)

    def _prepare(self, sample: Sample) -> tuple[Tensor, Conditions]:
        clean = self._denoiser.clean(sample)
        return clean, self._denoiser.conditions(sample, clean, self._guidance)

    def _errors(self, group: Sequence[Noised]) -> Tensor:
        """Conditions are prepared here, since some models run layers for them."""
        latents, conditions = zip(*(self._prepare(item.sample) for item in group), strict=True)
        clean = torch.cat(latents)
        noise = upload(torch.cat([item.noise for item in group]), clean.device).view_as(clean)
        sigma = upload(torch.tensor([item.sigma for item in group]), clean.device)
        return self._denoiser.error(clean, noise, sigma, conditions)

    def teachers(self, item: Noised) -> tuple[tuple[float, Sample], ...]:
        holds_outside = self.settings.preserve_outside_mask and item.sample.mask is not None
        return item.teachers or (((1, item.sample),) if holds_outside else ())

    @torch.no_grad()
    def taught(self, item: Noised) -> Tensor | None:
        """The teachers' error. Call it with the adapters off. Predictions differ just as their errors do."""
        errors = [share * self._errors([replace(item, sample=sample)]) for share, sample in self.teachers(item)]
        return sum(errors[1:], errors[0])[0] if errors else None

    def loss(self, group: Sequence[Noised], taught: Sequence[Tensor | None] = ()) -> Tensor:
        """One micro-batch's part of the batch's loss."""
        return self.losses(group, taught).sum()

    def losses(self, group: Sequence[Noised], taught: Sequence[Tensor | None] = ()) -> Tensor:
        errors = self._errors([replace(item, sample=self.reword(item.sample)) for item in group])
        rows = zip(group, errors, taught or [None] * len(group), strict=True)
        return torch.stack([self._weighted(*row) for row in rows])

    def _weighted(self, item: Noised, error: Tensor, taught: Tensor | None) -> Tensor:
        settings = self.settings
        loss = self._penalty(error - taught if item.teachers and taught is not None else error)
        if item.sample.mask is not None:
            mask = upload(item.sample.mask, error.device)
            loss = loss * (mask + settings.outside_mask * (1 - mask))
            if taught is not None and not item.teachers:
                loss = loss + settings.preserve_outside_mask * (1 - mask) * self._penalty(error - taught)
        gamma = settings.min_snr_gamma
        return loss.mean() * (item.weight * (self._denoiser.schedule.min_snr_weight(item.sigma, gamma) if gamma else 1))

    def _penalty(self, error: Tensor) -> Tensor:
        if self.settings.loss == "Huber":
            return F.huber_loss(error, torch.zeros_like(error), reduction="none", delta=self.settings.huber_delta)
        return error.square() if self.settings.loss == "MSE" else error.abs()
