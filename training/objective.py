"""The loss of a batch: the same code for every model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from ..dataset.data import Sample
from ..host.denoiser import Conditions, Denoiser
from .families import family_of


@dataclass(frozen=True)
class Noised:
    """A sample with its noise. Everything has a batch axis of one."""

    sample: Sample
    noise: Tensor
    sigma: float
    weight: float  # its share of the batch's loss


class Objective:
    def __init__(self, denoiser: Denoiser) -> None:
        self._denoiser = denoiser
        self._family = family_of(denoiser.lineage)

    def noised(self, sample: Sample, rng: np.random.Generator, weight: float, quantile: float | None = None) -> Noised:
        noise = torch.from_numpy(rng.standard_normal(tuple(sample.latent.shape), np.float32))
        return Noised(sample, noise, self.sigma_at(rng.random() if quantile is None else quantile, sample), weight)

    def sigma_at(self, quantile: float, sample: Sample) -> float:
        """Turns an even draw from 0 to 1 into a noise level."""
        denoiser, family = self._denoiser, self._family
        if denoiser.schedule == "discrete":
            return float(denoiser.sigmas[int(quantile * len(denoiser.sigmas))])
        if quantile < family.uniform_share:
            return max(quantile / family.uniform_share, 1e-3)
        normal = NormalDist().inv_cdf(max((quantile - family.uniform_share) / (1 - family.uniform_share), 1e-9))
        if denoiser.schedule == "continuous":
            return float(np.clip(math.exp(normal), float(denoiser.sigmas[0]), float(denoiser.sigmas[-1])))
        shape = sample.streams[0] if sample.streams else sample.latent.shape
        log_shift = family.log_shift(math.prod(shape[2:]))
        if log_shift is None or denoiser.has_sampling_node:
            log_shift = denoiser.log_shift
        return 1 / (1 + math.exp(-log_shift - family.spread * normal))

    def micro_batches(self, batch: Sequence[Noised], limit: int) -> Iterator[list[Noised]]:
        """Groups of at most `limit` samples that the model can run together."""
        if len(batch) == 1:
            yield list(batch)
            return
        groups: list[tuple[Conditions, list[Noised]]] = []
        for item in batch:
            with torch.no_grad():
                _, conditions = self._prepare(item)
            for first, group in groups:
                alike = len(group) < limit and group[0].noise.shape == item.noise.shape
                if alike and self._denoiser.can_batch(first, conditions):
                    group.append(item)
                    break
            else:
                groups.append((conditions, [item]))
        yield from (group for _, group in groups)

    def _prepare(self, item: Noised) -> tuple[Tensor, Conditions]:
        clean = self._denoiser.clean(item.sample)
        return clean, self._denoiser.conditions(item.sample, clean, self._family.guidance)

    def loss(self, group: Sequence[Noised]) -> Tensor:
        """One micro-batch's part of the batch's loss."""
        return self.losses(group).sum()

    def losses(self, group: Sequence[Noised]) -> Tensor:
        """Each sample's weighted loss. Conditions are prepared here, since some models run layers for them."""
        latents, conditions = zip(*map(self._prepare, group), strict=True)
        clean = torch.cat(latents)
        noise = torch.cat([item.noise for item in group]).to(clean.device).view_as(clean)
        sigma, weight = torch.tensor([(item.sigma, item.weight) for item in group]).T.contiguous().to(clean.device)
        error = self._denoiser.error(clean, noise, sigma, conditions)
        squares = error.square()
        if any(item.sample.mask is not None for item in group):
            masks = [torch.ones(clean.shape[-2:]) if i.sample.mask is None else i.sample.mask for i in group]
            squares = squares * torch.stack(masks).to(clean).view(-1, *[1] * (clean.ndim - 3), *clean.shape[-2:])
        return squares.flatten(1).mean(1) * weight
