"""The list of the datasets that exist."""

import io
import os

import files
import pytest
from PIL import Image
from uploads import roots

from graft.dataset import catalogue
from graft.dataset.covers import cover


def listed():
    def flat(entries):
        return [one for entry in entries for one in (entry, *flat(entry.inside))]

    return {entry.folder: entry for entry in flat(catalogue.catalogue(roots()))}


def test_folders_with_media_and_dataset_files_are_listed_as_they_are_typed(base):
    pictures = ["cats/b.png", "cats/a-masklabel.png", "cats/masks/b.png", "edit/after/1.png", "edit/before/1.png"]
    others = {"cats/metadata.csv": "file_name,text", "empty/a.txt": "", ".graft/a.png": 1, "songs/a.mp3": "x"}
    settings = {"kohya.toml": '[[datasets]]\n[[datasets.subsets]]\nimage_dir = "cats"', "train.toml": "epochs = 1"}
    files.write(base / "datasets", dict.fromkeys(pictures, 1) | others | settings)
    files.write(base / "input", dict.fromkeys(["loose.png", "3d/a.png", "clipspace/a.png", "cats/c.png"], 1))

    entries = listed()
    assert {name: entry.counts for name, entry in entries.items()} == {
        "cats": {"picture": 1},
        "edit": {"picture": 2},
        "edit/after": {"picture": 1},
        "edit/before": {"picture": 1},
        "songs": {"audio file": 1},
        "kohya.toml": {},
        "input/cats": {"picture": 1},
    }
    assert (entries["edit"].cover, entries["input/cats"].cover) == ("edit/after/1.png", "input/cats/c.png")
    assert [item.source.name for item in files.load("input/cats").items] == ["c.png"]
    assert files.load("kohya.toml").items


def test_a_folder_is_read_again_only_when_it_has_changed(folder, monkeypatch):
    os.utime(files.write(folder, {"a.png": 1}), (1, 1))
    listed()
    read = []
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: read.append(path) or scandir(path))
    assert listed()["set"].counts == {"picture": 1} and folder.resolve() not in read
    files.write(folder, {"b.png": 1})
    assert listed()["set"].counts == {"picture": 2}


def test_a_huge_tree_is_counted_in_part(folder, monkeypatch):
    monkeypatch.setattr(catalogue, "_MOST_FOLDERS", 4)
    files.write(folder, {f"{index}/a.png": "x" for index in range(5)})
    assert (listed()["set"].counts, listed()["set"].is_partial) == ({"picture": 3}, True)


def test_links_lead_neither_outside_nor_in_a_circle(base, folder, tmp_path):
    files.write(folder, {"a.png": 1})
    files.link(folder / "again", folder)
    files.link(base / "datasets/out", files.write(tmp_path, {"b.png": 1}))
    files.link(base / "datasets/alias", folder)
    assert {name: entry.counts["picture"] for name, entry in listed().items()} == {"set": 1, "alias": 1}


def test_a_cover_is_small_and_square(folder):
    files.write(folder, {"a.png": files.picture(1, (900, 300)), "a.txt": "no picture"})
    assert Image.open(io.BytesIO(cover(folder / "a.png"))).size == (128, 128)
    with pytest.raises(OSError):
        cover(folder / "a.txt")
