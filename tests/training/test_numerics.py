"""Steps that are not finite: whose fault they are, and what follows."""

import dataclasses

import comfy.ops
import kit
import pytest
import torch
from torch.nn.attention import SDPBackend

from graft.dataset.data import Data, InMemory
from graft.training.divergence import MAX_BAD_STEPS
from graft.training.trainer import Trainer


def nan_in_backward(tensor, when):
    if tensor.requires_grad:
        tensor.register_hook(lambda gradient: gradient * torch.nan if when else gradient)
    return tensor


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_a_sample_that_overflows_in_fp16_at_any_scale_leaves_the_scale_alone(where, device):
    with kit.trainable(kit.model("flux", device), torch.float16) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        trainer, (*good, bad) = kit.trainer(trainable, 3e-3), kit.batch(trainable, kit.data("flux", 3))
        if where == "forward":
            bad = dataclasses.replace(bad, noise=bad.noise * 1e6)
        network, spoilt = trainable.context.denoiser.view.diffusion_model, [False]
        network.register_forward_hook(lambda _, __, output: nan_in_backward(output, spoilt[0]))
        losses = []
        for item in [*good, bad] * 40:
            spoilt[0] = item is bad and where == "backward"
            losses.append(trainer.step([item]))
            assert trainer.skipped_on == ("Latent 3" if item is bad else "")
        assert trainable.context.scaler.get_scale() >= 2**12
    assert losses[-3] < 0.8 * losses[3]


def test_a_scale_that_is_too_high_falls_until_the_gradients_fit_and_no_sample_is_blamed(device):
    with kit.trainable(kit.model("flux", device), torch.float16) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        trainable.context.scaler = torch.amp.GradScaler(device.type, init_scale=2.0**30)
        trainer, items = kit.trainer(trainable, 1e-3), kit.batch(trainable, kit.data("flux", 1))
        skipped = 0
        while trainer.step(items) is None:
            skipped += 1
            assert not trainer.skipped_on
        assert trainable.context.scaler.get_scale() == 2 ** (30 - skipped) < 2**30


@pytest.mark.parametrize("steps", [3, 99])
def test_a_run_whose_gradient_is_zero_stops_and_saves_nothing(steps, base):
    (example,) = kit.data("flux", 1).examples
    visual = InMemory(example.variants[0].visual.load() | {"mask": torch.zeros(8, 8)}, 0)
    masked = dataclasses.replace(example, variants=(dataclasses.replace(example.variants[0], visual=visual),))
    with pytest.raises(RuntimeError, match=rf"exactly zero for {min(steps, MAX_BAD_STEPS)} steps.*masks are black"):
        kit.train(kit.model("flux"), Data((masked,)), steps=steps)
    assert not list(base.glob("output/**/*.safetensors"))


@pytest.fixture
def cudnn(monkeypatch):
    """ComfyUI's list of kernels as on a gpu. While the returned list is true, cuDNN's backward gives NaN."""
    kinds = [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    monkeypatch.setattr(comfy.ops, "SDPA_BACKEND_PRIORITY", kinds, raising=False)
    attend, broken = comfy.ops.scaled_dot_product_attention, []

    def attention(*args, **kwargs):
        chosen = SDPBackend.CUDNN_ATTENTION in comfy.ops.SDPA_BACKEND_PRIORITY
        assert chosen == torch.backends.cuda.cudnn_sdp_enabled()
        return nan_in_backward(attend(*args, **kwargs), chosen and broken)

    monkeypatch.setattr(comfy.ops, "scaled_dot_product_attention", attention)
    before = torch.backends.cuda.cudnn_sdp_enabled()
    yield broken
    assert comfy.ops.SDPA_BACKEND_PRIORITY is kinds and torch.backends.cuda.cudnn_sdp_enabled() == before


def test_a_step_that_cudnn_spoils_is_repeated_without_it_and_so_is_the_rest_of_the_run(cudnn, caplog):
    caplog.set_level("INFO")
    inputs = kit.model("flux"), kit.data("flux")
    calm = kit.train(*inputs, name="calm", steps=6)
    kit.train(*inputs, [lambda done: done == 2 and cudnn.append(True)], steps=4)
    assert kit.same_tensors(kit.train(*inputs, steps=6).tensors, calm.tensors)
    assert caplog.text.count("the run goes on without it") == 1
    assert "skipped" not in caplog.text


def test_a_damaged_sample_is_not_held_against_cudnn(cudnn):
    with kit.trainable(kit.model("flux")) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        trainer, (item,) = kit.trainer(trainable, 1e-3), kit.batch(trainable, kit.data("flux", 1))
        assert trainer.step([dataclasses.replace(item, weight=torch.inf)]) is None
        assert trainer.skipped_on == "Latent 1" and not trainable.context.cudnn_attention_disabled


def test_an_overflow_of_the_loss_scale_is_not_held_against_cudnn(cudnn, monkeypatch):
    monkeypatch.setattr(Trainer, "_cudnn_is_at_fault", lambda *_: True)  # a borderline step may pass on another kernel
    with kit.trainable(kit.model("flux"), torch.float16) as trainable:
        trainable.context.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)
        kit.attach(trainable, "LoRA", 4, 0)
        assert kit.trainer(trainable, 1e-3).step(kit.batch(trainable, kit.data("flux", 1))) is None
        assert trainable.context.scaler.get_scale() == 2**39 and not trainable.context.cudnn_attention_disabled
