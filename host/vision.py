"""What a CLIP_VISION sees in a picture, for scoring it."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .interfaces import require
from .protocols import ClipVision

_GRID = 4  # cells a side


class Features(NamedTuple):
    """Vectors of unit length, on the CPU."""

    subject: Tensor  # the pooled embedding: what the picture shows
    layout: Tensor  # the patch tokens, pooled over a grid: what it shows where


@torch.inference_mode()
def features_of(vision: ClipVision, square: Tensor) -> Features:
    """Of [side, side, 3]. This loads the model as ComfyUI does, so during a run call it inside `decoding`."""
    require("scoring")
    output = vision.encode_image(square[None], crop=True)

    embedding = output.image_embeds.float().cpu()
    subject = embedding.reshape(-1, embedding.shape[-1]).mean(0)  # SigLIP has one for each patch

    tokens = output.last_hidden_state[0].float().cpu()  # [tokens, channels]. Class and register tokens come first.
    side = math.isqrt(len(tokens))
    patches = F.normalize(tokens[-(side**2) :]).T.unflatten(1, (side, side))
    layout = F.adaptive_avg_pool2d(patches, _GRID).flatten()
    if not (subject.isfinite().all() and layout.isfinite().all()):
        raise ValueError("`clip_vision` gives values that are not finite. Start ComfyUI with --fp32-text-enc.")
    return Features(F.normalize(subject, dim=0), F.normalize(layout, dim=0))
