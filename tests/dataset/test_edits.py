"""Edits of captions and masks, and their history."""

import csv
import errno
import io
import json
import os
import shutil
from unittest.mock import patch

import files
import pytest
import sounds
from editing import caption, contents, entries, gallery, mark, redo, roots, trained, undo
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from graft.dataset.editing.editor import Editor

PNG = files.png_bytes()
AWKWARD = 'a "red" coat, 3;4 | <b>Zoë’s</b> 猫'  # noqa: RUF001

# The dataset as it is typed, and the files that describe a.png and b.png. b.png has the caption "two".
DESCRIBED = {
    "text files": ("set", {"a.txt": "one\r\n", "b.txt": "two"}),
    "no file yet": ("set", {"b.txt": "two"}),
    "two files": ("set", {"A.TXT": "one".encode("utf-16"), "a.caption": "older", "b.txt": "two"}),
    "csv": ("set", {"metadata.csv": 'file_name,text,year\na.png,"one\nline",1999\nb.png,two,2000', "a.txt": "older"}),
    "excel": ("set", {"metadata.csv": "Title;\r\nFile Name;Caption\r\na.png;café\r\nb.png;two\r\n".encode("cp1252")}),
    "blank cell": ("set", {"metadata.csv": "file_name,text\na.png\nb.png,two\n"}),
    "repeated row": ("set", {"metadata.csv": "file_name,text\na.png,one\nb.png,two\na.png,one\n"}),
    "json lines": (
        "set/list.jsonl",
        {"list.jsonl": '{"Image Path":"a.png","text":"one","prompt":"older"}\r\n\n{"image":"b.png","text":"two"}'},
    ),
    "lists": ("set", {"captions.json": '{\n\t"a.png": ["one", "uno"],\n\t"b.png": ["two"]\n}\n'}),
    "kohya": ("set/meta.json", {"meta.json": '{"a": {"caption": "one", "tags": "x, y"}, "b": {"tags": "two"}}'}),
    "toml": (
        "set/set.toml",
        {
            "set.toml": '[[datasets]]\n[[datasets.subsets]]\nimage_dir = "."\ncaption_extension = ".cap"',
            "b.cap": "two",
        },
    ),
}


def describe(folder, kind):
    typed, described = DESCRIBED[kind]
    files.write(folder, {"a.png": PNG, "b.png": PNG, **described})
    return typed


@pytest.mark.parametrize("kind", DESCRIBED)
def test_an_edit_is_what_trains_and_undoing_it_restores_every_byte(folder, kind):
    typed = describe(folder, kind)
    before = contents(folder)
    opened = gallery(typed)
    for text in (AWKWARD, "", "a 4×4", "plain"):  # noqa: RUF001
        assert caption(opened, {"a.png": text})["refused"] == []
        assert trained(typed) == {"a.png": text, "b.png": "two"}
        assert entries(opened) == entries(gallery(typed))
    after = contents(folder)

    for _ in range(4):
        assert undo(gallery(typed))["refused"] == []
    assert contents(folder) == before
    for _ in range(4):
        redo(gallery(typed))
    assert contents(folder) == after


def test_other_programs_read_what_was_written(folder):
    files.write(folder, {"a.png": PNG, "b.png": PNG, "metadata.csv": "file_name,text,year\nb.png,two,2000\n"})
    caption(gallery(), {"a.png": AWKWARD, "b.png": AWKWARD})
    assert (folder / "a.txt").read_text(encoding="utf-8") == AWKWARD
    rows = csv.DictReader(io.StringIO((folder / "metadata.csv").read_text(encoding="utf-8")))
    assert list(rows) == [{"file_name": "b.png", "text": AWKWARD, "year": "2000"}]


def test_pictures_with_one_stem_get_captions_and_masks_of_their_own(folder):
    files.write(folder, {"a.png": 0, "a.jpg": 1, "a.txt": "both"})
    caption(gallery(), {"a.png": "mine"})
    assert trained() == {"a.jpg": "both", "a.png": "mine"}
    assert "another picture" in caption(gallery(), {"a.png": ""})["refused"][0]

    editor = Editor(roots(), "Mask")
    editor.set_mask(files.load().items[1], Image.new("L", (96, 64), 255))
    assert [item.mask and item.mask.name for item in files.load().items] == [None, "a.png-masklabel.png"]


@pytest.mark.parametrize(
    ("typed", "described"),
    [
        ("set", {"a.caption.txt": "one", "a.txt": "la la"}),
        ("set", {"a.json": '{"caption": "one", "lyrics": "la la"}'}),
        ("set", {"a.lyrics.txt": "la la"}),
        ("set", {"a.txt": "[Lyrics]\nla la"}),
        ("set", {"a.txt": "<caption>one</caption> <LYRICS>la la</LYRICS>"}),
        ("set", {"songs.csv": "file,caption,lyrics\na.wav,one,la la\n"}),
        (
            "set/ace.json",
            {"ace.json": '[{"filename": "a.wav", "caption": "one", "custom_tag": "ohwx", "lyrics": "la la"}]'},
        ),
    ],
)
def test_a_song_keeps_its_lyrics_when_its_caption_is_edited(folder, typed, described):
    sounds.write_audio(files.write(folder, described) / "a.wav", sounds.tone(0.2))
    assert caption(gallery(typed), {"a.wav": "ohwx, slow jazz"})["refused"] == []
    assert entries(gallery(typed))["a.wav"]["text"] == "ohwx, slow jazz"
    (song,) = files.load(typed).items
    assert (song.captions, song.song.lyrics) == (("ohwx, slow jazz",), "la la")


