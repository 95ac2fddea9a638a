"""Gradients against finite differences of the loss, and against PyTorch's own way to allow mutation."""

import contextlib

import kit
import pytest
import torch
from torch import nn

from graft.adapters import ALGORITHMS
from graft.offload import mutation
from graft.offload.executor import Executor
from graft.offload.plan import Keep, Plan
from graft.training.context import TrainingContext


@contextlib.contextmanager
def training(family, device="cpu", algorithm="LoRA"):
    with TrainingContext(kit.model(family, device), torch.float32) as context:
        context.attach(algorithm, 4, seed=0)
        kit.stir(context)
        yield context, kit.batch(context, kit.data(family, 1))


@pytest.mark.parametrize("family", kit.EVERY_FAMILY)
def test_gradients_equal_finite_differences_with_and_without_recomputation(family, device):
    with training(family, device) as (context, items):
        _, kept = kit.gradients(context, items)
        assert kit.slope_error(context, items, kept) < 1e-3
        kit.recompute(context, True)
        _, recomputed = kit.gradients(context, items)
        assert kit.distance(recomputed, kept) < 1e-5


@pytest.mark.parametrize("family", kit.EVERY_FAMILY)
def test_every_gradient_value_equals_that_from_pytorchs_copying_autograd(family):
    with training(family) as (context, items):
        _, ours = kit.gradients(context, items)
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy):
            loss = context.objective.loss(items)
        reference = torch.autograd.grad(loss, context.parameters(), materialize_grads=True)
        assert kit.distance(ours, kit.flat(reference)) < 1e-5


@pytest.mark.parametrize("algorithm", list(ALGORITHMS)[1:])
def test_the_other_algorithms_equal_finite_differences(algorithm, device):
    with training("flux", device, algorithm) as (context, items):
        kit.recompute(context, True)
        assert kit.slope_error(context, items, kit.gradients(context, items)[1]) < 1e-3


@pytest.mark.parametrize("recomputed", [False, True])
@pytest.mark.parametrize("family", ["flux", "flux2", "ltxv"])
def test_without_the_protection_the_run_stops_or_the_check_fails(family, recomputed, monkeypatch):
    monkeypatch.setattr(mutation.Kept, "copy_out", lambda self: None)
    with training(family) as (context, items):
        kit.recompute(context, recomputed)
        with pytest.raises(RuntimeError, match="overwrote an activation"):
            kit.gradients(context, items)
        monkeypatch.setattr(mutation.Kept, "value", lambda self: self._tensor)
        assert kit.slope_error(context, items, kit.gradients(context, items)[1]) > 1e-3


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
    executor.adopt(Plan({"block": Keep.INPUTS} if recomputed else {}))
    with executor.forward_pass():
        loss = block(leaf * 2).sum()
    torch.testing.assert_close(torch.autograd.grad(loss, leaf)[0], expected)
