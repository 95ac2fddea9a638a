"""Frozen weights held in 8 bits, and products with them that run in 8 bits too."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .kernels import add_product, multiply_codes
from .layers import FrozenLayer, cast

OUTLIERS = 16  # channels of each input that stay out of the 8-bit product
_FP8 = torch.float8_e4m3fn
_LARGEST = {torch.int8: 127, _FP8: 448}


def _widen(parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    codes, scales = parts
    return codes.to(dtype).mul_(scales.to(dtype))


def _to_int8(weight: Tensor, compute: torch.dtype) -> list[Tensor]:
    """With a scale for each output, int8 is closer to a weight than fp8 is."""
    scales = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True) / 127
    scales = scales.to(compute).clamp(min=torch.finfo(compute).tiny)
    return [(weight / scales).round_().clamp_(-127, 127).to(torch.int8), scales]


def narrow(layer: FrozenLayer, compute: torch.dtype) -> None:
    """Hold a 16- or 32-bit weight as int8."""
    if layer.expand is cast and layer.parts[0].itemsize > 1:
        layer.parts, layer.expand = _to_int8(layer.parts[0].float(), compute), _widen


def device_multiplies(device: torch.device, kind: torch.dtype) -> bool:
    try:
        codes = torch.ones(32, 32, device=device).to(kind)
        return multiply_codes(codes, codes)[0, 0].item() == 32
    except (RuntimeError, TypeError):  # a Mac may lack the dtype itself
        return False


def formats(layer: FrozenLayer) -> list[torch.dtype]:
    """Those that this layer could multiply in. A 4-bit weight stays as it is, since it would double in size."""
    stored = sum(part.nbytes for part in layer.parts)
    if (
        layer.convolution
        or layer.pieces
        or any(size % 16 for size in layer.shape)
        or stored < layer.shape[0] * layer.shape[1]
    ):
        return []
    is_fp8 = layer.parts[0].dtype == _FP8 and all(part.numel() == 1 for part in layer.parts[1:]) and not layer.patched
    return [torch.int8, _FP8] if is_fp8 else [torch.int8]


def convert(layer: FrozenLayer, kind: torch.dtype, compute: torch.dtype) -> None:
    if kind == _FP8:  # as it is
        codes, scale = [*layer.parts, torch.ones(())][:2]
        layer.parts = [codes, scale.float().reshape(1, 1).repeat(len(codes), 1)]
    elif layer.expand is not _widen:
        layer.parts = _to_int8(layer.expand(layer.parts, torch.float32), compute)
    layer.expand, layer.scales, layer.eight_bit = _widen, layer.parts[1].flatten().float(), product


def product(layer: FrozenLayer, x: Tensor, transposed: bool) -> Tensor:
    """`x @ weight.T`, or `x @ weight`, with a scale for each token.

    Transformers have a few channels that are hundreds of times larger than the rest, and would leave the rest
    no bits. The largest are multiplied apart, in full precision.
    """
    assert layer.scales is not None
    kind, values = layer.parts[0].dtype, x.float() * layer.scales if transposed else x.float()
    sizes = values.abs()
    outliers = sizes.amax(0).topk(OUTLIERS, sorted=False).indices
    ordinary = torch.ones(x.shape[1], device=x.device).index_fill(0, outliers, 0)
    scales = sizes.mul_(ordinary).amax(1, keepdim=True).clamp(min=1e-30) / _LARGEST[kind]
    codes = sizes.copysign_(values).div_(scales)
    codes = codes.round_() if kind == torch.int8 else codes.clamp_(-_LARGEST[kind], _LARGEST[kind])
    shape = [x.shape[0], layer.shape[1 if transposed else 0]]
    main = layer.call(
        "codes backward" if transposed else "codes",
        codes.to(kind),
        shape,
        torch.int32 if kind == torch.int8 else torch.bfloat16,
    )
    rows = layer.call("pick backward" if transposed else "pick", outliers, [OUTLIERS, shape[1]], torch.float32)
    total = add_product(main.float().mul_(scales), values[:, outliers], rows)
    return (total if transposed else total.mul_(layer.scales)).to(x.dtype)