@pytest.mark.parametrize("text", ["x" * 32_001, "a\0b", "\ud800", "{\\rtf1 text}"], ids=range(4))
def test_a_caption_that_could_not_be_read_again_is_refused(folder, text):
    before = contents(files.write(folder, {"a.png": PNG, "a.txt": "one"}))
    assert "set/a.png" in caption(gallery(), {"a.png": text})["refused"][0]
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("kind", "outside"),
    [
        ("text files", {"a.txt": "theirs"}),
        ("no file yet", {"a.txt": "theirs"}),
        ("blank cell", {"a.txt": "theirs"}),
        ("csv", {"metadata.csv": "file_name,text\nb.png,two\na.png,theirs"}),
    ],
)
def test_a_caption_that_changed_outside_is_not_overwritten(folder, kind, outside):
    opened = gallery(describe(folder, kind))
    seen = entries(opened)["a.png"].get("text", "")
    files.write(folder, outside)
    reply = opened.set_captions("Edit", [("set/a.png", seen, "mine"), ("set/b.png", "two", "mine too")])
    assert ["set/a.png" in line for line in reply["refused"]] == [True]
    assert [entry["text"] for entry in reply["items"] if entry["id"] == "set/a.png"] == ["theirs"]
    assert trained() == {"a.png": "theirs", "b.png": "mine too"}


def test_an_edit_does_not_hide_what_else_has_changed_in_its_files(folder):
    opened = gallery(describe(folder, "blank cell"))
    files.write(folder, {"metadata.csv": "file_name,text\na.png\nb.png,theirs\n"})
    opened.set_captions("Edit", [("set/a.png", "", "mine")])
    assert entries(opened)["b.png"]["text"] == "theirs"

    mark(gallery(), "a.png", removed=True)
    reply = mark(opened, "a.png", held_out=True)
    opened.set_undone(reply["history"]["undo"], True)
    assert entries(opened) == entries(gallery())


def test_redo_takes_the_step_that_was_undone_last_and_none_that_was_abandoned(folder):
    opened = gallery(describe(folder, "text files"))
    mark(opened, "a.png", removed=True)
    undo(opened)
    caption(opened, {"b.png": "new"})
    undo(opened)
    assert redo(opened)["history"]["redo"] is None
    assert trained() == {"a.png": "one", "b.png": "new"}


@pytest.mark.parametrize("old", ["a-masklabel.jpg", "a.png-masklabel.png", "A-MaskLabel.PNG", "a_mask.png"])
def test_a_new_mask_is_the_one_that_trains(folder, old):
    files.write(folder, {"a.png": 0, old: Image.new("L", (96, 64), 99)})
    editor = Editor(roots(), "Mask")
    assert editor.set_mask(files.load().items[0], Image.new("L", (96, 64), 255))
    with Image.open(files.load().items[0].mask) as mask:
        assert mask.getextrema() == (255, 255)


def test_undo_leaves_a_file_that_changed_outside_and_restores_the_others(folder):
    describe(folder, "text files")
    caption(gallery(), {"a.png": "mine", "b.png": "mine too"})
    files.write(folder, {"a.txt": "theirs"})
    assert ["set/a.txt" in line for line in undo(gallery())["refused"]] == [True]
    assert trained() == {"a.png": "theirs", "b.png": "two"}


def test_a_mask_is_replaced_only_as_it_was_read_and_can_be_restored(folder):
    white = Image.new("L", (96, 64), 255)
    before = contents(files.write(folder, {"a.png": 0, "a-masklabel.png": Image.new("L", (96, 64), 99)}))
    (item,) = files.load().items
    editor = Editor(roots(), "Mask")
    assert editor.set_mask(item, white)
    assert not editor.set_mask(item, Image.new("L", (96, 64), 7))
    assert Image.open(io.BytesIO(contents(folder)["a-masklabel.png"])).getextrema() == (255, 255)
    undo(gallery())
    assert contents(folder) == before


def test_steps_that_take_turns_on_a_large_table_are_all_undone(base, folder):
    rows = "".join(f"{name}.png,{name},{'padding' * 4000}\n" for name in "abc")
    files.write(folder, {"a.png": PNG, "b.png": PNG, "c.png": PNG, "metadata.csv": f"file_name,text,more\n{rows}"})
    before = contents(folder)
    first, _, last = files.load().items
    editor = Editor(roots(), "A node")
    editor.set_captions({first: "by the node"})
    caption(gallery(), {"b.png": "by hand"})
    editor.set_captions({last: "by the node"})
    assert trained() == {"a.png": "by the node", "b.png": "by hand", "c.png": "by the node"}
    assert sum(map(len, contents(base / "datasets/.graft").values())) < 2000

    earliest = gallery().show()["history"]["steps"][-1]["id"]
    assert gallery().set_undone(earliest, True)["refused"]
    assert [undo(gallery())["refused"] for _ in range(3)] == [[], [], []]
    assert contents(folder) == before


