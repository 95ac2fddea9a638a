"""Size, steps and cfg, as Preview Settings and Class Images come."""

from functools import cache
from types import SimpleNamespace

import files
import kit
import practice_kit
import preview_kit
import pytest
import torch
import zoo
from PIL import Image

from graft.nodes.preservation import ClassImages
from graft.nodes.previews import PreviewNode
from graft.nodes.runs import CompareCheckpoints
from graft.sampling import automatic
from graft.sampling.settings import AUTOMATIC, PreviewSettings

build = cache(zoo.build)


def as_it_comes(node):
    return {input.id: input.default for input in node.GET_SCHEMA().inputs if input.id in AUTOMATIC}


def previews(**changes):
    _, clip, vae, _ = practice_kit.parts()
    return preview_kit.previews(
        SimpleNamespace(clip=clip, vae=vae, audio_vae=None), **as_it_comes(PreviewNode) | changes
    )


@pytest.fixture
def portraits(base):
    folder = base / "input/portraits"
    folder.mkdir(parents=True)
    for number, size in enumerate([(32, 48), (32, 48), (48, 32)]):
        Image.effect_noise(size, 40).convert("RGB").save(folder / f"{number}.png")
    return files.encode(files.load("portraits", resolution=64))


def test_previews_as_they_come_suit_the_practice_model_and_the_pictures(portraits, base):
    model = practice_kit.parts()[0]
    chosen = previews()
    with torch.inference_mode():
        prepared = chosen.following(portraits).for_model(model)
        typed = previews(width=32, height=48, steps=20, cfg=2.0).for_model(model)
    assert prepared.notes == ["Previews use width 32, height 48, steps 20 and cfg 2."]
    assert (prepared.key, typed.notes) == (typed.key, [])

    chosen = previews(steps=1)
    kit.train(model, portraits, previews=chosen, steps=1)
    assert {Image.open(file).size for file in (base / "output/graft/my_lora/previews").iterdir()} == {(32, 48)}

    with torch.inference_mode():
        shown = CompareCheckpoints.execute(model, chosen, "my_lora", "all", "1").ui
    assert shown["comparison"][0]["notes"] == ["Previews use width 32, height 48, steps 1 and cfg 2."]


@torch.inference_mode()
def test_class_images_have_the_size_of_the_data_or_else_of_the_model(portraits):
    model, clip, vae, _ = practice_kit.parts()
    inputs = as_it_comes(ClassImages) | {"prompts": "a star", "steps": 1}
    for data, latent_size in ((portraits, (12, 8)), (None, (16, 16))):
        drawn = ClassImages.execute(model, clip, vae, 1, "regularisation", data, **inputs)[0]
        assert drawn.with_role("regularisation")[0].bucket[-2:] == latent_size


@pytest.mark.parametrize(
    ("family", "file", "lora", "expected"),
    [
        ("sd15", "hyperrealistic", "none", (512, 20, 7)),
        ("sd15", "dreamshaper", "turbo/face_v4_step000750", (512, 20, 7)),
        ("flux", "flux1-dev", "none", (1024, 20, 1)),
        ("flux2", "flux-2-klein-4b", "none", (1024, 4, 1)),
        ("z_image", "z_image_bf16", "none", (1024, 25, 4)),
        ("z_image", "z_image_turbo_bf16", "none", (1024, 8, 1)),
        ("z_image", "z_image_bf16", "Lightning-4steps-V1.0", (1024, 4, 1)),
    ],
)
def test_steps_and_cfg_suit_the_model(family, file, lora, expected, monkeypatch):
    monkeypatch.setattr(automatic, "source_file_name", lambda model: f"{file}.safetensors")
    chosen = automatic.suited(PreviewSettings(**AUTOMATIC), build(family), None, lora)
    assert (chosen.width, chosen.steps, chosen.cfg) == expected


def test_values_that_are_typed_or_that_an_api_workflow_leaves_out_stay():
    model = practice_kit.parts()[0]
    typed = PreviewSettings(width=48, height=16, steps=3, cfg=0)
    assert automatic.suited(typed, model, (64, 64)) == typed
    left_out = automatic.suited(PreviewSettings(), model, (64, 64))
    assert (left_out.width, left_out.height, left_out.steps, left_out.cfg) == (1024, 1024, 20, 4)


@pytest.mark.parametrize(("name", "value"), [("width", 8), ("height", 15), ("cfg", -0.5)])
def test_a_value_between_automatic_and_the_range_is_refused(name, value):
    with pytest.raises(ValueError, match=f"`{name}` is {value}"):
        PreviewSettings(**{name: value})
