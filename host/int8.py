"""comfy-kitchen's int8 kernels. They are fused on CUDA with no compiler, and plain PyTorch elsewhere."""

from importlib.metadata import version

import comfy_kitchen
import torch
from comfy_kitchen.tensor import TensorWiseINT8Layout
from torch import Tensor

from ..runtime.backends import backend_for


class KitchenInt8:
    """The `Int8Kernels` of one network."""

    def __init__(self) -> None:
        self._inverse_rotations: dict[tuple[int, torch.dtype], Tensor] = {}

    def quantise(self, weight: Tensor, group: int) -> tuple[Tensor, Tensor]:
        codes, stored = TensorWiseINT8Layout.quantize(weight, per_channel=True, convrot=True, convrot_groupsize=group)
        return codes, stored.scale

    def linear(self, x: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None, group: int) -> Tensor:
        if not len(x):  # an expert that no token has chosen
            return x.new_empty(0, len(codes))
        rotation = {"convrot": True, "convrot_groupsize": group} if group else {}
        codes = codes.contiguous()
        parts = x.split(backend_for(x.device).tokens_at_a_time(len(x), width=max(codes.shape)))
        outputs = [
            comfy_kitchen.int8_linear(part, codes, scales, bias, out_dtype=x.dtype, **rotation) for part in parts
        ]
        # The plain kernel returns a view, which autograd would not let a base LoRA or the model overwrite.
        return outputs[0].detach() if len(outputs) == 1 else torch.cat(outputs)

    def rotate_back(self, rotated: Tensor, group: int) -> Tensor:
        key = group, rotated.dtype
        if key not in self._inverse_rotations:
            self._inverse_rotations[key] = _inverse_rotation(group).to(rotated)
        groups = rotated.reshape(-1, group)
        return backend_for(rotated.device).linear(groups, self._inverse_rotations[key].T).view(rotated.shape)

    def release(self) -> None:
        self._inverse_rotations.clear()


def _inverse_rotation(group: int) -> Tensor:
    """What dequantising makes of the identity."""
    identity = torch.eye(group, dtype=torch.int8)
    return torch.ops.comfy_kitchen.dequantize_int8_convrot_weight(identity, torch.ones(group, 1), group)


def describe_kernels(device: torch.device) -> str:
    """Which of comfy-kitchen's backends multiplies on this device."""
    x = torch.empty(32, 256, device=device)
    arguments = {"x": x, "weight": x.to(torch.int8), "weight_scale": x[0, :1], "out_dtype": x.dtype}
    backend = comfy_kitchen.registry.get_capable_backend("int8_linear", arguments)
    return f"comfy-kitchen {version('comfy-kitchen')}, {backend} backend"
