"""The formats that a frozen weight can be in: one small class each.

To read a new one, write a subclass of `FrozenWeight` with `read` and `dequantise` and `register=True`, and import
its file here.
"""

from torch import Tensor, nn

from . import gguf as gguf  # each registers itself on import
from .base import FILE_FORMATS, FrozenWeight
from .dense import DenseWeight
from .quantised import QuantisedWeight

__all__ = ["DenseWeight", "FrozenWeight", "read_weight"]


def read_weight(module: nn.Module, tensor: Tensor) -> FrozenWeight:
    """A weight or bias of a loaded module, in the first format that recognises it."""
    # The last two take whole kinds of tensor, so the more particular formats go first.
    formats: list[type[FrozenWeight]] = [*FILE_FORMATS, QuantisedWeight, DenseWeight]
    for weight_format in formats:
        weight = weight_format.read(module, tensor)
        if weight is not None:
            return weight
    raise ValueError(
        f"This model holds its weights as {type(tensor).__name__} of {tensor.dtype}, a format that Graft cannot "
        "read. Train on the same model's fp8, GGUF or bf16 file."
    )
