"""The optimiser's `arguments`, and the optimisers of other trainers' recipes against their libraries."""

import math
import re

import dadaptation
import kit
import lion_pytorch
import prodigyopt
import pytest
import torch
from text_kit import TextSetup
from transformers.optimization import Adafactor, AdafactorSchedule

from graft.runs.identity import changed_keys, flat_settings
from graft.runs.search.candidates import candidates_of
from graft.training.optimizers import format_arguments, optimizer_problem, parse_arguments
from graft.training.optimizers.optimizer_set import OptimizerSet, ParameterGroup
from graft.training.optimizers.settings import OptimizerSettings
from graft.training.settings import SearchSettings, TrainSettings

STEPS = 40


@pytest.mark.parametrize(
    "text",
    [
        "betas=0.9,0.99 d0=1e-05 d_coef=2 decouple=True",
        '"d0=1e-5" "d_coef=2.0" "decouple=True" "betas=0.9,0.99"',
        "decouple=true\r\nd_coef = 2\n\n betas=(.9, .99), d0=0.00001\n",
        "'betas=[0.90,0.99]' d_coef=+2. d0=1E-5 decouple=TRUE",
    ],
)
def test_every_spelling_gives_the_same_arguments_and_the_same_run(text):
    arguments = parse_arguments(text)
    assert arguments == {"betas": (0.9, 0.99), "d0": 1e-5, "d_coef": 2, "decouple": True}
    assert format_arguments(arguments) == "betas=0.9,0.99 d0=1e-05 d_coef=2 decouple=True"

    def identity(written):
        return flat_settings(TrainSettings(optimizer=OptimizerSettings(optimizer="Prodigy", arguments=written)), None)

    assert changed_keys(identity(text), identity(format_arguments(arguments))) == []
    assert changed_keys(identity(text), identity(text + " eps=1e-6")) == ["optimizer.arguments"]


def test_words_none_and_infinity_are_values():
    arguments = {"adjust_lr_fn": "original", "eps": (None, 1e-3), "growth_rate": math.inf}
    assert parse_arguments('adjust_lr_fn="original" eps=None,1e-3 growth_rate=inf') == arguments
    assert parse_arguments(format_arguments(arguments)) == arguments
    assert parse_arguments(" \n") == {}


@pytest.mark.parametrize(
    ("optimizer", "text", "message"),
    [
        ("Prodigy", "d_coeff=2", "`d_coeff`, which Prodigy does not take. Did you mean `d_coef`?"),
        ("AdamW", "d0=1e-5", "`d0`, which AdamW does not take. It takes: lr, betas, eps"),
        ("Prodigy", "decouple=Ture", "decouple=Ture, but Prodigy takes True or False there"),
        ("Prodigy", "d0=True", "takes a number"),
        ("Prodigy", "beta3=high", "takes no word"),
        ("AdamW", "betas=0.9", "takes 2 numbers"),
        ("AdamW", "betas=0.9,1.5", "AdamW refuses the `arguments` betas=0.9,1.5: Invalid beta"),
        ("Lion", "betas=2,2", "a value is out of range"),
        ("Prodigy", "slice_p=1.5", "Prodigy refuses the `arguments` slice_p=1.5"),
        ("AdamW", "weight_decay=inf", "a step with them is not finite"),
        ("AdamW", "lr=1", "Set Train LoRA's `learning_rate`"),
        ("AdamW", "fused=False", "cannot change `fused` of AdamW"),
        ("Adafactor (transformers)", "relative_step=True", "choose the optimiser Adafactor (relative step)"),
        ("Prodigy", "decouple d0=1", "cannot read 'decouple'"),
        ("Prodigy", "d0=1 decouple", "cannot read 'd0=1 decouple'"),
        ("Prodigy", "d0=", "cannot read 'd0='"),
        ("Prodigy", "d0=1 d0=2", "give `d0` twice"),
        ("Prodigy", "d0=2*3", "cannot read 'd0=2*3'"),
        ("Prodigy", "d0=float('1')", "cannot read"),
        pytest.param("Prodigy", "d" * 2001, "The most is 2,000", id="too long"),
    ],
)
def test_arguments_that_cannot_work_are_named(optimizer, text, message):
    assert message in optimizer_problem(optimizer, text)


def test_they_are_refused_before_the_model_is_touched():
    with pytest.raises(RuntimeError, match=re.escape("Did you mean `eps`?")):
        kit.train(None, kit.data("flux", 1), optimizer=OptimizerSettings(arguments="epss=1e-6"))


def test_a_search_compares_arguments_with_semicolons_between_them():
    search = SearchSettings(others="arguments = betas=0.9,0.99 eps=1e-6; eps=0.000001 betas=.9,.99; eps=1e-4")
    listed = [candidate.overrides["optimizer.arguments"] for candidate in candidates_of(TrainSettings(search=search))]
    assert listed == ["betas=0.9,0.99 eps=1e-06", "eps=0.0001"]
    with pytest.raises(RuntimeError, match="Did you mean `betas`"):
        candidates_of(TrainSettings(search=SearchSettings(others="arguments = eps=1e-6; beta=0.9,0.99")))


def matrices():
    """Two for the model and one for the text encoder."""
    generator = torch.Generator().manual_seed(0)
    return [torch.nn.Parameter(torch.randn(4, size, generator=generator)) for size in (3, 5, 6)]


