"""What every weight format provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from ..backends import backend_for
from ..custom_ops import HasCustomOps, custom_op

FILE_FORMATS: list[type["FrozenWeight"]] = []  # those that `read_weight` tries


class FrozenWeight(HasCustomOps, ABC):
    """A weight that is never trained. It stays as it is stored, and is dequantised anew at each use.

    A subclass that is declared with `register=True` is tried on each weight of a loaded model.
    """

    rounds_activations: ClassVar[bool] = False  # whether `matmul` is less exact than `exact_matmul`
    rotation_group = 0  # above 0, `tensors` are int8 codes and scales, rotated in groups of this size

    def __init_subclass__(cls, register: bool = False) -> None:
        super().__init_subclass__()
        if register:
            FILE_FORMATS.append(cls)

    def __init__(self, shape: Sequence[int], tensors: Sequence[Tensor]) -> None:
        """`tensors` are all that is stored, such as codes and scales. They must be plain, so that they can stream."""
        super().__init__()
        self.shape = tuple(shape)  # of the dense weight: [out, in, *kernel]
        self.tensors = list(tensors)  # these stay where ComfyUI loaded them
        self._fetch: Callable[[], Sequence[Tensor]] = self.tensors.copy

    @classmethod
    def read(cls, module: nn.Module, tensor: Tensor) -> Self | None:
        """`tensor`, which is the module's weight or bias, if it is in this format."""
        return None

    @abstractmethod
    def dequantise(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        """The dense weight, from copies of `self.tensors` that may be on any device."""

    # Where the weight comes from. The block streamer decides that, and may change it between steps.

    @property
    def resident_bytes(self) -> int:
        """What `keep_on` takes on the device."""
        return sum(tensor.nbytes for tensor in self.tensors)

    def keep_on(self, device: torch.device) -> None:
        """Holds a copy on the device."""
        self._fetch = [tensor.to(device) for tensor in self.tensors].copy

    def stream_from(self, fetch: Callable[[], Sequence[Tensor]]) -> None:
        """Asks for the tensors at each use. They are valid until another block's are asked for."""
        self.unload()
        self._fetch = fetch

    def unload(self) -> None:
        """Drops the copy on the device."""
        self._fetch = self.tensors.copy

    def fetch(self) -> Sequence[Tensor]:
        return self._fetch()

    def dense(self, dtype: torch.dtype) -> Tensor:
        """For use at once: it may lie in a streaming buffer. It may also be the stored weight, so never write to it."""
        return self.dequantise(self._fetch(), dtype)

    # The products. Autograd sees none of them, and a kernel's axes count as inputs.

    def matmul(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """`x @ W.T + bias`: [tokens, in] to [tokens, out]. A format with a kernel of its own overrides this.

        The compiler traces an override, so that may call `fetch` only inside a `@custom_op` method.
        """
        return self.exact_matmul(x, bias)

    def matmul_backward(self, grad_output: Tensor) -> Tensor:
        """`grad_output @ W`: [tokens, out] to [tokens, in]."""
        return self.exact_matmul_backward(grad_output)

    @custom_op(lambda self, x, bias=None: (x.shape[0], self.shape[0]))
    def exact_matmul(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if bias is not None:
            bias = bias.to(x.dtype)
        return backend_for(x.device).linear(x, self.dense(x.dtype).flatten(1), bias)

    @custom_op(lambda self, grad_output: (grad_output.shape[0], math.prod(self.shape[1:])))
    def exact_matmul_backward(self, grad_output: Tensor) -> Tensor:
        weight = self.dense(grad_output.dtype).flatten(1)
        return backend_for(grad_output.device).linear(grad_output, weight.T)

    @custom_op(lambda self, delta: self.shape)
    def plus(self, delta: Tensor) -> Tensor:
        """`W + delta`, as a new tensor."""
        return self.dense(delta.dtype) + delta
