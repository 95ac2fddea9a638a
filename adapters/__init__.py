"""The adapter algorithms, the layers that they go on, and the files that they become. Plain PyTorch."""

from . import lora, loha, lokr, oft, dora, boft  # noqa: F401, I001  (each registers itself; this is the order of the menu)
from .base import ALGORITHMS, Adapter, Layer, default_learning_rate

__all__ = ["ALGORITHMS", "Adapter", "Layer", "default_learning_rate"]
