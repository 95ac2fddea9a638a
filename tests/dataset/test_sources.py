"""Finding items in folders, tables and TOML files, as people lay them out and save them."""

import json
import os
import random
import unicodedata

import folder_paths
import pytest
import yaml
from files import captions, encode, link, load, write

from graft.dataset import limits
from graft.dataset.captions import full_caption, training_captions
from graft.nodes.datasets import LoadDataset


@pytest.fixture
def folder(base):
    return base / "datasets" / "set"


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


TEXT = "café au lait, 猫"


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        f"\ufeff{TEXT}\r\n",
        f"  {TEXT}\n\n",
        TEXT.replace(" au", "\r\nau"),
        unicodedata.normalize("NFD", TEXT) + "\r",
    ],
)
def test_a_caption_reads_the_same_however_it_was_saved(folder, content):
    assert captions(load(write(folder, {"a.png": 0, "a.txt": content}))) == {"a.png": TEXT}


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "utf-16", "utf-16-le", "utf-16-be", "shift_jis"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "{}"),
        ("metadata.csv", "file_name,text\na.png,{}"),
        ("metadata.jsonl", '{{"file_name": "a.png", "text": "{}"}}'),
    ],
)
def test_a_legacy_code_page_is_a_message_naming_file_and_cause(folder, encoding, name, text):
    word = "猫" if encoding == "shift_jis" else "cat" if "16-" in encoding else "café"
    write(folder, {"a.png": 0, name: text.format(word).encode(encoding)})
    with pytest.raises(ValueError, match=f"{name} is not UTF-8"):
        load()


def test_a_rich_text_caption_is_refused(folder):
    with pytest.raises(ValueError, match=r"a\.txt is rich text"):
        load(write(folder, {"a.png": 0, "a.txt": r"{\rtf1\ansi a cat}"}))


def test_system_files_are_ignored_and_other_strays_are_listed(folder):
    junk = ["._a.png", ".DS_Store", "Thumbs.db", "__MACOSX/a.png", ".thumbs/a.png", "@eaDir/a.png", "a.npz"]
    write(folder, {"a.png": 0, "notes.docx": b"x", "IMG_1.JPG": 1, "IMG_1.MOV": b"x"} | dict.fromkeys(junk, b"junk"))
    dataset = load()
    assert list(captions(dataset)) == ["a.png", "IMG_1.JPG"]
    assert [skip.name for skip in dataset.skipped] == ["set/IMG_1.MOV", "set/notes.docx"]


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


@pytest.mark.parametrize(
    ("caption", "options", "expected"),
    [
        ("a man", {}, "ohwx, a man"),
        ("a photo of OHWX.", {}, "a photo of OHWX."),
        ("ohwxy", {}, "ohwx, ohwxy"),
        ("a photo of [trigger] smiling", {}, "a photo of ohwx smiling"),
        ("", {}, "ohwx"),
        ("", {"class_words": "man"}, "ohwx man"),
        ("", {"class_words": "ohwx man"}, "ohwx man"),
    ],
)
def test_the_trigger_word_goes_in_once(folder, caption, options, expected):
    (item,) = load(write(folder, {"a.png": 0, "a.txt": caption}), trigger=" ohwx ", **options).items
    assert full_caption(item) == expected


def test_shuffling_keeps_the_trigger_and_the_first_tags(folder):
    (item,) = load(write(folder, {"a.png": 0, "a.txt": "1girl, a,b, c, d,"}), trigger="ohwx", shuffle_tags=True).items
    orders = [text.split(", ") for text in training_captions(item)]
    assert len({tuple(tags) for tags in orders}) == 4
    assert all(tags[:2] == ["ohwx", "1girl"] and sorted(tags[2:]) == list("abcd") for tags in orders)


EXPECTED = {"a.png": 'a cat, "Tom"; é', "sub/b.png": "a dog"}
TABLES = [
    ("metadata.csv", 'file_name,text\na.png,"a cat, ""Tom""; é"\nsub/b.png,a dog\n'),
    ("Metadata.CSV", '\ufeffFile Name;Caption\r\nA.PNG;"a cat, ""Tom""; é"\r\nsub\\b.png;a dog\r\n;\r\n'),
    ("metadata.csv", 'sep=;\rMy captions;;\r\rprompt;file_name;\r"a cat,\n""Tom""; é";./a.png;\ra dog; sub/b.png ;'),
    ("metadata.csv", '\tfile_name\ttext\n0\ta.png\t"a cat, ""Tom""; é"\n1\tsub/b.png\ta dog'),
    ("metadata.jsonl", "\n".join(json.dumps({"file_name": k, "text": v}) for k, v in EXPECTED.items())),
    (
        "metadata.jsonl",
        "\ufeff"
        + "\r\n\r\n".join(json.dumps({"image_path": k, "caption": v}, ensure_ascii=False) for k, v in EXPECTED.items()),
    ),
]


