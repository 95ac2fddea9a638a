"""Optimisers, schedules and averaging."""

import importlib.util

import kit
import pytest
import torch
from torch.optim.lr_scheduler import CosineAnnealingLR
from transformers import get_scheduler

from graft.nodes.settings import OptimizerNode
from graft.training.optimizers.optimizer_set import OptimizerSet, ParameterGroup
from graft.training.optimizers.schedule import schedule_factor
from graft.training.optimizers.settings import OptimizerSettings
from graft.training.settings import TextSettings
from graft.training.text_encoder import TextTraining


@pytest.fixture(scope="module")
def flux():
    return kit.model("flux"), kit.data("flux", 4)


def tensors(flux, name="my_lora", steps=3, batch_size=1, **settings):
    return kit.train(
        *flux, name=name, steps=steps, batch_size=batch_size, optimizer=OptimizerSettings(**{"ema": 0, **settings})
    ).tensors


@pytest.mark.parametrize("ema", [*kit.slow(0), 0.9])
@pytest.mark.parametrize("optimizer", kit.OPTIMIZERS)
def test_resume_is_exact_and_saving_on_the_way_changes_nothing(optimizer, ema, flux):
    settings = OptimizerSettings(optimizer=optimizer, ema=ema, warmup_steps=3, lora_plus=2)
    common = {
        "optimizer": settings,
        "rank": 64,
        "algorithm": "DoRA" if ema else "LoRA",
    }  # 8-bit states need 4,096 values
    whole = kit.train(*flux, name="whole", steps=5, **common)
    first = kit.train(*flux, steps=2, save_every=1, **common)
    assert kit.same_tensors(kit.train(*flux, steps=5, save_every=1, **common).tensors, whole.tensors)
    assert not kit.same_tensors(first.tensors, whole.tensors)


@pytest.mark.parametrize("schedule", ["constant", "linear", "cosine", "cosine with restarts"])
def test_schedules_equal_those_of_transformers(schedule):
    optimizer, settings = torch.optim.SGD([torch.zeros(1)], 1), OptimizerSettings(schedule=schedule, warmup_steps=10)
    name = "constant_with_warmup" if schedule == "constant" else schedule.replace(" ", "_")
    extra = {"num_cycles": 3} if "restarts" in schedule else {}
    (theirs,) = get_scheduler(name, optimizer, 10, 100, extra).lr_lambdas
    # Its first step has a rate of zero, and ours is one step further on.
    expected = [theirs(done + (done < 10)) for done in range(100)]
    assert [schedule_factor(settings, done, 100) for done in range(100)] == pytest.approx(expected)


def test_a_warm_up_by_share_is_that_of_so_many_steps():
    by_share = OptimizerSettings(schedule="cosine", warmup_share=0.08, warmup_steps=50)
    by_steps = OptimizerSettings(schedule="cosine", warmup_steps=10)
    assert all(schedule_factor(by_share, done, 130) == schedule_factor(by_steps, done, 130) for done in range(130))


def rates_under(make_scheduler, steps, peak):
    """As shares of the peak, in the order of other trainers: the scheduler steps after the optimiser."""
    optimizer = torch.optim.SGD([torch.zeros(1)], peak)
    scheduler = make_scheduler(optimizer)
    shares = []
    for _ in range(steps):
        shares.append(optimizer.param_groups[0]["lr"] / peak)
        optimizer.step()
        scheduler.step()
    return shares


@pytest.mark.parametrize(
    ("settings", "make_scheduler"),
    [
        (
            {"schedule": "polynomial", "power": 2.5, "min_lr_ratio": 1e-7 / 1e-4},
            lambda optimizer: get_scheduler("polynomial", optimizer, 0, 100, {"power": 2.5}),
        ),
        (
            {"schedule": "cosine", "min_lr_ratio": 0.2},
            lambda optimizer: get_scheduler("cosine_with_min_lr", optimizer, 0, 100, {"min_lr_rate": 0.2}),
        ),
        (
            {"schedule": "cosine annealing", "annealing_steps": 30},
            lambda optimizer: CosineAnnealingLR(optimizer, T_max=30),
        ),
        (
            {"schedule": "cosine annealing", "annealing_steps": 1000, "min_lr_ratio": 0.1},
            lambda optimizer: CosineAnnealingLR(optimizer, T_max=1000, eta_min=1e-5),
        ),
    ],
    ids=["polynomial", "cosine to a floor", "annealing down and up", "annealing to a floor"],
)
def test_schedules_with_a_power_a_period_or_a_floor_equal_their_libraries(settings, make_scheduler):
    factors = [schedule_factor(OptimizerSettings(**settings), done, 100) for done in range(100)]
    assert factors == pytest.approx(rates_under(make_scheduler, 100, 1e-4), abs=1e-9)


def ups(file):
    return kit.flat(tensor for key, tensor in file.items() if "lora_up" in key)


