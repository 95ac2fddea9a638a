"""Gradients against finite differences of the loss, and against PyTorch's own way to allow mutation."""

import contextlib
import inspect

import comfy.ldm.flux.layers
import kit
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from graft.adapters import ALGORITHMS
from graft.offload.executor import Executor
from graft.offload.plan import Keep, MemoryPlan
from graft.runtime import mutation
from graft.training.gradients import gradient_of


@contextlib.contextmanager
def training(family, device="cpu", algorithm="LoRA"):
    with kit.trainable(kit.model(family, device)) as trainable:
        kit.attach(trainable, algorithm, 4, seed=0)
        kit.stir(trainable)
        yield trainable, kit.batch(trainable, kit.data(family, 1))


@kit.every_family
def test_gradients_equal_finite_differences_with_and_without_recomputation(family, device):
    with training(family, device) as (trainable, items):
        _, kept = kit.gradients(trainable, items)
        assert kit.slope_error(trainable, items, kept) < 1e-3
        kit.recompute(trainable, True)
        _, recomputed = kit.gradients(trainable, items)
        assert kit.distance(recomputed, kept) < 1e-5


class OutAsCopy(TorchFunctionMode):
    """Autograd refuses `f(..., out=x)`, which some models write."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        out = kwargs.pop("out", None)
        result = func(*args, **kwargs)
        return result if out is None else out.copy_(result)


@kit.every_family
def test_every_gradient_value_equals_that_from_pytorchs_copying_autograd(family):
    with training(family) as (trainable, items):
        _, ours = kit.gradients(trainable, items)
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy), OutAsCopy():
            loss = trainable.objective.loss(items)
        reference = torch.autograd.grad(loss, trainable.parameters(), materialize_grads=True)
        assert kit.distance(ours, kit.flat(reference)) < 1e-5


@pytest.mark.parametrize("algorithm", list(ALGORITHMS)[1:])
def test_the_other_algorithms_equal_finite_differences(algorithm, device):
    with training("flux", device, algorithm) as (trainable, items):
        kit.recompute(trainable, True)
        assert kit.slope_error(trainable, items, kit.gradients(trainable, items)[1]) < 1e-3


@pytest.mark.parametrize("recomputed", [False, True])
@pytest.mark.parametrize("family", ["flux", "flux2", "ltxv"])
def test_without_the_protection_the_run_stops_or_the_check_fails(family, recomputed, monkeypatch):
    if "flux" in family and "in_training" in inspect.getsource(comfy.ldm.flux.layers):
        pytest.skip("this ComfyUI's Flux overwrites nothing in training")
    monkeypatch.setattr(mutation.SavedTensor, "copy_out", lambda self: None)
    with training(family) as (trainable, items):
        kit.recompute(trainable, recomputed)
        with pytest.raises(RuntimeError, match="overwrote an activation"):
            kit.gradients(trainable, items)
        monkeypatch.setattr(mutation.SavedTensor, "value", lambda self: self._tensor)
        assert kit.slope_error(trainable, items, kit.gradients(trainable, items)[1]) > 1e-3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@kit.every_family_with_four_quick
def test_gradients_in_16_bits_are_those_in_fp32_to_within_the_dtypes_rounding(family, dtype, device):
    """Both runs have the same weights. 400 roundings of up to eps / 2, at random, add up to sqrt(400) of them."""
    model, experts, gradients = kit.model(family, device, dtype=dtype), kit.SameExperts(), []
    for compute in (torch.float32, dtype):
        with kit.trainable(model, compute) as trainable:
            kit.attach(trainable, "LoRA", 4, seed=0)
            kit.stir(trainable)
            with experts.again():
                gradients.append(gradient_of(trainable, kit.batch(trainable, kit.data(family, 1), sigma=0.5)))
    assert 0 < kit.distance(gradients[1], gradients[0]) < 400**0.5 * torch.finfo(dtype).eps / 2


def into_a_buffer(x):
    joined = torch.empty(3, 8)
    torch.cat([x, x.cos()], dim=1, out=joined)  # as Flux 3 joins its streams
    return joined


def over_a_saved_tensor(x):
    saved = x.sin()
    torch.mul(saved, saved.exp(), out=x)
    return saved * x


def into_an_empty_tensor(x):
    return torch.tanh(x, out=torch.empty(0))


def into_two(x):
    torch.max(x, 1, out=(values := torch.empty(3), torch.empty(3, dtype=torch.long)))
    return values


@pytest.mark.parametrize("recomputed", [False, True])
@pytest.mark.parametrize("forward", [into_a_buffer, over_a_saved_tensor, into_an_empty_tensor, into_two])
def test_a_result_that_is_written_to_out_has_its_gradient(forward, recomputed):
    block = nn.Module()
    block.forward = forward
    executor = Executor({"block": block}, {}, torch.device("cpu"))
    executor.follow_memory_plan(MemoryPlan({"block": Keep.INPUTS} if recomputed else {}))
    leaf = torch.randn(3, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    with executor.forward_pass():
        loss = block(leaf * 2).square().sum()
    steps = 1e-3 * torch.eye(12).view(12, 3, 4)
    with torch.no_grad():
        rises = [forward((leaf + h) * 2).square().sum() - forward((leaf - h) * 2).square().sum() for h in steps]
    assert kit.distance(torch.autograd.grad(loss, leaf)[0].flatten(), torch.stack(rises) / 2e-3) < 2e-3


def iadd(x):
    x += 1


def through_a_view(x):
    x[:, :2] *= x[:, 2:]


def assign(x):
    x[0] = 3


WRITES = [
    iadd,
    through_a_view,
    assign,
    lambda x: x.addcmul_(x.detach().cos(), x.detach().sin()),
    lambda x: nn.functional.silu(x, inplace=True),
    lambda x: torch.ops.aten.mul_.Tensor(x, torch.tensor(2.0)),
    lambda x: torch.relu_(x),
    lambda x: torch.add(x.detach(), 1, out=x.detach()),
]


@pytest.mark.parametrize("recomputed", [False, True])
@pytest.mark.parametrize("write", WRITES)
def test_any_way_to_overwrite_a_saved_tensor_is_followed(write, recomputed):
    class Block(nn.Module):
        def forward(self, x):
            saved = x.sin()
            write(x)
            return saved * x

    leaf = torch.randn(3, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy):
        (expected,) = torch.autograd.grad(Block()(leaf * 2).sum(), leaf)
    block = Block()
    executor = Executor({"block": block}, {}, torch.device("cpu"))
    executor.follow_memory_plan(MemoryPlan({"block": Keep.INPUTS} if recomputed else {}))
    with executor.forward_pass():
        loss = block(leaf * 2).sum()
    torch.testing.assert_close(torch.autograd.grad(loss, leaf)[0], expected)