def test_the_history_moves_with_its_root(base, folder):
    before = contents(files.write(folder, {"a.png": PNG, "a.txt": "one"}))
    caption(gallery(), {"a.png": "new"})
    for name in ("set", ".graft"):
        shutil.move(base / "datasets" / name, base / "input")
    undo(gallery())
    assert contents(base / "input/set") == before


@pytest.mark.parametrize("failing_write", range(4))
def test_a_full_disk_leaves_whole_files_and_a_step_that_can_be_undone(base, folder, failing_write):
    describe(folder, "text files")
    before = contents(folder)
    outcomes = iter(range(100))
    fsync = os.fsync

    def fill_up(descriptor):
        if next(outcomes) >= failing_write:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - 2)
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with patch("os.fsync", fill_up), pytest.raises(OSError, match="No space"):
        caption(gallery(), {"a.png": "new caption", "b.png": "new caption"})
    assert contents(folder).keys() == before.keys()
    assert all(content in (before[name], b"new caption") for name, content in contents(folder).items())
    while gallery().show()["history"]["undo"]:
        assert undo(gallery())["refused"] == []
    assert contents(folder) == before


def test_a_caption_that_links_out_of_the_roots_is_not_written(folder, tmp_path):
    files.write(tmp_path, {"private.txt": "kept"})
    files.link(files.write(folder, {"a.png": PNG}) / "a.txt", tmp_path / "private.txt")
    assert "outside" in caption(gallery(), {"a.png": "new"})["refused"][0]
    assert contents(tmp_path) == {"private.txt": b"kept"}


def test_a_history_of_format_1_is_undone(base, folder):
    change = {"before": "d33fb48ab5adff269ae172b29a6913ff", "after": None, "offset": 0, "old": "b25l", "new": ""}
    lines = [{"version": 1, "label": "Edit"}, {"file": "set/a.txt", **change}, {"undone": 18}, {"undone": None}]
    files.write(base / "datasets", {"set/a.png": PNG, ".graft/history/17.jsonl": "\n".join(map(json.dumps, lines))})
    assert undo(gallery())["refused"] == []
    assert trained() == {"a.png": "one"}


names = st.sampled_from(["a.png", "b.png"])
texts = st.text(st.sampled_from('ab ,;"\n\r\t\\é猫<\u2028\ufeff'), max_size=8)
marks = st.fixed_dictionaries(
    {},
    optional={
        "removed": st.booleans(),
        "held_out": st.booleans(),
        "crop": st.sampled_from([None, (0, 0.25, 0.75, 1)]),
        "extra_crops": st.sampled_from([[], [{"box": (0, 0, 0.5, 0.5), "caption": "close-up"}]]),
    },
)
actions = st.one_of(
    st.tuples(st.just("caption"), st.dictionaries(names, texts, min_size=1)),
    st.tuples(st.just("mark"), st.tuples(names, marks)),
    st.tuples(st.just("mask"), st.tuples(names, st.integers(1, 255))),
    st.tuples(st.sampled_from(["undo", "redo", "restart"]), st.none()),
)


def check_any_sequence(base, folder, kind, sequence):
    shutil.rmtree(base / "datasets")
    typed = describe(folder, kind)
    before = contents(folder)
    opened = gallery(typed)
    for action, value in sequence:
        if action == "caption":
            assert caption(opened, value)["refused"] == []
        elif action == "mark":
            mark(opened, value[0], **value[1])
        elif action == "mask":
            editor = Editor(roots(), "Mask")
            editor.set_mask(opened.item(f"set/{value[0]}"), Image.new("L", (32, 32), value[1]))
        elif action == "restart":
            opened = gallery(typed)
        elif opened.show()["history"][action]:
            assert {"undo": undo, "redo": redo}[action](opened)["refused"] == []
        assert entries(opened) == entries(gallery(typed))
        assert all(contents(folder)[name] == PNG for name in ("a.png", "b.png"))

    while opened.show()["history"]["undo"]:
        assert undo(opened)["refused"] == []
    assert contents(folder) == before


@pytest.mark.parametrize("examples", [40, pytest.param(500, marks=pytest.mark.slow)])
def test_any_sequence_of_edits_undone_restores_the_folder(base, folder, examples):
    @settings(derandomize=True, database=None, deadline=None, max_examples=examples, suppress_health_check=HealthCheck)
    @given(st.sampled_from(list(DESCRIBED)), st.lists(actions, min_size=2, max_size=10))
    def check(kind, sequence):
        check_any_sequence(base, folder, kind, sequence)

    check()
