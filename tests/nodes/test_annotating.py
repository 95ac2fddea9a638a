"""Dataset Items and Update Dataset, on ComfyUI's own executor."""

import gc
import json

import annotators
import files
import numpy as np
import pytest
import sounds
import torch
import videos
from annotators import COLOURS, LOG
from comfy_extras.nodes_textgen import TextGenerate
from executing import Cancelled, Executor
from harness import node
from PIL import Image, ImageDraw
from small_models import SmallCaptioner

from graft.dataset.editing import history
from graft.dataset.sources.roots import Roots
from graft.host import folders


@pytest.fixture(autouse=True)
def empty_log():
    LOG.clear()


def plain(colour, size=(48, 32)):
    return Image.new("RGB", size, COLOURS[colour])


@pytest.fixture
def three(folder):
    return files.write(folder, {"a.png": plain("red"), "b.jpg": plain("green"), "c.png": plain("blue")})


def around(between, items=None, **update):
    return {
        "load": node("GraftLoadDataset", folder="set"),
        "items": node("GraftDatasetItems", dataset=["load", 0], **{"per_round": 2} | (items or {})),
        **between,
        "update": node("GraftUpdateDataset", items=["items", 2], **update),
        "train": node("Receive", dataset=["update", 0]),
    }


def tagging(name="{}", kind="Tag", seed=0, **update):
    tag = node(kind, tagger=["tagger", 0], image=["items", 0], seed=seed)
    return around({"tagger": node("LoadTagger", name=name), "tag": tag}, captions=["tag", 0], **update)


def masking(level=0.5, items=None, **update):
    return around({"mask": node("MaskRed", image=["items", 0], level=level)}, items, masks=["mask", 0], **update)


def with_preview(graph):
    return graph | {"show": node("Show", text=["tag", 0])}


def texts(folder):
    return {path.stem: path.read_text("utf-8") for path in folder.glob("*.txt")}


def trained(shown):
    (dataset,) = shown["train"]["datasets"]
    return dataset


def report(shown):
    return shown["update"]["text"][0]


def undo():
    roots = Roots(folders.dataset_roots())
    history.set_undone(history.next_to_undo(history.recent_steps(roots, lambda folder: True)), True, roots)


@pytest.mark.parametrize("wired", [dict, with_preview])
@pytest.mark.parametrize("cache", ["CLASSIC", "LRU", "NONE", "RAM_PRESSURE"])
def test_one_run_captions_all_and_queueing_again_does_nothing(cache, wired, three):
    executor = Executor(cache)
    shown = executor.run(wired(tagging()))
    assert texts(three) == {"a": "red", "b": "green", "c": "blue"}
    assert [item.captions for item in trained(shown).items] == [("red",), ("green",), ("blue",)]
    assert report(shown) == "Captions: 3 written."
    assert cache == "NONE" or LOG == ["load", "red", "green", "blue"]

    LOG.clear()
    for again in (executor, executor, Executor(cache)):
        assert len(trained(again.run(wired(tagging(seed=1)))).items) == 3
    assert set(LOG) <= ({"load"} if wired is with_preview else set())


def test_a_preview_shows_the_first_round_and_the_node_says_so(three):
    shown = Executor().run(with_preview(tagging()))
    assert shown["show"]["text"] == ["red", "green"]
    assert "get the first 2" in shown["items"]["text"][0]


@pytest.mark.parametrize("cache", ["CLASSIC", "LRU", "RAM_PRESSURE"])
def test_no_node_holds_more_than_a_round(cache, folder):
    files.write(folder, {f"{number}.png": plain("red") for number in range(9)})
    graph = tagging() | {"copy": node("Copy", image=["items", 0])}
    graph["tag"]["inputs"]["image"] = ["copy", 0]
    gc.disable()  # so that a cycle counts as held
    try:
        Executor(cache).run(graph)
    finally:
        gc.enable()
    assert [entry for entry in LOG if isinstance(entry, int)] == [1, 2, 1, 2, 1, 2, 1, 2, 1]
    assert not annotators.ALIVE


@pytest.mark.parametrize("kind", ["TagLater", "TagByExpansion"])
def test_a_node_in_between_may_wait_or_expand(kind, three):
    Executor().run(tagging(kind=kind))
    assert texts(three) == {"a": "red", "b": "green", "c": "blue"}


