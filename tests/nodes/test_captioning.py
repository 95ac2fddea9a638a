"""Caption Dataset, on ComfyUI's own executor, with real CLIP objects that have small random weights."""

from unittest.mock import patch

import comfy.model_management
import comfy.sd
import comfy.utils
import encoders
import files
import numpy as np
import pytest
import sounds
import torch
import videos
import zoo
from annotators import COLOURS, colour_of
from comfy_extras.nodes_textgen import TextGenerate
from executing import Cancelled, Executor
from harness import node
from PIL import Image

from graft.dataset.annotating.answers import caption_in
from graft.dataset.annotating.instructions import CaptionSettings
from graft.host import captioning
from graft.nodes.widgets import as_image


def run(make_clip=encoders.small_captioner, name="captioner", **settings):
    """After a restart, and with Caption Dataset as the last node. Gives its report."""

    class Loader:
        FUNCTION, RETURN_TYPES = "load", ("CLIP",)
        INPUT_TYPES = classmethod(lambda cls: {"required": {"name": ("STRING",)}})

        def load(self, name):
            return (make_clip(),)

    graph = {
        "load": node("GraftLoadDataset", folder="set"),
        "clip": node("Loader", name=name),
        "caption": node(
            "GraftCaptionDataset", dataset=["load", 0], clip=["clip", 0], **{"instruction": "person"} | settings
        ),
    }
    return Executor(Loader=Loader).run(graph)["caption"]["text"][0]


def plain(colour, size=(48, 32)):
    return Image.new("RGB", size, COLOURS[colour])


def texts(folder):
    return {path.stem: path.read_text("utf-8") for path in folder.glob("*.txt")}


@pytest.fixture
def seen():
    """The real tokenizer, with a generator that answers with the colour of each picture in its tokens."""
    calls = []

    def generate(clip, tokens, max_length, **_):
        colours = [colour_of(picture) for picture in captioning._pictures_in(tokens)]
        if colours == ["blue"] and calls[-1:] == ["cancel next"]:
            calls.pop()
            raise comfy.model_management.InterruptProcessingException
        calls.insert(0, " ".join(colours))
        answer = f"<think>Hm.</think>It is {calls[0]}. That is all there is."
        return clip.tokenizer.qwen3vl_4b.tokenizer(answer)["input_ids"][:max_length]

    with patch.object(comfy.sd.CLIP, "generate", generate):
        yield calls


def caption(colours):
    return f"It is {colours}. That is all there is."


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_the_generator_gets_what_generate_text_gives_it(temperature, folder):
    files.write(folder, {"a.png": 0})
    clip = encoders.small_captioner()
    calls = []

    def generate(clip, tokens, **options):
        calls.append((tokens, {name: value for name, value in options.items() if name != "state"}))
        return original(clip, tokens, **options)

    (modes,) = [widget for widget in TextGenerate.GET_SCHEMA().inputs if widget.id == "sampling_mode"]
    defaults = {widget.id: widget.default for widget in modes.options[0].inputs}
    sampling = {"sampling_mode": "on", **defaults, "seed": 5} if temperature else {"sampling_mode": "off"}
    original = comfy.sd.CLIP.generate
    with patch.object(comfy.sd.CLIP, "generate", generate), torch.inference_mode():
        run(max_length=4, temperature=temperature, seed=5, own_text="Be brief.")
        prompt = CaptionSettings(own_text="Be brief.").prompt(is_clip=False)
        text = TextGenerate.execute(clip, prompt, 4, sampling, image=as_image(files.picture(0)))[0]

    def comparable(tokens):
        (row,) = tokens["qwen3vl_4b"]
        return [token["data"].tolist() if isinstance(token, dict) else token for token, _ in row]

    (own_tokens, own_options), (their_tokens, their_options) = calls
    assert own_options == their_options
    assert comparable(own_tokens) == comparable(their_tokens)
    assert texts(folder)["a"] == caption_in(text, is_cut_off=True, is_tags=False) != ""


def test_only_missing_captions_are_written_and_then_the_model_is_not_loaded(seen, folder):
    files.write(
        folder, {"a.png": plain("red"), "b.png": plain("green"), "b.txt": "mine", "c.png": plain("blue"), "c.txt": " "}
    )
    assert run() == "Captions: 2 written, 1 already there."
    assert texts(folder) == {"a": caption("red"), "b": "mine", "c": caption("blue")}
    assert run(pytest.fail, instruction="style") == "Captions: 0 written, 3 already there."


def test_replacing_goes_on_after_cancel_and_is_done_once_for_each_instruction_and_model(seen, folder):
    files.write(folder, {"a.png": plain("red"), "a.txt": "old", "b.png": plain("blue"), "b.txt": "old"})
    seen.append("cancel next")
    with pytest.raises(Cancelled):
        run(write="all captions")
    assert texts(folder) == {"a": caption("red"), "b": "old"}
    assert run(write="all captions") == "Captions: 1 written, 1 done before."
    files.write(folder, {"a.txt": "mine"})
    run(pytest.fail, write="all captions")
    assert texts(folder) == {"a": "mine", "b": caption("blue")}
    assert run(write="all captions", instruction="object") == "Captions: 2 written."
    assert run(name="another", write="all captions", instruction="object") == "Captions: 2 written."


def test_what_the_user_edits_or_deletes_during_a_run_stays_so(seen, folder):
    files.write(folder, {"a.png": plain("red"), "a.txt": "old", "b.png": plain("blue")})
    generate = comfy.sd.CLIP.generate

    def meanwhile(*arguments, **options):
        files.write(folder, {"a.txt": "mine"})
        (folder / "b.png").unlink()
        return generate(*arguments, **options)

    with patch.object(comfy.sd.CLIP, "generate", meanwhile):
        report = run(write="all captions")
    assert "set/a.png is left as it is" in report and "set/b.png" in report
    run(pytest.fail, write="all captions")
    assert texts(folder) == {"a": "mine"}


