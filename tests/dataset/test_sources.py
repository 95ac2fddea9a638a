"""Finding items in folders, as people lay them out and type their paths."""

import json
import os
import random
import unicodedata

import folder_paths
import pytest
import yaml
from files import captions, encode, link, load, write

from graft.dataset import limits
from graft.dataset.captions.texts import full_caption
from graft.nodes.datasets import LoadDataset


def test_captions_are_found_in_any_letter_case_and_wherever_an_extension_stands_in_the_path(folder):
    write(
        folder,
        {"a.PNG": 0, "a.TXT": "one", "B.jpg": 1, "b.Caption": "two", "x.png.d/c.png": 2, "x.png.d/c.txt": "three"},
    )
    write(
        folder,
        {"d.png.png": 3, "d.png.txt": "four", "e.v2.webp": 4, "e.v2.txt": "five", "f.jpg": 5, "f.jpg.txt": "six"},
    )
    write(folder, {unicodedata.normalize("NFD", "é.png"): 6, "é.txt": "seven", "g [1].png": 7, "g [1].txt": "eight"})
    assert sorted(captions(load()).values()) == sorted(["one", "two", "three", "four", "five", "six", "seven", "eight"])


def test_all_strays_are_listed_and_system_files_are_no_problem(folder):
    junk = ["._a.png", ".DS_Store", "Thumbs.db", "__MACOSX/a.png", ".thumbs/a.png", "@eaDir/a.png", "a.npz"]
    write(folder, {"a.png": 0, "notes.docx": b"x", "IMG_1.JPG": 1, "IMG_1.MOV": b"x"} | dict.fromkeys(junk, b"junk"))
    dataset = load()
    assert list(captions(dataset)) == ["a.png", "IMG_1.JPG"]
    assert [skip.name for skip in dataset.skipped if not skip.expected] == ["set/notes.docx"]
    assert len(dataset.skipped) == 2 + len(junk)


@pytest.mark.parametrize(
    ("name", "repeats", "words"),
    [
        ("20_ohwx man", 20, "ohwx man"),
        ("5_cat/more", 5, "cat"),
        ("100_猫", 100, "猫"),
        *(
            (plain, 1, "")
            for plain in ("2024_trip", "20240101_beach", "01_intro", "12_25", "DCIM/100_CANON", "101_PANA", "cat_5")
        ),
    ],
)
def test_only_kohyas_folder_names_give_repeats_and_class_words(folder, name, repeats, words):
    (item,) = load(write(folder, {f"{name}/a.png": 0}), repeats=2).items
    assert (item.options.repeats, full_caption(item)) == (2 * repeats, words)


def test_order_does_not_depend_on_the_file_system(folder, monkeypatch):
    names = ["a.png", "B.png", "c.png", "é.png", "Sub/a.png", "z/a.png"]
    write(folder, dict.fromkeys(names, 0))
    scandir = os.scandir

    class Shuffled(list):
        def __enter__(self):
            return self

        def __exit__(self, *exception):
            pass

    for seed in range(3):
        with monkeypatch.context() as patch:
            patch.setattr(
                os,
                "scandir",
                lambda path, seed=seed: Shuffled(random.Random(seed).sample(e := list(scandir(path)), len(e))),
            )
            assert list(captions(load())) == names


def test_masks_and_controls_are_companions_and_not_items(folder):
    write(folder, dict.fromkeys(["a.jpg", "a-masklabel.png", "a-condlabel.png"], 0))
    write(folder / "more", dict.fromkeys(["b.jpg", "masks/b.png", "control_1/b.png", "control_2/b.webp"], 0))
    first, second = load().items
    assert (first.mask.name, [path.name for path in first.controls]) == ("a-masklabel.png", ["a-condlabel.png"])
    assert (second.mask.parent.name, [path.suffix for path in second.controls]) == ("masks", [".png", ".webp"])


def test_a_control_folder_may_stand_beside_the_dataset(base):
    write(base / "input", {"pairs/after/a.png": 0, "pairs/before/a.jpg": 1})
    assert load("pairs/after", control_folder="before").items[0].controls == (base / "input/pairs/before/a.jpg",)


def test_chained_datasets_keep_their_own_settings_and_unfilled_ones_are_passed_over(base):
    write(base, {"datasets/set/a.png": 0, "input/other/b.png": 1})
    chain = load(
        "", load("other", load(" ", load(repeats=3)), role="regularisation", resolution=32, more_resolutions="48,64")
    )
    assert [(e.role, e.repeats, e.bucket[:2]) for e in encode(chain).examples] == [
        ("train", 3, (96, 64)),
        *(("regularisation", 1, size) for size in [(40, 24), (56, 40), (72, 48)]),
    ]


