"""Previews that take the trigger, or whole samples, from the training data."""

import kit
import practice_kit
import pytest
import torch
from files import encode, load, picture, write
from models import moving, pixels, write_media
from setups import SETUPS

from graft.nodes.runs import CompareCheckpoints
from graft.sampling.inputs import PreviewInputs
from graft.sampling.settings import AUTOMATIC, PreviewSettings


def previews(prompts=""):
    _, clip, vae, _ = practice_kit.parts()
    return PreviewInputs(PreviewSettings(prompts=prompts, **AUTOMATIC | {"steps": 1}), clip, vae)


def following(dataset, prompts=""):
    model, *_ = practice_kit.parts()
    return previews(prompts).following(encode(dataset).for_model(model))


@pytest.mark.parametrize(("trigger", "wanted"), [("zxq", ["a zxq, zxq", "sky"]), ("", ["a ,", "sky"])])
def test_the_trigger_takes_the_place_of_its_placeholder(trigger, wanted, folder):
    dataset = load(write(folder, {"a.png": 0}), trigger=trigger)
    assert following(dataset, "a [trigger], [trigger]\nsky").settings.prompt_lines == wanted


def test_with_no_prompt_two_samples_are_edited_each_by_its_own_caption(folder):
    for index, name in enumerate("abc"):
        write(folder, {f"{name}.png": index, f"{name}.txt": f"edit\n{name}", f"control/{name}.png": 50 * (1 + index)})
    inputs = following(load(folder, resolution=128, trigger="zxq"))
    assert inputs.settings.prompt_lines == ["zxq, edit a", "zxq, edit b"]
    ((first, second),) = inputs.sockets.controls
    assert torch.equal(first, pixels(picture(50)))
    assert torch.equal(second, pixels(picture(100)))


def test_a_sample_with_other_inputs_or_no_caption_is_passed_over(folder):
    write(folder, {"a.png": 0, "control/a.png": 1, "b.png": 2, "b.txt": "two", "control/b.png": 3})
    write(folder, {"c.png": 4, "c.txt": "three", "control/c.png": 5, "control/c_1.png": 6})
    inputs = following(load(folder))
    assert inputs.settings.prompt_lines == ["two"]
    assert [len(pictures) for pictures in inputs.sockets.controls] == [1]


@pytest.mark.slow
def test_a_clip_starts_from_its_own_first_frame(folder):
    write_media(folder / "a.mkv", frames := moving(5), fps=16)
    setup = SETUPS["Wan 2.2 I2V"]
    data = setup.data(load(write(folder, {"a.txt": "a pan"}), resolution=128), setup.model())
    inputs = PreviewInputs(PreviewSettings(), **setup.encoders()).following(data)
    (first_frame,) = inputs.sockets.first_frame
    assert torch.equal(first_frame, pixels(frames[0]))


def test_compare_checkpoints_knows_the_runs_trigger_but_has_no_samples(folder, base):
    model, *_ = practice_kit.parts()
    data = encode(load(write(folder, {"a.png": 0}), trigger="star"))
    run = kit.train(model, data, steps=1).run

    @torch.inference_mode()
    def grid(prompts):
        return CompareCheckpoints.execute(model, previews(prompts), run, "all", "1")[0]

    assert torch.equal(grid("a red [trigger]"), grid("a red star"))
    with pytest.raises(ValueError, match="at least one prompt"):
        grid("")