def test_comfyuis_generate_text_can_be_in_between_and_its_new_seed_is_no_new_work(three):
    sampling = {"temperature": 0.7, "top_k": 64, "top_p": 0.95, "min_p": 0.05, "repetition_penalty": 1.05}
    for seed, expected in enumerate(["Captions: 3 written.", "Captions: 0 written, 3 done before."]):
        inputs = {f"sampling_mode.{name}": value for name, value in (sampling | {"seed": seed}).items()}
        inputs |= {
            "clip": ["clip", 0],
            "image": ["items", 0],
            "prompt": "Look.",
            "max_length": 2,
            "sampling_mode": "on",
        }
        between = {"clip": node("SmallCaptioner"), "text": node("TextGenerate", **inputs)}
        executor = Executor(SmallCaptioner=SmallCaptioner, TextGenerate=TextGenerate)
        assert report(executor.run(around(between, captions=["text", 0]))) == expected


@pytest.mark.parametrize("name", ["silent", "block"])
def test_a_picture_that_got_nothing_is_named_and_not_tried_again(name, three):
    assert "No caption came: set/c.png." in report(Executor().run(tagging(name)))
    LOG.clear()
    assert "No caption came: set/c.png." in report(Executor().run(tagging(name)))
    assert not LOG and texts(three) == {"a": "red", "b": "green"}


def test_cancel_keeps_the_finished_rounds(three):
    executor = Executor()
    with pytest.raises(Cancelled):
        executor.run(tagging("cancel"))
    assert texts(three) == {"a": "red", "b": "green"}
    executor.run(tagging("cancel"))
    assert LOG == ["load", "red", "green", "cancelled", "blue"]


def test_new_work_is_a_changed_picture_a_deleted_caption_or_other_settings_but_never_the_users_text(three):
    executor = Executor()
    executor.run(tagging())
    files.write(three, {"a.png": plain("blue"), "b.txt": "mine", "c.png": plain("blue")})
    LOG.clear()
    executor.run(tagging())
    assert LOG == ["blue"] and texts(three) == {"a": "blue", "b": "mine", "c": "blue"}
    (three / "c.txt").unlink()
    executor.run(tagging())
    assert LOG == ["blue", "blue"] and texts(three)["c"] == "blue"
    executor.run(tagging("very {}"))
    assert texts(three) == {"a": "very blue", "b": "mine", "c": "very blue"}
    executor.run(tagging())
    assert texts(three)["a"] == "blue"


def test_replacing_happens_once_and_spares_a_later_edit(three):
    files.write(three, {"a.txt": "old", "b.txt": "old"})
    Executor().run(tagging(caption_mode="replace"))
    files.write(three, {"b.txt": "mine"})
    Executor().run(tagging(caption_mode="replace"))
    assert texts(three) == {"a": "red", "b": "mine", "c": "blue"}


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("add after", {"a": "a dark red, {}", "b": "A leaf. {}", "c": "{}"}),
        ("add before", {"a": "{}, a dark red", "b": "{}, A leaf.", "c": "{}"}),
    ],
)
def test_an_addition_is_made_once_and_other_settings_replace_it(mode, expected, three):
    files.write(three, {"a.txt": "a dark red\n", "b.txt": "A leaf."})
    for name in ("{}", "{}", "so {}, yes"):
        Executor().run(tagging(name, caption_mode=mode))
        pairs = zip(expected.items(), COLOURS, strict=True)
        assert texts(three) == {stem: text.format(name.format(colour)) for (stem, text), colour in pairs}


def test_every_line_that_is_trained_gets_the_addition(three):
    files.write(three, {"a.txt": "one\ntwo"})
    graph = tagging(caption_mode="add after")
    graph["load"]["inputs"]["caption_lines"] = "each"
    assert trained(Executor().run(graph)).items[0].captions == ("one, red", "two, red")


def test_in_a_chain_a_new_caption_gets_its_addition_again(three):
    def chain(name):
        return tagging(name, caption_mode="replace") | {
            "items 2": node("GraftDatasetItems", dataset=["update", 0]),
            "tagger 2": node("LoadTagger", name="tag {}"),
            "tag 2": node("Tag", tagger=["tagger 2", 0], image=["items 2", 0], seed=0),
            "update 2": node(
                "GraftUpdateDataset", items=["items 2", 2], captions=["tag 2", 0], caption_mode="add after"
            ),
        }

    for name in ("{}", "very {}", "very {}"):
        LOG.clear()
        Executor().run(chain(name))
        assert texts(three)["a"] == f"{name.format('red')}, tag red"
    assert not LOG


