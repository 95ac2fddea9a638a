"""A setting that is called unused leaves the trained weights as they were, bit for bit."""

import itertools

import kit
import pytest
from safetensors.torch import save_file
from text_kit import TextSetup

from graft.adapters import ALGORITHMS
from graft.training.optimizers import OPTIMIZERS
from graft.training.settings import TextSettings, TrainSettings
from graft.training.text_encoder import TextTraining
from graft.training.unused import WITHOUT_SEARCH_SETTINGS, rules, unused_settings

# For each setting that a rule names, a value that differs from its value in every case below.
OTHER_VALUES = {
    "algorithm": "LoHa",
    "rank": 8,
    "steps": 7,
    "save_every": 1,
    "learning_rate": 0.5,
    "adapter.layers": "attention",
    "adapter.blocks": "0",
    "adapter.include": "img_mlp",
    "adapter.exclude": "img_attn",
    "adapter.ranks": "img_attn=2",
    "adapter.conv_rank": 2,
    "adapter.alpha": 3,
    "adapter.conv_alpha": 5,
    "adapter.rank_stabilised": True,
    "adapter.factor": 2,
    "adapter.full_matrix": True,
    "adapter.block_size": 8,
    "adapter.constraint": 1e-6,
    "adapter.conv_1x1_as_linear": True,
    "adapter.split_qkv": True,
    "adapter.train_norms": True,
    "adapter.lycoris_init": True,
    "adapter.decompose_both": True,
    "adapter.tucker": True,
    "adapter.rank_dropout": 0.5,
    "adapter.reduce_to_rank": 1,
    "adapter.for_diffusers": True,
    "optimizer.momentum": 0.9,
    "optimizer.ema": 0.1,
    "optimizer.cycles": 2,
    "optimizer.weight_decay": 0.3,
    "optimizer.schedule": "linear",
    "optimizer.warmup_steps": 2,
    "optimizer.warmup_share": 0.9,
    "loss.guidance": 3,
    "optimizer.lora_plus": 4,
    "optimizer.power": 3,
    "optimizer.annealing_steps": 2,
    "optimizer.min_lr_ratio": 0.5,
    "optimizer.joint_estimate": True,
    "optimizer.ema_warmup": False,
    "loss.adaptive_noise_scale": 0.5,
    "loss.multires_noise_discount": 0.9,
    "loss.spread": 2,
    "loss.huber_delta": 0.01,
    "text.encoders": "all",
    "text.rank": 1,
    "text.adapter_learning_rate": 0.5,
    "text.adapter_until": 0.4,
    "text.token_start": "dog",
    "text.token_learning_rate": 0.5,
    "text.token_until": 0.4,
}
CONTINUED = {"adapter.continue_from": "start.safetensors"}
QUICK = {
    "SGD": {"optimizer.optimizer": "SGD", "loss.distribution": "even"},
    "continued": CONTINUED,
}
CASES = {
    **{name: {"algorithm": name} for name in ALGORITHMS},
    **{name: {"optimizer.optimizer": name} for name in OPTIMIZERS},
    **QUICK,
    "blocks": {"algorithm": "OFT", "adapter.block_size": 4},
    "butterfly blocks": {"algorithm": "BOFT", "adapter.block_size": 4},
    "full matrix": {"algorithm": "LoKr", "adapter.full_matrix": True},
    "full matrix, scaled": {"algorithm": "LoKr", "adapter.full_matrix": True, "adapter.alpha": 1},
    "full matrix, as LyCORIS": {"algorithm": "LoKr", "adapter.full_matrix": True, "adapter.lycoris_init": True},
    "warm-up by share, no guidance": {"optimizer.warmup_share": 0.1, "loss.bypass_guidance": True},
    "include": {"adapter.include": "img_attn"},
    "epochs": {"optimizer.epochs": 2, "optimizer.schedule": "cosine", "loss.distribution": "weighted"},
    "saving by epoch, with no average": {"save_every_epochs": 1, "optimizer.ema": 0},
    "arguments": {"optimizer.arguments": "betas = 0.8,0.9 weight_decay=0.1"},
    "joint estimate": {"optimizer.optimizer": "Prodigy", "optimizer.joint_estimate": True, "text.adapter": True},
    "no rate": {"optimizer.optimizer": "Adafactor (relative step)", "text.adapter": True, "text.token": True},
    "text adapter": {"text.adapter": True},
    "token": {"text.adapter": False, "text.token": True},
    "no text training": {"text.adapter": False},
    "text blocks": {"algorithm": "OFT", "adapter.block_size": 4, "text.adapter": True},
    "text full matrix": {"algorithm": "LoKr", "adapter.full_matrix": True, "text.adapter": True},
    "continued, with a new text adapter": CONTINUED | {"text.adapter": True},
    "continued, with a text rank": CONTINUED | {"text.adapter": True, "text.rank": 2},
    "continued, with a token": CONTINUED | {"text.adapter": False, "text.token": True},
}