def test_it_sees_the_users_crop_and_trim_and_names_what_it_cannot_see(seen, folder):
    picture = plain("red", (100, 40))
    picture.paste(COLOURS["green"], (70, 0, 100, 40))
    files.write(
        folder, {"a.png": picture, "a.png.graft.json": '{"version": 1, "crop": [0.6, 0, 1, 1]}', "d.png": "text"}
    )
    videos.write_frames(folder / "b.mp4", [np.array(plain(colour)) for colour in COLOURS for _ in range(16)])
    files.write(folder, {"b.mp4.graft.json": '{"version": 1, "trim": [1, 3]}'})
    sounds.write_audio(folder / "c.wav", sounds.tone(1))
    report = run()
    assert texts(folder) == {"a": caption("green"), "b": caption("green green blue blue")}
    assert "audio file, and has no picture to show: set/c.wav" in report
    assert "damaged, or not what its name says: set/d.png" in report


def test_an_edit_pair_shows_the_control_and_then_the_target(seen, folder):
    files.write(folder, {"a.png": plain("red"), "a-condlabel.png": plain("blue", (64, 64)), "b.png": plain("red")})
    assert "no control picture to compare with: set/b.png" in run(instruction="edit pair")
    assert texts(folder) == {"a": caption("blue red")}


def test_a_caption_that_is_cut_off_or_empty_is_named(seen, folder):
    files.write(folder, {"a.png": plain("red")})
    assert "No caption came within max_length, 2 tokens: set/a.png" in run(max_length=2)
    assert "No caption came" in run(pytest.fail, max_length=2) and not texts(folder)
    assert "Cut off at max_length, 12 tokens: set/a.png" in run(max_length=12)
    assert texts(folder) == {"a": "It is red."}


def test_the_bar_counts_pictures_and_not_tokens(folder):
    files.write(folder, {"a.png": 0, "b.png": 1})
    updates = []
    with patch.object(comfy.utils, "PROGRESS_BAR_HOOK", lambda value, total, *_, **__: updates.append((value, total))):
        run(max_length=3)
    assert updates[0] == (0, 2) and updates[-1] == (2, 2) and {total for _, total in updates} == {2}


@pytest.mark.parametrize(
    ("make_clip", "message"),
    [
        (zoo.sdxl_clip, "SDXLClipModel cannot generate text"),
        pytest.param(encoders.z_image_clip, "ZImageTEModel_ would write without seeing", marks=pytest.mark.slow),
    ],
)
def test_a_clip_that_cannot_caption_is_refused_by_name(make_clip, message, folder):
    files.write(folder, {"a.png": 0})
    with pytest.raises(RuntimeError, match=message):
        run(make_clip)
    assert not texts(folder)


@pytest.mark.parametrize(("kept", "message"), [(0, "without seeing the picture"), (1, "sees only 1 of the 4")])
def test_a_tokenizer_that_drops_pictures_is_refused_before_anything_is_written(kept, message, folder):
    files.write(folder, {"a.png": 0})
    videos.write_video(folder / "b.mp4", 8)
    original = comfy.sd.CLIP.tokenize

    def tokenize(clip, text, image, **options):
        return original(clip, text, image=image[:kept] if kept else None, **options)

    with patch.object(comfy.sd.CLIP, "tokenize", tokenize), pytest.raises(RuntimeError, match=message):
        run()
    assert not texts(folder)


@pytest.mark.slow
@pytest.mark.parametrize("make_clip", [encoders.small_captioner, encoders.gemma3_clip])
def test_each_frame_reaches_the_language_model(make_clip):
    clip = make_clip()
    (network,) = [module.transformer for module in clip.cond_stage_model.modules() if hasattr(module, "transformer")]
    captioner = captioning.Captioner(clip, max_length=1, temperature=0, seed=0)
    frames = torch.rand(3, 64, 64, 3)
    changed = torch.cat([frames[:2], frames[:1]])
    with patch.object(network, "generate", return_value=[5]) as generate, torch.inference_mode():
        captioner.check(len(frames))
        for pictures in (frames, frames, changed):
            captioner.ask("Look.", pictures)
    first, same, other = (call.args[0] for call in generate.call_args_list)
    assert torch.equal(first, same) and not torch.equal(first, other)


def test_own_text_alone_must_not_be_empty(folder):
    files.write(folder, {"a.png": 0})
    with pytest.raises(RuntimeError, match="own_text is empty"):
        run(instruction="own text only")


@pytest.mark.parametrize(
    ("answer", "is_cut_off", "is_tags", "expected"),
    [
        ("It could be a dog.</think>\n\nA cat.<|im_end|>", False, False, "A cat."),
        ("<think>It could be", True, False, ""),
        ('Sure! Here is a caption for the picture:\n\n"A **black** cat."', False, False, "A black cat."),
        ('"Open" is written above "Shop"', False, False, '"Open" is written above "Shop"'),
        ("A cat. It weighs 3.5 kil", True, False, "A cat."),
        ("A cat on a", True, False, "A cat on a"),
        ("Tags:\n- cat\n- sofa, cat, indoors.", False, True, "cat, sofa, indoors"),
        ("1. cat\n2. 3d glasses", False, True, "cat, 3d glasses"),
        ("cat, sofa, ind", True, True, "cat, sofa"),
    ],
)
def test_the_caption_is_found_in_an_answer(answer, is_cut_off, is_tags, expected):
    assert caption_in(answer, is_cut_off, is_tags) == expected