def test_one_undo_takes_back_all_rounds_and_the_cached_dataset_is_not_used(three):
    before = {path.name for path in three.iterdir()}
    executor = Executor("LRU")
    executor.run(tagging())
    undo()
    assert {path.name for path in three.iterdir()} == before
    executor.run(tagging())
    assert len(texts(three)) == 3


def test_a_tables_rows_take_the_captions(three):
    files.write(three, {"metadata.jsonl": '{"file_name": "a.png", "text": "old"}\n'})
    shown = Executor().run(tagging(caption_mode="replace"))
    assert json.loads((three / "metadata.jsonl").read_text("utf-8"))["text"] == "red"
    assert trained(shown).items[0].captions == ("red",)


def test_clips_give_a_frame_and_what_cannot_be_shown_is_named(folder):
    files.write(folder, {"a.png": plain("red"), "b.png": b"not a picture"})
    videos.write_frames(folder / "c.mp4", [np.array(plain(colour)) for colour in ["red"] * 3 + ["green"] * 9])
    sounds.write_audio(folder / "d.wav", sounds.tone(1))
    for _ in range(2):
        lines = report(Executor().run(tagging())).splitlines()
        assert "Left out, since it is damaged, or not what its name says: set/b.png." in lines
        assert "Left out, since it is an audio file, and has no picture to show: set/d.wav." in lines
    assert LOG == ["load", "red", "green"]


def test_pictures_from_other_nodes_keep_their_captions_in_memory(base):
    class Pictures:
        FUNCTION, RETURN_TYPES = "make", ("IMAGE",)
        INPUT_TYPES = classmethod(lambda cls: {"required": {}})

        def make(self):
            return (torch.eye(3)[:, None, None].expand(3, 32, 32, 3),)

    graph = tagging() | {"pictures": node("Pictures")}
    graph["load"] = node("GraftDatasetFromImages", images=["pictures", 0], captions="")
    executor = Executor(Pictures=Pictures)
    for _ in range(2):
        assert [item.captions for item in trained(executor.run(graph)).items] == [("red",), ("green",), ("blue",)]
    assert len(LOG) == 4


def test_without_update_dataset_all_pictures_are_given(three):
    graph = {key: own for key, own in with_preview(tagging()).items() if key not in ("update", "train")}
    assert Executor().run(graph)["show"]["text"] == ["red", "green", "blue"]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (tagging(kind="TagAllAsOne"), "captions is a list of 1 for 2 pictures"),
        (with_preview(tagging(kind="TagAllAsOne")), "captions is a list of 1 for 2 pictures"),
        (around({}), "Connect captions, masks or both"),
        (around({"text": node("LoadTagger", name="x")}, captions=["text", 0]), "captions is not made from the Dataset"),
        (
            around({"m": node("SquareMask", image=["items", 0], side=64, value=1)}, masks=["m", 0]),
            "64x64, but .* 48x32",
        ),
    ],
)
def test_what_could_pair_up_wrongly_is_refused(graph, message, three):
    with pytest.raises(RuntimeError, match=message):
        Executor().run(graph)
    assert len(list(three.iterdir())) == 3


def test_a_failure_names_the_node_in_between(three):
    with pytest.raises(RuntimeError, match=r"Tag \(node tag\) failed: too blue"):
        Executor().run(tagging("fail"))


def spotted(*boxes, size=(400, 200)):
    """Red squares on blue."""
    picture = plain("blue", size)
    for left, top, side in boxes:
        ImageDraw.Draw(picture).rectangle((left, top, left + side - 1, top + side - 1), COLOURS["red"])
    return picture


def mask_of(item):
    return np.array(Image.open(item.mask)) / 255


def test_a_mask_lines_up_with_the_upright_picture_and_an_empty_one_drops_nothing(folder):
    files.write(folder, {"b.png": spotted()})
    exif = Image.Exif()
    exif[0x0112] = 6
    spotted((20, 20, 60)).transpose(Image.Transpose.ROTATE_90).save(folder / "a.jpg", exif=exif)
    for _ in range(2):
        shown = Executor().run(masking(items={"size": 200}, background_weight=0.2))
        assert "The mask is empty: set/b.png." in report(shown)
    first, second = trained(shown).items
    expected = np.full((100, 200), 0.2)
    expected[10:40, 10:40] = 1
    assert np.abs(mask_of(first) - expected).mean() < 0.005
    assert second.mask is None and LOG == ["mask", "mask"]