def test_a_dataset_with_nothing_in_it_says_where_graft_looked(folder):
    with pytest.raises(ValueError, match=r"(?s)no usable picture, video or audio file in set or below.*a\.docx"):
        load(write(folder, {"a.docx": b""}))
    with pytest.raises(ValueError, match="Type a folder"):
        encode(load(""))


@pytest.mark.parametrize(
    "typed",
    ["{}", '"{}"', " '{}/' ", "set\\", "./set", "set/../set", "datasets/set", "Datasets\\set\\", "./datasets/set"],
)
def test_a_pasted_path_under_a_root_works(folder, typed):
    write(folder, {"a.png": 0})
    assert list(captions(load(typed.format(str(folder).replace("/", "\\"))))) == ["a.png"]


def test_a_roots_name_may_be_typed_unless_a_folder_has_that_name(base):
    write(base, {"input/photos/a.png": 0, "datasets/photos/b.png": 1, "datasets/input/cats/c.png": 2})
    typed = ["input/photos", f"{base.name}/datasets/photos", "input/cats"]
    assert [load(path).items[0].source.name for path in typed] == ["a.png", "b.png", "c.png"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("potos", "photos"),
        ("people/jane_do", "people/jane doe"),
        ("dataset.tml", "people/dataset.toml"),
        ("C:\\Users\\me\\Pictures\\Photos", "photos"),
        ("/Users/me/Desktop/jane doe/", "people/jane doe"),
    ],
)
def test_a_path_that_is_not_found_gets_the_near_names_and_none_of_the_servers(base, typed, meant):
    write(base / "datasets", {"photos/a.png": 0, "people/jane doe/a.png": 0, "people/dataset.toml": ""})
    with pytest.raises(OSError, match=rf"Did you mean {meant}\? .*[Cc]opy .*the computer that runs ComfyUI") as error:
        load(typed)
    assert str(base) not in str(error.value)


@pytest.mark.parametrize("linked", [False, True])
def test_any_other_path_is_refused_with_the_lines_that_allow_it(linked, folder, tmp_path, monkeypatch):
    outside = write(tmp_path / "my: photos #1", {"a.png": 0})
    write(folder, {"a.png": 0, "d.toml": f"[[datasets]]\nimage_dir = '{outside}'"})
    write(folder, {"l.jsonl": json.dumps({"file_name": str(outside / "a.png"), "text": ""})})
    write(
        folder,
        {"c.jsonl": json.dumps({"file_name": "a.png", "control_path": os.path.relpath(outside / "a.png", folder)})},
    )
    ways = [outside, os.path.relpath(outside, folder.parent), "set/d.toml", "set/l.jsonl", "set/c.jsonl"]
    if linked:
        link(folder.parent / "link", outside)
        ways = ["link"]
    for typed in ["Z:\\photos", f"{folder.parent}-private", *ways]:
        with pytest.raises(PermissionError, match=r"extra_model_paths\.yaml") as refusal:
            load(typed)
    with pytest.raises(PermissionError):
        load(control_folder=str(outside))

    root = yaml.safe_load(str(refusal.value).split("ComfyUI:\n")[1])["graft"]["datasets"]
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "datasets", ([str(folder.parent), root], set()))
    assert all(load(typed).items for typed in ways)


def test_links_out_of_the_roots_are_listed_and_never_read(folder, tmp_path):
    write(tmp_path, {"secret.txt": "secret", "secret.png": 1})
    write(folder, {"a.png": 0})
    for name, target in {"a.txt": "secret.txt", "b.png": "secret.png", "out": ".", "loop": folder}.items():
        link(folder / name, tmp_path / target)
    dataset = load()
    assert captions(dataset) == {"a.png": ""}
    assert [skip.name for skip in dataset.skipped] == ["set/a.txt", "set/b.png", "set/out", "set/loop/"]


def test_limits_are_refused_by_name(folder):
    write(folder, {f"{n}.png": 0 for n in range(201)})
    with pytest.raises(ValueError, match="20,100,000 samples, over the limit"):
        encode(load(repeats=limits.REPEATS))
    with pytest.raises(ValueError, match="more_resolutions cannot be '512x768'"):
        load(more_resolutions="512x768")
    with pytest.raises(ValueError, match=r"0\.txt is larger than the limit"):
        load(write(folder, {"0.txt": "a" * (limits.CAPTION_BYTES + 1)}))


@pytest.mark.parametrize("edit", [{"a.txt": "dog"}, {"a.png": 5}, {"deep/er/b.png": 1}, {"a-masklabel.png": 1}])
def test_any_edit_of_the_folder_changes_the_nodes_fingerprint(folder, edit):
    write(folder, {"a.png": 0, "a.txt": "cat"})
    before = LoadDataset.fingerprint_inputs("set", trigger=None)
    assert LoadDataset.fingerprint_inputs("set", trigger=None) == before
    write(folder, edit)
    assert LoadDataset.fingerprint_inputs("set", trigger=None) != before
