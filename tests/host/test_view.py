"""What models do for the sake of sampling must not reach a training step."""

import comfy_kitchen
import kit
import pytest
import torch
from comfy.model_patcher import ModelPatcher
from torch import nn

from graft.host.kernels import differentiable_kernels
from graft.host.view import shallow_copy


class Shortcuts(nn.Module):
    """It has HiDream-O1's cache, and Hunyuan3D 2.1's experts."""

    def __init__(self):
        super().__init__()
        self.cached = torch.zeros(3)

    def clear_kv_cache(self):
        self.cached = None

    @torch.no_grad()
    def experts(self, x):
        return 2 * x

    def forward(self, x):
        if self.cached is None:
            self.cached = self.experts(x)
        return self.cached


def test_a_view_keeps_no_cache_and_drops_no_gradient_and_the_original_still_does_both():
    original = Shortcuts()
    view = shallow_copy(ModelPatcher(original, torch.device("cpu"), torch.device("cpu")))
    for value in (1.0, 5.0):
        x = torch.full((3,), value, requires_grad=True)
        output = view(x)
        assert torch.equal(output, 2 * x) and output.requires_grad
    assert not original(x).any()
    assert not original.experts(x).requires_grad


def test_a_fused_norm_has_a_backward_pass_only_during_a_run():
    x, scale, shift = (torch.randn(1, 4, 8, requires_grad=True) for _ in range(3))
    with differentiable_kernels():
        comfy_kitchen.adaln(x, scale, shift).sum().backward()
    assert torch.equal(shift.grad, torch.ones(1, 4, 8))
    with pytest.raises(RuntimeError, match="no autograd formula"):
        comfy_kitchen.adaln(x, scale, shift).sum().backward()


@pytest.mark.slow
def test_a_model_that_has_sampled_gives_its_cache_to_no_run():
    model, (sample, noisy) = kit.model("hidream_o1"), kit.one_sample("hidream_o1")
    outputs = []
    for _ in range(2):
        with kit.trainable(model) as trainable:
            kit.attach(trainable, "LoRA", 4, 0)
            kit.stir(trainable)
            outputs.append(kit.graft_denoised(trainable, sample, noisy, 0.6))
        kit.stock_denoised(model, sample, noisy, 0.6)
    assert torch.equal(*outputs)