def test_a_placeholder_of_another_shape_counts_as_empty(three):
    graph = around({"m": node("SquareMask", image=["items", 0], side=64, value=0)}, masks=["m", 0])
    assert "The mask is empty: set/a.png, set/b.jpg, set/c.png." in report(Executor().run(graph))


def test_a_mask_that_misses_the_users_crop_counts_as_empty(folder):
    files.write(folder, {"a.png": spotted((20, 20, 60)), "a.png.graft.json": '{"version": 1, "crop": [0.5, 0, 1, 1]}'})
    assert trained(Executor().run(masking(background_weight=0))).items[0].mask is None


def test_masks_can_be_inverted_and_one_that_looks_so_is_named(folder):
    files.write(folder, {"a.png": spotted((100, 20, 160))})
    shown = Executor().run(masking(invert_masks=True, background_weight=0))
    assert mask_of(trained(shown).items[0])[[0, 100], [0, 180]].tolist() == [1, 0]
    assert "check invert_masks: set/a.png" in report(shown)


def test_several_masks_for_one_picture_are_joined(folder):
    picture = spotted((0, 0, 50))
    picture.paste(COLOURS["green"], (300, 0, 400, 50))
    files.write(folder, {"a.png": picture})
    graph = around({"m": node("MaskEachChannel", image=["items", 0])}, masks=["m", 0], background_weight=0)
    assert mask_of(trained(Executor().run(graph)).items[0])[10, [10, 200, 350]].tolist() == [1, 0, 1]


def test_the_users_mask_is_replaced_only_when_asked_and_the_nodes_own_is_renewed(folder):
    files.write(folder, {"a.png": spotted((0, 0, 50)), "b.png": spotted((0, 0, 50))})
    files.write(folder, {"a-masklabel.png": Image.new("L", (400, 200), 255)})
    for settings, corners in [
        ({}, [1, 0.1]),
        ({"background_weight": 0.4}, [1, 0.4]),
        ({"replace_masks": True}, [0.1] * 2),
    ]:
        items = trained(Executor().run(masking(**settings))).items
        assert [mask_of(item)[-1, -1] for item in items] == pytest.approx(corners, abs=0.01)


def test_the_captioner_does_not_load_for_pictures_that_only_lack_a_mask(folder):
    files.write(folder, {"a.png": spotted((0, 0, 50)), "a.txt": "mine"})
    Executor().run(tagging(masks=["mask", 0]) | {"mask": masking()["mask"]})
    assert LOG == ["mask"]


def test_extra_crops_surround_the_regions_and_are_replaced_but_not_the_users_own(folder):
    own = {"version": 1, "extra_crops": [{"box": [0, 0, 0.3, 0.5], "caption": "mine"}]}
    files.write(
        folder, {"a.png": spotted((100, 80, 40), (380, 0, 20), (10, 190, 2)), "a.png.graft.json": json.dumps(own)}
    )
    settings = {"mask_use": "extra crop", "crop_caption": "a face", "crop_margin": 0.5, "smallest_crop": 32}

    def crops(**changes):
        items = trained(Executor().run(masking(**settings | changes))).items
        assert items[0].mask is None
        return [(*item.captions, *np.round(np.array(item.marks.crop) * [400, 200, 400, 200])) for item in items[1:]]

    largest = [("mine", 0, 0, 120, 100), ("a face", 80, 60, 160, 140)]
    assert crops() == crops() == largest
    assert crops(crop_regions="each") == [*largest, ("a face", 360, 0, 400, 40)]
    assert crops(smallest_crop=100) == largest[:1]
    assert len(LOG) == 3


def test_a_result_that_undo_has_brought_back_is_still_the_nodes_own(folder):
    picture = plain("blue")
    picture.paste(COLOURS["red"], (10, 10, 30, 25))
    files.write(folder, {"a.png": picture, "a.txt": "mine"})
    for name, weight in (("A {}", 0.2), ("B {}", 0.4), ("C {}", 0.6)):
        Executor().run(tagging(name, caption_mode="add after"))
        Executor().run(masking(background_weight=weight))
        if name == "B {}":
            undo()
            undo()
    assert texts(folder) == {"a": "mine, C blue"}
    with Image.open(folder / "a-masklabel.png") as mask:
        assert mask.getextrema() == (153, 255)


def test_a_widget_that_shows_a_nodes_last_result_is_no_new_setting(three):
    graph = tagging(caption_mode="replace")
    Executor().run(graph)
    LOG.clear()
    graph["tag"]["inputs"]["shown_tags"] = "blue"
    Executor().run(graph)
    assert LOG == []
