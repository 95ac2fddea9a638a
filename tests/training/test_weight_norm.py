"""`max_weight_norm`: a constraint after each step, which averages and optimisers' own copies follow."""

import kit
import pytest
import torch
from text_kit import TextSetup

from graft.training.optimizers.optimizer_set import OptimizerSet, ParameterGroup
from graft.training.optimizers.settings import OptimizerSettings

CAP = 0.02


def norms(tensors):
    """Of each layer's change, from a LoRA's file."""
    found = []
    for name in (key.removesuffix(".alpha") for key in tensors if key.endswith(".alpha")):
        up, down = (tensors[f"{name}.lora_{side}.weight"].double() for side in ("up", "down"))
        found.append((up @ down).norm() * tensors[f"{name}.alpha"] / len(down))
    return torch.stack(found)


def test_a_step_scales_down_the_layers_above_the_cap_and_no_others():
    inputs = kit.model("flux"), kit.data("flux", 1)

    def after_a_step(cap):
        optimizer = OptimizerSettings(ema=0, max_weight_norm=cap)
        return norms(kit.train(*inputs, steps=1, learning_rate=0.01, optimizer=optimizer).tensors)

    free = after_a_step(0)
    cap = free.mean().item()
    assert free.min() < cap < free.max()
    assert after_a_step(cap).tolist() == pytest.approx(free.clamp(max=cap).tolist(), rel=1e-4)


def constrained(**settings):
    """A value that each step pushes up, and that may not pass 0.25."""
    value = torch.nn.Parameter(torch.zeros(1))
    optimizers = OptimizerSet([ParameterGroup([value], 0.1, 0.1)], OptimizerSettings(weight_decay=0, **settings))

    def step(done, loss=1.0):
        value.grad = -torch.ones(1)
        optimizers.step_if_finite(done, 9, torch.tensor([loss]), lambda: value.clamp_(max=0.25))
        with optimizers.averaged():
            return value.item()

    return value, step


def test_the_running_average_is_of_the_constrained_values():
    _, step = constrained(ema=0.5, ema_warmup=False)
    assert [step(done) for done in range(4)] == pytest.approx([0.05, 0.125, 0.1875, 0.21875])


def test_schedule_free_adamw_averages_its_constrained_iterates():
    _, step = constrained(optimizer="schedule-free AdamW")
    iterates = torch.tensor([0.1, 0.2, 0.25, 0.25, 0.25, 0.25])
    means = iterates.cumsum(0) / torch.arange(1, 7)
    assert [step(done) for done in range(6)] == pytest.approx(means.tolist(), rel=1e-5)


def test_a_skipped_step_constrains_nothing():
    value, step = constrained(ema=0)
    value.data.fill_(1)
    assert step(0, loss=torch.nan) == 1
    assert step(0) == 0.25


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AdamW", "schedule-free AdamW"])
def test_the_saved_file_keeps_to_the_cap_in_both_networks_and_resumes_exactly(name):
    setup = TextSetup()

    def train(cap=CAP, **settings):
        text = setup.text(token=False, adapter_learning_rate=0.02)
        optimizer = OptimizerSettings(optimizer=name, max_weight_norm=cap)
        return setup.train(text, learning_rate=0.02, optimizer=optimizer, **settings).tensors

    whole = train(name="whole", steps=6)
    assert norms(whole).max() < 1.01 * CAP < norms(train(0, name="free", steps=6)).median()
    train(steps=3)
    assert kit.same_tensors(train(steps=6), whole)