def descend(parameters, step):
    """On a loss whose minimum is further off for each parameter. Returns how far they have moved."""
    for done in range(STEPS):
        for distance, parameter in enumerate(parameters, 1):
            parameter.grad = distance * (parameter.detach() - 3 * distance)
        step(done)
    return kit.flat(parameters) - kit.flat(matrices())


def grafts_change(rate, **settings):
    parameters = matrices()
    groups = [ParameterGroup(part, rate, 1e-3, ups=part[-1:]) for part in (parameters[:2], parameters[2:])]
    optimizers = OptimizerSet(groups, OptimizerSettings(ema=0, **settings))
    return descend(parameters, lambda done: optimizers.step_if_finite(done, STEPS, torch.ones(1)))


def kohyas_change(library, **arguments):
    """One optimiser, with a group for the model and one for the text encoder."""
    parameters = matrices()
    optimizer = library([{"params": parameters[:2]}, {"params": parameters[2:]}], **arguments)
    schedule = AdafactorSchedule(optimizer, 1) if arguments["lr"] is None else None

    def step(done):
        optimizer.step()
        if schedule:
            schedule.step()

    return descend(parameters, step)


@pytest.mark.parametrize(
    ("name", "text", "library", "arguments"),
    [
        (
            "AdamW",
            '"weight_decay=0.1" "betas=0,0.99" eps=1e-2 fused=True',
            torch.optim.AdamW,
            {"lr": 0.1, "weight_decay": 0.1, "betas": (0.0, 0.99), "eps": 1e-2},
        ),
        (
            "Prodigy",
            "weight_decay=0.45 d0=1e-3 d_coef=2 use_bias_correction=False safeguard_warmup=False slice_p=2",
            prodigyopt.Prodigy,
            {"lr": 1, "weight_decay": 0.45, "d0": 1e-3, "d_coef": 2, "slice_p": 2},
        ),
        (
            "DAdaptAdam",
            "weight_decay=0.2 betas=0.9,0.99 d0=1e-3 use_bias_correction=False",
            dadaptation.DAdaptAdam,
            {"lr": 1, "decouple": True, "weight_decay": 0.2, "betas": (0.9, 0.99), "d0": 1e-3},
        ),
        (
            "Adafactor (transformers)",
            "scale_parameter=False relative_step=False warmup_init=False",
            Adafactor,
            {"lr": 0.1, "scale_parameter": False, "relative_step": False, "weight_decay": 0.01},
        ),
        ("Adafactor (relative step)", "weight_decay=0", Adafactor, {"lr": None}),
        ("Lion", "", lion_pytorch.Lion, {"lr": 0.1, "weight_decay": 0.01}),
        (
            "SGD",
            "nesterov=True weight_decay=0.1",
            torch.optim.SGD,
            {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
        ),
    ],
)
def test_the_update_is_the_librarys(name, text, library, arguments):
    assert optimizer_problem(name, text) is None
    change = grafts_change(arguments["lr"] or 1, optimizer=name, arguments=text, joint_estimate=True)
    assert kit.distance(change, kohyas_change(library, **arguments)) < 1e-5


@pytest.mark.parametrize("name", ["Prodigy", "DAdaptAdam"])
def test_without_a_joint_estimate_each_network_has_its_own_rate(name):
    settings = {"optimizer": name, "arguments": "d0=1e-3 use_bias_correction=False"}
    assert kit.distance(grafts_change(1, **settings), grafts_change(1, joint_estimate=True, **settings)) > 0.01


@kit.needs_muon
def test_the_adamw_beside_muon_gets_only_the_weight_decay():
    matrix, vector = torch.nn.Parameter(torch.ones(2, 2)), torch.nn.Parameter(torch.ones(2))
    settings = OptimizerSettings(optimizer="Muon", arguments="ns_steps=3 eps=0.5 weight_decay=0.3")
    muon, adamw = OptimizerSet([ParameterGroup([matrix, vector], 0.1, 0.1, [matrix])], settings).optimizers
    assert [(each.defaults["eps"], each.defaults["weight_decay"]) for each in (muon, adamw)] == [
        (0.5, 0.3),
        (1e-8, 0.3),
    ]


@pytest.mark.slow
def test_a_joint_estimate_resumes_exactly_with_lora_plus_and_a_text_adapter_that_stops():
    setup = TextSetup()
    optimizer = OptimizerSettings(optimizer="Prodigy", arguments="d0=1e-3", joint_estimate=True, lora_plus=2)

    def train(watchers=(), **settings):
        text = setup.text(adapter_until=0.5, adapter_learning_rate=1e-4)
        return setup.train(text, watchers, steps=6, optimizer=optimizer, **settings).tensors

    def stop(step):
        if step == 4:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train([stop])
    assert kit.same_tensors(train(), train(name="whole"))


@pytest.mark.slow
def test_a_branch_with_other_arguments_trains_with_them(base):
    inputs = kit.model("flux"), kit.data("flux")
    parent = kit.train(*inputs, steps=2, optimizer=OptimizerSettings(ema=0)).tensors
    standing_still = OptimizerSettings(ema=0, arguments="eps=1e30 weight_decay=0")
    branch = kit.train(*inputs, name="branch", steps=4, branch_from="my_lora:2", optimizer=standing_still).tensors
    assert kit.distance(kit.flat(branch.values()), kit.flat(parent.values())) < 1e-6
