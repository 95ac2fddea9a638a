"""Wan 2.2's two experts from one Train LoRA."""

import os
import re
import shutil
import subprocess
import sys

import comfy.model_management
import dynamic
import kit
import nodes
import preview_kit
import pytest
import torch
import zoo
from bootstrap import ROOT
from comfy_extras.nodes_model_advanced import ModelSamplingSD3
from comfy_extras.nodes_wan import WanImageToVideo
from environment import with_import_path
from preview_kit import load_lora, parts, picture, previews, text
from safetensors.torch import load_file

from graft.adapters.settings import AdapterSettings
from graft.nodes.routes.watching import run_of_node
from graft.nodes.runs import CompareCheckpoints
from graft.nodes.train import TrainLora
from graft.runs import live
from graft.runs.experts import train_experts
from graft.training.settings import LossSettings, TextSettings, TrainSettings
from graft.training.text_encoder import TextTraining

slow = pytest.mark.slow
SETTINGS = {"steps": 2, "rank": 4, "learning_rate": 0.02}


def experts(family="wan21", device="cpu", shift=5):
    return [ModelSamplingSD3().patch(parts(family, seed, device).model, shift)[0] for seed in (0, 1)]


@torch.inference_mode()
def train(models, chosen=None, watchers=(), family="wan21", text=None, **settings):
    callbacks = list(map(kit.Watcher, watchers))
    return train_experts(*models, kit.data(family), TrainSettings(**SETTINGS | settings), chosen, text, None, callbacks)


@torch.inference_mode()
def two_ksamplers(high, low, inputs, steps=4, handover=2):
    """As in ComfyUI's own workflow, which with a shift of 5 hands over at step 2 of 4."""
    positive, negative, latent = inputs
    shared = 5, steps, 2, "euler", "simple", positive, negative
    (latent,) = nodes.KSamplerAdvanced().sample(high, "enable", *shared, latent, 0, handover, "enable")
    return nodes.KSamplerAdvanced().sample(low, "disable", *shared, latent, handover, 10000, "disable")[0]["samples"]


def from_text(own):
    return text(own, "a cat"), text(own, ""), {"samples": torch.zeros(1, 16, 1, 4, 4)}


def test_each_expert_gets_the_adapter_of_a_run_on_its_own_noise_levels(base):
    high, low = experts()
    with torch.inference_mode():
        output = TrainLora.execute(high, kit.data("wan21"), low_noise_model=low, name="cat", **SETTINGS)

    assert output.ui["text"] == ["loras/cat_high_noise.safetensors", "loras/cat_low_noise.safetensors"]
    assert output[4] == "cat_high_noise"
    pairs = zip((high, low), (output[0], output[6]), ("high noise", "low noise"), output.ui["text"], strict=True)
    for model, adapted, expert, file in pairs:
        alone = kit.train(model, kit.data("wan21"), loss=LossSettings(expert=expert), **SETTINGS)
        assert kit.same_tensors(load_file(base / "output" / file), alone.tensors)
        assert adapted.model is model.model and adapted.patches

    choices = ("latest", "high noise", "low noise")
    assert [run_of_node("cat", expert=one).name for one in choices] == [
        f"cat_{n}_noise" for n in ("low", "high", "low")
    ]


@pytest.mark.parametrize("algorithm", ["LoRA", *kit.slow("LoKr")])
def test_previews_and_comparisons_go_through_both_as_far_as_each_is_trained(algorithm, loras, monkeypatch):
    own, models = parts("wan21"), experts()
    lightning = [
        preview_kit.lightning_lora(own.model, loras / f"lightning_{seed}.safetensors", seed) for seed in (0, 1)
    ]
    chosen = previews(own, steps=4, lora="lightning_0.safetensors", low_noise_lora="lightning_1.safetensors")
    rounds = preview_kit.watch_latents(monkeypatch)

    def assert_is(latents, *results):
        adapted = [load_lora(model, one.tensors) if one else model for model, one in zip(models, results, strict=True)]
        expected = two_ksamplers(*map(load_lora, adapted, lightning), from_text(own))
        assert kit.distance(latents[0], expected) < 1e-4

    high, low = train(models, chosen, algorithm=algorithm)
    later_high, later_low = train(models, chosen, algorithm=algorithm, steps=3)
    trained_so_far = [(None, None), (high, None), (high, None), (high, low), (later_high, low), (later_high, later_low)]
    for latents, results in zip(rounds, trained_so_far, strict=True):
        assert_is(latents, *results)

    compared = preview_kit.watch_comparison(monkeypatch)
    with torch.inference_mode():
        CompareCheckpoints.execute(models[0], chosen, high.run, "2, latest", "1", models[1])
    for latents, results in zip(compared, [(None, None), (high, low), (later_high, later_low)], strict=True):
        assert_is(latents, *results)


