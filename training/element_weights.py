"""How much each value of a latent counts in the loss, where they do not all count alike."""

import torch
from torch import Tensor

from ..dataset.data import Sample, is_denoised


def element_weights(sample: Sample) -> Tensor | None:
    """In the latent's shape without its batch axis, or None if all are 1.

    With them, the mean over the latent is the mean over its video plus the mean over its audio, which has far fewer
    values. What the model is given has no loss, and neither has the audio of a silent sample.
    """
    if sample.streams is None and sample.denoise_mask is None:
        return None
    shape = sample.latent.shape
    is_learnt = torch.ones(shape) if sample.denoise_mask is None else is_denoised(sample.denoise_mask).float()
    sizes = [stream.numel() for stream in sample.streams or [shape]]
    video, *audio = [part * sum(sizes) / part.sum().clamp(min=1) for part in is_learnt.flatten().split(sizes)]
    if sample.is_silent:
        audio = [torch.zeros_like(part) for part in audio]
    return torch.cat([video, *audio]).view(shape[1:])
