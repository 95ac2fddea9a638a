"""Any CPU."""

import os
import shutil

from torch import Tensor

from .base import Backend


class CPUBackend(Backend):
    is_accelerator = False
    has_complex_numbers = True
    fused_adamw_can_skip = True
    rotation_groups = (64, 16)  # unfused, rotating in groups of 256 can take as long as the product

    def can_compile(self) -> bool:
        default = "cl" if os.name == "nt" else "g++"
        return shutil.which(os.environ.get("CXX") or default) is not None

    def transpose(self, matrix: Tensor) -> Tensor:
        return matrix.T.contiguous()  # MKL is slow on a transposed view

    def prefers_transposed_gradient(self, outputs: int, inputs: int) -> bool:
        return outputs > inputs  # `linear` copies its first operand, so that should be the narrower one

    def tokens_at_a_time(self, tokens: int, width: int) -> int:
        return max(64, 2**22 // width)  # unfused, it makes a dozen temporaries, and large ones are paged in anew