@slow
@pytest.mark.parametrize(("steps", "handover"), [(20, 8), (1, 1)])
def test_image_to_video_hands_over_at_its_own_boundary(steps, handover, monkeypatch):
    own, models = parts("wan22_i2v"), experts("wan22_i2v")
    rounds = preview_kit.watch_latents(monkeypatch)
    results = train(models, previews(own, steps=steps, frames=5, first_frame=picture(1)), family="wan22_i2v")
    with torch.inference_mode():
        inputs = WanImageToVideo.execute(*from_text(own)[:2], own.vae, 32, 32, 5, 1, picture(1)).args
    adapted = [load_lora(model, result.tensors) for model, result in zip(models, results, strict=True)]
    assert kit.distance(rounds[-1][0], two_ksamplers(*adapted, inputs, steps, handover)) < 1e-4


@slow
def test_dynamic_vram_gives_the_same_previews(loras, monkeypatch):
    own = parts("wan21")
    preview_kit.lightning_lora(own.model, loras / "lightning.safetensors")
    chosen = previews(own, steps=4, lora="lightning.safetensors", low_noise_lora="lightning.safetensors")
    rounds = preview_kit.watch_latents(monkeypatch)
    train(experts(), chosen, name="plain")
    with dynamic.enabled():
        train(experts(), chosen)
    assert len(rounds) == 8
    assert kit.distance(rounds[7][0], rounds[3][0]) < 1e-4


@slow
def test_the_other_expert_leaves_the_gpu_and_changes_nothing(gpu, monkeypatch):
    own, models = parts("wan21"), experts(device=gpu.device)
    rounds = preview_kit.watch_latents(monkeypatch)
    held = {"plain": [], "watched": []}
    plain = train(models, None, [lambda step: held["plain"].append(gpu.held())], name="plain")
    watched = train(models, previews(own, steps=4, every=1), [lambda step: held["watched"].append(gpu.held())])
    assert len(rounds) == 6
    assert held["watched"] == held["plain"]
    assert all(kit.same_tensors(one.tensors, other.tensors) for one, other in zip(plain, watched, strict=True))


@slow
@pytest.mark.parametrize("run", ["my_lora_high_noise", "my_lora_low_noise"])
def test_a_cancelled_pair_continues_to_the_same_adapters(run, base):
    def cancel(step):
        if run in live.RUNNING and step == 1:
            raise comfy.model_management.InterruptProcessingException

    models = experts()
    with pytest.raises(comfy.model_management.InterruptProcessingException):
        train(models, watchers=[cancel])
    with torch.inference_mode():  # with as much as there is
        CompareCheckpoints.execute(models[0], previews(parts("wan21")), run, "all", "1", models[1])

    continued = train(models)
    assert [result.run for result in continued] == ["my_lora_high_noise", "my_lora_low_noise"]
    assert len(list(base.glob("output/loras/*"))) == 2
    for result, unbroken in zip(continued, train(models, name="unbroken"), strict=True):
        assert kit.same_tensors(result.tensors, unbroken.tensors)


@slow
def test_finish_ends_one_expert_and_the_other_goes_on():
    def finish(step):
        if "my_lora_high_noise" in live.RUNNING:
            live.RUNNING["my_lora_high_noise"].pressed.add("finish")

    assert [result.steps for result in train(experts(), watchers=[finish], steps=5)] == [2, 5]


