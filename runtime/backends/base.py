"""What a backend provides. These defaults are plain PyTorch, and suit any accelerator."""

from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor


class Backend:
    is_accelerator = True
    has_unified_memory = False  # whether the accelerator's memory is the computer's RAM
    has_complex_numbers = False
    fused_adamw_can_skip = False  # whether fused AdamW skips a non-finite step without the host's help
    rotation_groups: tuple[int, ...] = (256, 64, 16)  # for int8, by preference. Fused kernels take only 256.

    def can_compile(self) -> bool:
        """Whether the compiler that Inductor needs for this device is installed."""
        return False

    def process_group_backend(self) -> str:
        """The `torch.distributed` backend that sums gradients over ranks."""
        return "gloo"

    def free_bytes_by_driver(self, device: torch.device) -> int | None:
        """Free memory with other programs counted in, or None if the driver cannot be asked."""
        return None

    def kernel_overrides(self) -> AbstractContextManager[None]:
        """Replaces some of PyTorch's own kernels with faster ones, for the length of a run."""
        return nullcontext()

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """`x @ weight.T + bias` for x [tokens, in] and weight [out, in]. Autograd may not see it."""
        return F.linear(x, weight, bias)

    def transpose(self, matrix: Tensor) -> Tensor:
        """A small matrix's transpose, laid out as `linear` likes its weight."""
        return matrix.T

    def prefers_transposed_gradient(self, outputs: int, inputs: int) -> bool:
        """Whether the gradient of an [outputs, inputs] weight is quicker to compute as its transpose."""
        return False

    def weight_gradient(self, grad_output: Tensor, x: Tensor) -> Tensor:
        """[out, in], from grad_output [tokens, out] and x [tokens, in]."""
        if self.prefers_transposed_gradient(grad_output.shape[1], x.shape[1]):
            return self.linear(x.T, grad_output.T).T
        return self.linear(grad_output.T, x.T)

    def add_product(self, y: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """`y + left @ right`, which may overwrite y. Autograd may not see it."""
        if torch.compiler.is_compiling():
            return y + self.linear(left, right.T)  # the compiler fuses the sum into whatever reads it next
        return y.addmm_(left, right)

    def add_block_diagonal(self, x: Tensor, blocks: Tensor, offset: Tensor) -> Tensor | None:
        """`x + x @ block_diag(blocks).T - offset` in one differentiable kernel, or None if there is none.

        x is [tokens, channels], blocks [count, size, size] and offset [channels].
        """
        return None

    def tokens_at_a_time(self, tokens: int, width: int) -> int:
        """For an 8-bit product, whose tokens have so many values at most."""
        return tokens
