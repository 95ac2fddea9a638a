"""Previews that are scored while a run trains."""

from dataclasses import replace
from types import SimpleNamespace

import comfy.model_management
import files
import kit
import practice_kit
import preview_kit
import pytest
import vision_kit

from graft.runs.browsing.scores import verdicts_of
from graft.runs.folder import RunFolder


@pytest.fixture
def parts():
    model, clip, vae, whole = practice_kit.parts()
    dataset = replace(whole, items=whole.items[:3])
    return SimpleNamespace(model=model, clip=clip, vae=vae, audio_vae=None, dataset=dataset, data=files.encode(dataset))


def train(parts, inputs, **settings):
    size = {"width": 64, "height": 64, "steps": 2, "prompts": "a toadstool on sky\na star on navy"}
    previews = preview_kit.previews(parts, **size | inputs)
    return kit.train(parts.model, parts.data, previews=previews, **{"steps": 4, "save_every": 2} | settings)


def scoring(parts):
    return {"clip_vision": vision_kit.dinov2(), "dataset": parts.dataset}


def scored_steps(base):
    (verdict,) = verdicts_of(RunFolder(base / "output/graft/my_lora"))
    return {standing.step: standing.samples for standing in verdict.standings}


def notes(base):
    return " ".join(record.get("note", "") for record in kit.records(base))


def test_scoring_changes_nothing_that_is_learnt_and_goes_on_after_a_stop(parts, base):
    loaded = []

    def stop_at_three(step):
        loaded.extend(comfy.model_management.loaded_models())
        if step == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train(parts, scoring(parts), watchers=[stop_at_three])
    scored = train(parts, scoring(parts))
    assert scored.run == "my_lora"
    assert kit.same_tensors(scored.tensors, kit.train(parts.model, parts.data, name="plain", steps=4).tensors)
    assert vision_kit.dinov2().patcher not in loaded
    assert "ignore" not in notes(base)

    steps = scored_steps(base)
    assert list(steps) == [0, 2, 3, 4]
    assert [sample.picture.prompt for sample in steps[4]] == ["a toadstool on sky", "a star on navy"]
    assert {sample.nearest.prompt for sample in steps[4]} <= {item.name for item in parts.dataset.items}
    assert steps[4][0].likeness != steps[0][0].likeness


@pytest.mark.slow
def test_scoring_can_be_added_to_a_run_and_starts_again_with_other_prompts(parts, base):
    train(parts, {}, steps=1)
    assert train(parts, scoring(parts), steps=2).run == "my_lora"
    assert list(scored_steps(base)) == [1, 2]
    train(parts, scoring(parts) | {"prompts": "a tree"}, steps=3)
    assert {step: len(samples) for step, samples in scored_steps(base).items()} == {2: 1, 3: 1}


@pytest.mark.parametrize("name", ["clip_vision", "dataset"])
def test_one_input_without_the_other_is_named(name, parts, base):
    train(parts, {name: scoring(parts)[name]}, steps=1)
    assert f"Previews ignore `{name}`" in notes(base)
    assert not (base / "output/graft/my_lora/scores").exists()


def test_a_vision_model_that_fails_costs_neither_the_run_nor_its_previews(parts, base, monkeypatch):
    def break_it(step):
        monkeypatch.setattr(vision_kit.dinov2(), "encode_image", lambda *_, **__: 1 / 0)

    assert train(parts, scoring(parts), steps=2, watchers=[break_it]).steps == 2
    assert "step 2 could not be scored" in notes(base)
    assert [record["step"] for record in kit.records(base) if "previews" in record] == [0, 2]
