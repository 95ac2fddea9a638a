"""What Graft reads of ComfyUI's MODEL, CLIP, VAE and CONDITIONING values."""

from typing import Any, Protocol, Self

import torch
from torch import Tensor

from ..dataset.data import ConditioningEntry

type Conditioning = list[ConditioningEntry]


class ModelPatcher(Protocol):
    """A MODEL: the network, and the patches that nodes have put on it."""

    model: Any
    load_device: torch.device

    def clone(self) -> Self: ...


class CLIP(Protocol):
    """One or more text encoders, with their tokenizer."""

    patcher: ModelPatcher


class VAE(Protocol):
    def decode(self, latent: Tensor) -> Tensor: ...