ON_RANKS = """
import conftest, kit, torch
from preview_kit import parts, previews
from test_experts import SETTINGS, experts
from graft.runs.experts import train_experts
from graft.training.distributed import DistributedState
from graft.training.settings import TrainSettings
with DistributedState.join(torch.device("cpu"), 120) as distributed, torch.inference_mode():
    inputs = kit.data("wan21"), TrainSettings(**SETTINGS), previews(parts("wan21"), steps=4), None, distributed
    results = train_experts(*experts(), *inputs)
    torch.save([kit.flat(result.tensors.values()) for result in results], f"{distributed.rank}.pt")
"""


@slow
@pytest.mark.skipif(os.name == "nt", reason="torchrun is tested on POSIX only")
def test_two_ranks_train_the_experts_that_one_does_at_twice_the_batch(tmp_path):
    (tmp_path / "script.py").write_text(ON_RANKS, "utf-8")
    folders = "tests", "tests/support", "tests/sampling", "scripts", "benchmarks"
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    words = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous, "script.py"]
    environment = with_import_path(*(ROOT / folder for folder in folders))
    done = subprocess.run(words, env=environment, capture_output=True, encoding="utf-8", cwd=tmp_path)
    assert not done.returncode, done.stderr[-3000:]

    alone = train(experts(), batch_size=2)
    for rank in (0, 1):
        for values, result in zip(torch.load(tmp_path / f"{rank}.pt"), alone, strict=True):
            assert kit.distance(values, kit.flat(result.tensors.values())) < 1e-3


def swapped():
    high, low = experts()
    high.cached_patcher_init = None, ("models/wan2.2_t2v_low_noise_14B.safetensors", {})
    low.cached_patcher_init = None, ("models/wan2.2_t2v_high_noise_14B.safetensors", {})
    return high, low


@pytest.mark.parametrize(
    ("models", "settings", "message"),
    [
        (experts, {"loss": LossSettings(expert="high noise")}, "Set `expert` in Loss Settings to no"),
        (experts, {"loss": LossSettings(lowest=0.9)}, "leave the low noise expert nothing"),
        (experts, {"adapter": AdapterSettings(continue_from="a.safetensors")}, "`continue_from` names one file"),
        (experts, {"adapter": AdapterSettings(helper="a.safetensors")}, "`helper` names one file"),
        (experts, {"text": TextTraining(TextSettings(), None)}, "Disconnect Text Settings"),
        (lambda: [zoo.build("wan21"), zoo.build("wan21")], {}, "are the same model"),
        (lambda: [zoo.build("wan21"), zoo.build("wan22_i2v")], {}, "different kinds of Wan"),
        (lambda: [zoo.build("wan21"), zoo.build("flux")], {}, "`low_noise_model` is Flux"),
        (swapped, {}, "swapped"),
    ],
)
def test_what_cannot_be_done_for_two_experts_is_refused_before_either_trains(models, settings, message, base):
    with pytest.raises(ValueError, match=re.escape(message)):
        train(models(), **settings)
    assert not (base / "output/graft").exists()


def test_previews_need_one_noise_schedule():
    with pytest.raises(ValueError, match="different noise schedules"):
        train([experts()[0], experts(shift=8)[1]], previews(parts("wan21")))


def test_both_experts_branch_from_a_checkpoint_of_either(base):
    models = experts()
    whole = train(models, save_every=1)
    done = []
    branches = train(models, watchers=[done.append], branch_from="my_lora_low_noise:1")
    assert ([result.run for result in branches], done) == (["my_lora_high_noise_2", "my_lora_low_noise_2"], [2, 2])
    assert all(kit.same_tensors(branch.tensors, own.tensors) for branch, own in zip(branches, whole, strict=True))

    for result in whole:
        shutil.rmtree(base / "output/graft" / result.run)
    longer = train(models, steps=3, branch_from="my_lora_low_noise:1")
    assert [result.run for result in longer] == [result.run for result in branches]