def test_warm_up_and_lora_plus_scale_the_first_step(flux):
    plain = ups(tensors(flux, steps=1))
    assert kit.distance(ups(tensors(flux, steps=1, warmup_steps=4)), plain / 4) < 1e-6
    fast = tensors(flux, steps=1, lora_plus=8)
    assert kit.distance(ups(fast), 8 * plain) < 1e-6
    assert all(torch.equal(tensor, fast[key]) for key, tensor in tensors(flux, steps=1).items() if "lora_up" not in key)


def test_weight_decay_shrinks_what_has_no_gradient(flux):
    def downs(**settings):
        result = kit.train(*flux, steps=1, learning_rate=0.01, optimizer=OptimizerSettings(**{"ema": 0, **settings}))
        return kit.flat(tensor for key, tensor in result.tensors.items() if "lora_down" in key)

    assert kit.distance(downs(weight_decay=2), 0.98 * downs(weight_decay=0)) < 1e-6


def test_the_file_is_the_running_average(flux):
    first, second = (ups(tensors(flux, steps=steps)) for steps in (1, 2))
    assert kit.distance(ups(tensors(flux, steps=2, ema=0.15)), 0.15 * 0.9 * first + 0.85 * second) < 1e-6


@pytest.mark.parametrize("optimizer", ["AdamW", "AdamW8bit"])
@pytest.mark.parametrize("momentum", [0.0, 0.5, 0.9])
def test_momentum_is_the_first_beta(optimizer, momentum):
    ours, theirs = (torch.nn.Parameter(torch.ones(8)) for _ in range(2))
    settings = OptimizerSettings(optimizer=optimizer, momentum=momentum)
    optimizers, plain = (
        OptimizerSet([ParameterGroup([ours], 0.1, 0.1)], settings),
        torch.optim.AdamW([theirs], 0.1, (momentum, 0.999)),
    )
    for done, gradient in enumerate(torch.randn(4, 8, generator=torch.Generator().manual_seed(0))):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        optimizers.step_if_finite(done, 4, torch.ones(1))
        plain.step()
    assert kit.distance(ours, theirs) < 1e-3


def test_accumulation_equals_a_larger_batch(flux):
    assert kit.distance(ups(tensors(flux, accumulation=2, batch_size=2)), ups(tensors(flux, batch_size=4))) < 1e-3


def test_epochs_set_the_length_and_can_be_raised(flux):
    runs = [kit.train(*flux, batch_size=3, optimizer=OptimizerSettings(epochs=epochs)) for epochs in (2, 3)]
    assert [(run.steps, run.run) for run in runs] == [(4, "my_lora"), (6, "my_lora")]


def test_checkpoints_come_by_epoch_and_that_is_no_part_of_the_run(flux, base):
    kit.train(*flux, batch_size=3, steps=5, save_every=3, save_every_epochs=1)  # an epoch is two steps
    assert kit.train(*flux, batch_size=3, steps=9, save_every_epochs=2).run == "my_lora"
    saved = sorted(base.glob("output/graft/my_lora/checkpoints/*.safetensors"))
    assert [int(path.stem[-6:]) for path in saved] == [2, 4, 5, 8, 9]


def test_a_missing_package_is_reported_when_the_graph_is_queued(flux, monkeypatch):
    assert OptimizerNode.validate_inputs("AdamW8bit") is True
    assert "Did you mean `betas`?" in OptimizerNode.validate_inputs("AdamW", "beta=0.9,0.99")
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if name == "bitsandbytes" else find(name, *a)
    )
    assert OptimizerNode.validate_inputs("AdamW8bit").endswith("-m pip install bitsandbytes")
    with pytest.raises(RuntimeError, match="pip install bitsandbytes"):
        kit.train(None, flux[1], optimizer=OptimizerSettings(optimizer="AdamW8bit"))


@pytest.mark.parametrize("name", ["learning_rate", "adapter_learning_rate", "token_learning_rate"])
def test_prodigy_refuses_a_rate_that_was_meant_for_adamw(name, flux, base):
    own = (
        {name: 1e-4}
        if name == "learning_rate"
        else {"text": TextTraining(TextSettings(token=True, **{name: 1e-4}), None)}
    )
    with pytest.raises(ValueError, match=rf"at 0.0001 it would learn nothing. Set `{name}` to 0 or 1"):
        kit.train(*flux, optimizer=OptimizerSettings(optimizer="Prodigy"), **own)
    assert not list(base.glob("output/*"))


def test_schedule_free_adamw_saves_its_own_average_whatever_ema_is():
    ours, theirs = (torch.nn.Parameter(torch.ones(8)) for _ in range(2))
    optimizers = OptimizerSet([ParameterGroup([ours], 0.1, 0.1)], OptimizerSettings(optimizer="schedule-free AdamW"))
    plain = pytest.importorskip("schedulefree").AdamWScheduleFree([theirs], 0.1, weight_decay=0.01)
    plain.train()
    for done, gradient in enumerate(torch.randn(9, 8, generator=torch.Generator().manual_seed(0))):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        optimizers.step_if_finite(done, 9, torch.ones(1))
        plain.step()
    plain.eval()
    with optimizers.averaged():
        assert torch.equal(ours, theirs)
