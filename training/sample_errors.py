"""What a step tells about each of its samples, apart from the gradient."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..dataset.losses.history import CHANNEL_GROUPS
from ..host.device import upload
from .element_weights import element_weights
from .objective import NoisedSample


class SampleError(NamedTuple):
    """It holds none of the sample's tensors, so that many can wait to be read from the device together."""

    keys: tuple[str, str]  # the sample's
    sigma: float
    size: int  # the latent's number of values
    values: Tensor  # on the device: the mean squared error, and then the mean error in each group of channels


@torch.no_grad()
def sample_error(item: NoisedSample, output: Tensor, target: Tensor) -> SampleError:
    """The tensors are [channels, *space]. The means are over what is learnt, so a mask's area does not count."""
    sample = item.sample
    error = (output - target).float()
    weights = torch.ones_like(error)
    for factor in (sample.mask, element_weights(sample)):
        if factor is not None:
            weights *= upload(factor, error.device)

    weighted = error * weights / weights.mean()
    squared = (weighted * error).mean()
    by_channel = weighted.flatten(1).mean(1)
    by_group = F.adaptive_avg_pool1d(by_channel[None], CHANNEL_GROUPS)[0]
    return SampleError(sample.keys, item.sigma, error.numel(), torch.cat([squared[None], by_group]))