def nested(flat):
    values = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        (values.setdefault(group, {}) if group else values)[name] = value
    return values


def complete(changes):
    """With the defaults of all else."""
    values = nested({"rank": 4, "steps": 3} | changes)
    text = values.pop("text", None)
    settings = TrainSettings(**values).model_dump() | ({"text": TextSettings(**text).model_dump()} if text else {})
    flat = {key: value for key, value in settings.items() if not isinstance(value, dict)}
    for group in settings.keys() - flat.keys():
        flat |= {f"{group}.{name}": value for name, value in settings[group].items()}
    return flat


@pytest.fixture
def weights(loras):
    """Trains a run of its own for each call."""
    names = (f"run{number}" for number in itertools.count())

    def train(flat, family="flux"):
        values = nested(flat) | {"name": next(names)}
        text = values.pop("text", None)
        setup = TextSetup() if text else None
        model, data = (setup.model, setup.data) if setup else (kit.model(family), kit.data(family))
        if flat["adapter.continue_from"] != "none":
            save_file(kit.adapter_file(model, "LoRA"), loras / "start.safetensors")
        result = kit.train(model, data, text=text and TextTraining(TextSettings(**text), setup.clip), **values)
        return result.tensors | (result.embedding.tensors if result.embedding else {})

    yield train
    (loras / "start.safetensors").unlink(missing_ok=True)


def in_groups(changes, values):
    """A change may bring another of them into use, as `conv_alpha` does LoKr's `rank`. Those two are made apart."""
    groups = []
    for key, value in changes.items():
        for group in groups:
            if unused_settings(values | group | {key: value}).keys() >= {key, *group}:
                group[key] = value
                break
        else:
            groups.append({key: value})
    return groups


@pytest.mark.parametrize("case", kit.slow_but(list(QUICK), CASES))
def test_changing_all_the_unused_settings_changes_no_weight(case, weights):
    values = complete(CASES[case])
    if problem := OPTIMIZERS[values["optimizer.optimizer"]].missing_requirement():
        pytest.skip(problem)
    changes = {key: OTHER_VALUES[key] for key in unused_settings(values)}
    expected = weights(values)
    for change in in_groups(changes, values):
        assert kit.same_tensors(weights(values | change), expected), change


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "key", "family"),
    [
        ({}, "optimizer.momentum", "flux"),
        pytest.param(
            {"optimizer.optimizer": "Muon", "adapter.conv_rank": 2}, "optimizer.momentum", "sdxl", marks=kit.needs_muon
        ),
        ({"optimizer.schedule": "cosine with restarts"}, "optimizer.cycles", "flux"),
        (CONTINUED | {"algorithm": "OFT"}, "adapter.rank_dropout", "flux"),
        ({"adapter.layers": "whole blocks"}, "adapter.conv_alpha", "sd15"),
        ({"loss.noise_offset": 0.01}, "loss.adaptive_noise_scale", "flux"),
        ({"loss.loss": "Huber"}, "loss.huber_delta", "flux"),
        ({"adapter.include": " , "}, "adapter.layers", "flux"),
        ({"adapter.layers": "everything"}, "adapter.conv_alpha", "sdxl"),
        (CASES["full matrix, scaled"], "rank", "flux"),
        (CASES["continued, with a new text adapter"], "rank", "flux"),
        (CASES["continued, with a new text adapter"], "algorithm", "flux"),
        (CASES["continued, with a text rank"] | {"adapter.alpha": 1}, "rank", "flux"),
    ],
)
def test_a_setting_that_only_just_acts_is_not_called_unused(case, key, family, weights):
    values = complete(case)
    assert key not in unused_settings(values)
    assert not kit.same_tensors(weights(values | {key: OTHER_VALUES[key]}, family), weights(values, family))


def test_the_cases_reach_every_rule_of_a_run():
    for rule in rules():
        if not rule.keys[0].startswith("previews."):
            cases = ({"text.adapter": False} | WITHOUT_SEARCH_SETTINGS | complete(case) for case in CASES.values())
            assert any(all(condition.holds(values) for condition in rule.conditions) for values in cases), rule


def test_a_missing_value_makes_nothing_unused():
    assert unused_settings({"rank": 4, "adapter.factor": 2, "optimizer.momentum": 0.5}) == {}
    assert unused_settings({"algorithm": "LoRA", "adapter.factor": 2}) == {"adapter.factor": "only LoKr uses it"}
