"""The quick forms of RoPE equal ComfyUI's plain one, in both passes."""

import comfy.ldm.flux.math as stock
import kit
import pytest
import torch
from comfy_kitchen.backends.eager.rope import apply_rope1

from graft.host.rope import QuickRope


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("layout", ["heads first", "tokens first", "longer rotations"])
def test_rope_equals_comfyuis_in_both_passes(layout, fused, device, monkeypatch):
    dtype = torch.bfloat16 if fused else torch.float32  # CUDA's kernel takes only 16 bits
    if fused and device.type == "cpu":
        monkeypatch.setattr(QuickRope, "_fused_kernel", lambda *_: apply_rope1)
    torch.manual_seed(0)
    qkv = torch.randn(2, 10, 3, 4, 32, device=device, dtype=dtype, requires_grad=True)
    rotations = stock.rope(torch.rand(1, 14 if layout == "longer rotations" else 10, device=device) * 9, 32, 100)
    if layout == "tokens first":
        x, rotations = qkv[:, :, 1], rotations[:, :, None]
    else:
        x, rotations = qkv[:, :, 1].transpose(1, 2), rotations[:, None]

    got, expected = QuickRope()(x, rotations), stock._apply_rope1(x, rotations)
    assert (type(got.grad_fn).__name__ == "_FusedRopeBackward") == fused
    tolerance = 1e-2 if fused else 1e-6
    assert kit.distance(got, expected) < tolerance
    for gradient in (torch.randn_like(got), got.new_ones(()).expand_as(got)):
        pair = (torch.autograd.grad(y, qkv, gradient, retain_graph=True)[0] for y in (got, expected))
        assert kit.distance(*pair) < tolerance