@pytest.mark.parametrize(("name", "content"), TABLES)
def test_a_table_gives_the_same_captions_however_it_was_saved(folder, name, content):
    write(folder, {"a.png": 0, "sub/b.png": 1, name: content})
    assert captions(load()) == captions(load(folder / name)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metadata.csv", "file_name,text\na.png,a cat, asleep", "line 2, has more cells"),
        ("metadata.csv", 'file_name,text\na.png,"a cat\nb.png,dog', "line 2: .*quotes"),
        ("metadata.csv", "a.png,a cat", "no header row"),
        ("metadata.csv", "file_name,label\na.png,cat", "no column named text"),
        ("metadata.csv", "file_name,text\na.png,cat\na.png,dog", "line 2 and .*line 3 say different"),
        ("metadata.jsonl", "\n{“file_name”: “a.png”}", "line 2, is not JSON"),
        ("metadata.jsonl", '{"file_name": "a.png", "text": ["a", "b"]}', "line 1: .*one text"),
        ("metadata.jsonl", '{"text": "cat"}', "line 1 has no file_name"),
    ],
)
def test_an_ambiguous_table_is_a_message_naming_file_and_cause(folder, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load(write(folder, {"a.png": 0, name: content}))


def test_a_row_whose_file_is_missing_is_listed(folder):
    dataset = load(write(folder, {"a.png": 0, "metadata.csv": "file_name,text\na.png,cat\ngone.png,dog"}))
    assert [(skip.name, "line 3" in skip.reason) for skip in dataset.skipped] == [("gone.png", True)]


KOHYA = """
[general]
shuffle_caption = true
caption_extension = ".tags"
color_aug = true

[[datasets]]
resolution = [512, 768]
batch_size = 4
keep_tokens = 2
  [[datasets.subsets]]
  image_dir = '{folder}\\10_me'
  num_repeats = 3
  flip_aug = true
  conditioning_data_dir = "m"
  [[datasets.subsets]]
  image_dir = "reg"
  is_reg = true
  class_tokens = "man"
  shuffle_caption = false
  [[datasets.subsets]]
  image_dir = ""
"""


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_kohya_toml_is_inherited_key_by_key_and_idle_keys_are_named(folder, save):
    write(folder, {"10_me/a.png": 0, "10_me/a.tags": "x, y", "10_me/a.txt": "no", "m/a.png": 1, "reg/r.png": 2})
    dataset = load(write(folder, {"d.toml": save(KOHYA.format(folder=folder))}) / "d.toml", trigger="ohwx", repeats=2)
    me, other = dataset.items
    assert (full_caption(me), me.mask, full_caption(other)) == ("ohwx, x, y", folder / "m/a.png", "man")
    keys = ("repeats", "resolution", "flip", "shuffle_tags", "keep_tags", "role")
    assert [getattr(me.options, key) for key in keys] == [6, 627, True, True, 2, "train"]
    assert [getattr(other.options, key) for key in keys] == [2, 627, False, False, 2, "regularisation"]
    assert dataset.notes == ("d.toml: these keys have no effect: batch_size, color_aug.",)


def test_a_musubi_toml_gives_controls_lists_and_clip_lengths(folder):
    row = {
        "image_path": "in/b_1.png",
        "caption": "listed",
        "control_path_1": "out/b.png",
        "control_path_0": "in/b_0.png",
    }
    toml = """
        [[datasets]]
        image_directory = "out"
        control_directory = "in"
        [[datasets]]
        image_jsonl_file = "list.jsonl"
        [[datasets]]
        video_directory = "clips"
        target_frames = [1, 25]
        frame_extraction = "chunk"
    """
    write(folder, dict.fromkeys(["out/b.png", "out/alone.png", "in/b_1.png", "in/b_0.png", "in/b_10.png"], 0))
    dataset = load(write(folder, {"clips/v.mp4": b"", "list.jsonl": json.dumps(row), "d.toml": toml}) / "d.toml")
    pair, listed, *clips = dataset.items
    assert [path.name for path in pair.controls] == ["b_0.png", "b_1.png", "b_10.png"]
    assert (listed.caption, [path.name for path in listed.controls]) == ("listed", ["b_0.png", "b.png"])
    assert [(clip.options.frames, clip.options.clips) for clip in clips] == [(1, "all"), (25, "all")]
    assert [(skip.name, skip.reason) for skip in dataset.skipped] == [
        ("set/out/alone.png", "it has no control picture in in")
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('[[datasets]]\nimage_dir = "C:\\Users\\me"', "not valid TOML.*line 2"),
        ('[[datasets]]\nimage_dir = "x\\new"', "control character"),
        ("[[datasets]]\nimage_dir = “x”", "straight"),
        ("learning_rate = 1", r"no \[\[datasets\]\]"),
        ("[[datasets]]\nresolution = 512", "no image_dir"),
        ('[[datasets]]\nimage_dir = "x"\nnum_repeats = "ten"', "num_repeats should be a whole number"),
        ('[[datasets]]\nimage_dir = "x"\nnum_repeats = 1000000000', "repeats cannot be 1000000000"),
        ('[[datasets]]\nimage_dir = "x"\nresolution = 99999', "resolution cannot be 99999"),
        ('[[datasets]]\nimage_dir = "gone"', "Could not find gone"),
    ],
)
def test_a_faulty_toml_is_a_message_naming_file_and_cause(folder, body, message):
    with pytest.raises((ValueError, OSError), match=f"d.toml.*{message}"):
        load(write(folder, {"x/a.png": 0, "d.toml": body}) / "d.toml")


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
    with pytest.raises(ValueError, match=r"(?s)no usable picture or video in .*datasets.set or below.*a\.docx"):
        load(write(folder, {"a.docx": b""}))
    with pytest.raises(ValueError, match="Type a folder"):
        encode(load(""))


@pytest.mark.parametrize("typed", ["{}", '"{}"', " '{}/' ", "set\\", "./set", "set/../set"])
def test_a_pasted_path_under_a_root_works(folder, typed):
    write(folder, {"a.png": 0})
    assert list(captions(load(typed.format(str(folder).replace("/", "\\"))))) == ["a.png"]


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
    assert [skip.name for skip in dataset.skipped] == ["set/a.txt", "set/b.png", "set/out"]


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
