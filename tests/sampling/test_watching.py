"""Previews, validation, and the nodes that compare and load checkpoints."""

import dataclasses
import shutil
from types import SimpleNamespace

import files
import kit
import numpy as np
import practice_kit
import preview_kit
import pytest
import torch
import zoo
from kit import records
from nodes import EmptyLatentImage, KSampler
from PIL import Image
from safetensors.torch import load_file

from graft.dataset.data import Data
from graft.nodes.runs import CompareCheckpoints, LoadCheckpoint
from graft.offload.executor import Executor
from graft.sampling import previews as previews_module
from graft.sampling.inputs import PreviewInputs
from graft.sampling.settings import PreviewSettings
from graft.training.settings import PerformanceSettings
from graft.training.validation import choose_held_out, hold_out

PROMPT = "a toadstool on sky"


@torch.inference_mode()
def previews(**settings):
    _, clip, vae, _ = practice_kit.parts()
    defaults = {"prompts": PROMPT, "width": 64, "height": 64, "steps": 4, "cfg": 2, "seed": 5}
    return preview_kit.previews(SimpleNamespace(clip=clip, vae=vae, audio_vae=None), **defaults | settings)


@pytest.fixture
def toadstools():
    model, _, _, dataset = practice_kit.parts()
    return model, files.encode(dataset)


def made(base, name="my_lora"):
    folder = base / "output/graft" / name / "previews"
    return {r["step"]: [folder / p["file"] for p in r["previews"]] for r in records(base, name) if "previews" in r}


@torch.inference_mode()
def stock_picture(model, chosen):
    s, empty = chosen.settings, EmptyLatentImage().generate(64, 64)[0]
    sides = preview_kit.text(chosen, PROMPT), preview_kit.text(chosen, "")
    latent = KSampler().sample(model, s.seed, s.steps, s.cfg, s.sampler, s.scheduler, *sides, empty)[0]
    return chosen.vae.decode(latent["samples"])[0].numpy() * 255


@pytest.mark.parametrize(("sampler", "cfg"), [("euler", 2), ("euler_ancestral", 1), ("dpmpp_2m_cfg_pp", 1)])
def test_previews_are_the_stock_samplers_pictures_from_step_0_on(sampler, cfg, toadstools, base):
    chosen = previews(sampler=sampler, cfg=cfg)
    result = kit.train(*toadstools, previews=chosen, steps=5, save_every=3, learning_rate=0.01)
    assert list(made(base)) == [0, 3, 5]
    first, last = (np.asarray(Image.open(made(base)[step][0]), float) for step in (0, 5))
    assert np.abs(first - stock_picture(toadstools[0], chosen)).max() < 1
    assert np.abs(last - stock_picture(kit.apply_adapter(toadstools[0], result.tensors), chosen)).max() < 1
    assert np.abs(last - first).mean() > 2


def wan_previews(**settings):
    chosen = PreviewSettings(prompts="a", width=32, height=32, steps=2, every=1, **settings)
    return PreviewInputs(chosen, preview_kit.t5(), zoo.wan_vae())


def test_clips_are_previewed_within_the_plan_and_change_nothing(gpu, base):
    inputs = kit.model("wan21", gpu.device), kit.data("wan21")
    streamed = PerformanceSettings(blocks_to_swap=99, recompute="every block")
    plain = kit.train(*inputs, name="plain", performance=streamed)
    watched = kit.train(*inputs, previews=wan_previews(frames=9), performance=streamed)
    assert kit.same_tensors(watched.tensors, plain.tensors)
    assert list(made(base)) == [0, 1, 2, 3]
    with Image.open(made(base)[3][0]) as clip:
        assert (clip.n_frames, clip.size) == (9, (32, 32))


def test_the_weights_make_room_for_a_preview_that_needs_it(gpu, base, monkeypatch):
    plans, follow, decode = [], Executor.follow, previews_module.decode
    monkeypatch.setattr(Executor, "follow", lambda self, plan: plans.append(plan.memory) or follow(self, plan))

    def needy(*arguments):
        if not plans[-1].streamed:
            raise torch.OutOfMemoryError
        return decode(*arguments)

    monkeypatch.setattr(previews_module, "decode", needy)
    kit.train(kit.model("wan21", gpu.device), kit.data("wan21"), previews=wan_previews(), steps=1)
    assert list(made(base)) == [0, 1]
    assert not plans[-1].streamed


def test_a_failed_preview_never_ends_the_run(base):
    inputs, broken = (kit.model("wan21"), kit.data("wan21")), wan_previews()
    vae = zoo.wan_vae.__wrapped__()
    vae.decode = lambda latent: torch.empty(1, device="meta").cpu()
    result = kit.train(*inputs, previews=dataclasses.replace(broken, vae=vae))
    assert kit.same_tensors(result.tensors, kit.train(*inputs, name="plain").tensors)
    assert "The preview at step 3 failed, and training goes on" in records(base)[-1]["note"]


def test_other_previews_continue_the_same_run(toadstools, base):
    kit.train(*toadstools, previews=previews(), steps=1)
    assert kit.train(*toadstools, previews=previews(prompts="a star\n\na tree\n"), steps=2).run == "my_lora"
    assert [len(pictures) for pictures in made(base).values()] == [1, 2, 2]


def test_validation_is_at_fixed_noise_falls_as_the_run_learns_and_changes_nothing(toadstools, base):
    model, examples = toadstools
    unseen = [dataclasses.replace(e, role="validation") for e in practice_kit.unseen_toadstools().examples[:3]]
    both = Data((*examples.examples, *unseen))
    scored = kit.train(model, both, steps=30, save_every=10)
    scores = [record["validation"] for record in records(base) if "validation" in record]
    assert len(scores) == 4 and scores == sorted(scores, reverse=True)
    assert kit.same_tensors(scored.tensors, kit.train(model, examples, steps=30, name="plain").tensors)
    kit.train(model, both, steps=1, seed=9, name="other")
    assert next(r["validation"] for r in records(base, "other") if "validation" in r) == scores[0]


def test_a_held_out_picture_is_held_out_at_every_size():
    examples = kit.data("flux", 10).examples
    held = hold_out(Data(examples * 2), choose_held_out(Data(examples * 2), 0.2))
    assert len(held.with_role("validation")) == 4
    assert not {e.name for e in held.with_role("validation")} & {e.name for e in held.with_role("train")}
    with pytest.raises(ValueError, match="at least two"):
        choose_held_out(Data(examples[:1]), 0.2)


@torch.inference_mode()
def test_checkpoints_load_and_compare_as_the_stock_loader_applies_them(toadstools, base):
    model, chosen = toadstools[0], previews(prompts=f"{PROMPT}\na star")
    kit.train(*toadstools, steps=6, save_every=3, learning_rate=0.01, validation_share=0.1)
    expected = stock_picture(
        kit.apply_adapter(model, load_file(next(base.glob("output/graft/*/checkpoints/*3.*")))), chosen
    )
    assert np.array_equal(stock_picture(LoadCheckpoint.execute(model, "my_lora", "3", 1.0)[0][0], chosen), expected)
    shutil.copytree(base / "output/graft/my_lora", base / "output/graft/renamed")
    assert LoadCheckpoint.execute(model, "renamed", "best", 1.0)[0][0].patches

    sheet = CompareCheckpoints.execute(model, chosen, "my_lora", "all", "1, 0")[0][0].numpy() * 255

    def tile(column, row):
        left, top = 6 + 198 * column, 81 + 219 * row
        return sheet[top + 1 : top + 192 : 3, left + 1 : left + 192 : 3]

    assert sheet.shape == (936, 600, 3)
    assert np.abs(tile(1, 0) - expected).max() < 1.5
    assert np.array_equal(tile(2, 1), tile(0, 1))


@pytest.mark.parametrize(
    ("run", "checkpoint", "message"),
    [
        ("../graft/my_lora", "latest", r"no run named '../graft/my_lora'.*It has: my_lora"),
        ("my_lora", "7", "has no checkpoint '7'. It has 3"),
        ("my_lora", "best", "had no validation data"),
    ],
)
def test_a_checkpoint_that_is_not_there_is_named(run, checkpoint, message):
    kit.train(model := kit.model("flux"), kit.data("flux"))
    with pytest.raises(ValueError, match=message):
        LoadCheckpoint.execute(model, run, checkpoint, 1.0)
