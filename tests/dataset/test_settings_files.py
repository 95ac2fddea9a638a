"""Other trainers' settings files: each key is honoured, passed over as harmless, or stops the node by name."""

import json

import files
import numpy as np
import pytest
import yaml
from files import encode, load, picture, samples, write
from PIL import Image

from graft.dataset.captions.texts import full_caption, training_captions
from graft.dataset.media.decode import decode_controls

KOHYA = """
[general]
shuffle_caption = true
caption_extension = ".tags"
color_aug = false
cache_info = true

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
def test_a_kohya_toml_is_inherited_key_by_key(folder, save):
    write(folder, {"10_me/a.png": 0, "10_me/a.tags": "x, y", "10_me/a.txt": "no", "m/a.png": 1, "reg/r.png": 2})
    dataset = load(write(folder, {"d.toml": save(KOHYA.format(folder=folder))}) / "d.toml", trigger="ohwx", repeats=2)
    me, other = dataset.items
    assert (full_caption(me), me.mask, full_caption(other)) == ("ohwx, x, y", folder / "m/a.png", "man")
    keys = ("repeats", "resolution", "flip", "shuffle_tags", "keep_tags", "role")
    assert [getattr(me.options, key) for key in keys] == [6, 627, True, True, 2, "train"]
    assert [getattr(other.options, key) for key in keys] == [2, 627, False, False, 2, "regularisation"]
    assert "d.toml: batch_size is not used. Set it on Train LoRA." in dataset.notes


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
    assert (listed.captions[0], [path.name for path in listed.controls]) == ("listed", ["b_0.png", "b.png"])
    assert [(clip.rules.clipping.way, clip.rules.clipping.lengths) for clip in clips] == [("chunk", (1, 25))]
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


def settings(folder, trainer, **keys):
    """A file in which that trainer reads the folder `x`, with these keys."""
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    concept = {"path": "x"} | keys
    name, content = {
        "kohya": ("d.toml", f"[[datasets]]\n[[datasets.subsets]]\nimage_dir = 'x'\n{lines}"),
        "musubi": ("d.toml", f"[[datasets]]\nimage_directory = 'x'\n{lines}"),
        "diffusion-pipe": ("d.toml", f"[[directory]]\npath = 'x'\n{lines}"),
        "ai-toolkit": (
            "d.yaml",
            yaml.safe_dump({"config": {"process": [{"datasets": [{"folder_path": "x"} | keys]}]}}),
        ),
        "OneTrainer": ("concepts.json", json.dumps([concept])),
    }[trainer]
    if not (folder / "x").exists():
        write(folder, {"x/a.png": 0, "x/a.txt": "a cat"})
    return write(folder, {name: content}) / name


TRAINERS = ["kohya", "musubi", "diffusion-pipe", "ai-toolkit", "OneTrainer"]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_subfolders_are_read_only_if_that_trainer_reads_them(folder, trainer):
    write(folder, {"x/a.png": 0, "x/a.txt": "a", "x/rejects/b.png": 1, "x/rejects/b.txt": "b"})
    dataset = load(settings(folder, trainer))
    assert len(dataset.items) == (2 if trainer == "ai-toolkit" else 1)
    listed = [skip.name for skip in dataset.skipped if "reads no subfolders" in skip.reason]
    assert listed == ([] if trainer == "ai-toolkit" else ["set/x/rejects/b.png", "set/x/rejects/b.txt"])


@pytest.mark.parametrize(
    ("trainer", "keys", "bucket"),
    [
        ("kohya", {"resolution": 128}, (128, 128)),
        ("kohya", {"resolution": [128, 192], "bucket_no_upscale": True}, (128, 192)),
        ("kohya", {"resolution": 512, "enable_bucket": True}, (640, 384)),
        ("kohya", {"resolution": 512, "enable_bucket": True, "min_bucket_reso": 448}, (576, 448)),
        ("kohya", {"resolution": 512, "enable_bucket": True, "bucket_no_upscale": True}, (64, 64)),
        ("kohya", {"enable_bucket": True, "bucket_no_upscale": True, "bucket_reso_steps": 32}, (96, 64)),
        ("musubi", {}, (960, 544)),
        ("musubi", {"resolution": 192, "enable_bucket": True}, (232, 152)),
        ("diffusion-pipe", {"resolutions": [128]}, (128, 128)),
        ("diffusion-pipe", {"resolutions": [128], "enable_ar_bucket": True, "ar_buckets": [[1, 4], [4, 1]]}, (256, 64)),
        ("ai-toolkit", {}, (96, 64)),
        ("ai-toolkit", {"resolution": 48, "square_crop": True}, (48, 48)),
        ("OneTrainer", {"image": {"enable_resolution_override": True, "resolution_override": "192"}}, (232, 152)),
    ],
)
def test_a_small_picture_gets_that_trainers_size_and_no_dropout(folder, trainer, keys, bucket):
    (cut,) = files.plan(load(settings(folder, trainer, **keys))).cuts
    assert (cut.crop.size, cut.item.options.caption_dropout) == (bucket, 0)


def test_a_changed_widget_fills_in_for_a_missing_key_and_is_named_if_it_loses(folder):
    dataset = load(settings(folder, "kohya", flip_aug=False), caption_dropout=0.2, flip=True)
    assert (dataset.items[0].options.caption_dropout, dataset.items[0].options.flip) == (0.2, False)
    assert "d.toml: it sets `flip` itself, so Load Dataset's is not used there." in dataset.notes


@pytest.mark.parametrize(
    ("trainer", "keys", "named"),
    [
        *(("kohya", {key: True}, key) for key in ("color_aug", "random_crop")),
        *(("kohya", {key: 3}, key) for key in ("token_warmup_step", "caption_dropout_every_n_epochs")),
        ("kohya", {"face_crop_aug_range": [1.0, 3.0]}, "face_crop_aug_range"),
        ("kohya", {"network_multiplier": -1}, "network_multiplier"),
        ("kohya", {"network_multiplier": 0}, "network_multiplier"),
        ("kohya", {"resize_interpolation": "nearest"}, "resize_interpolation"),
        ("kohya", {"flip": True}, "'flip' here. Did you mean flip_aug"),
        ("musubi", {"multiple_target": True}, "multiple_target"),
        ("musubi", {"fp_1f_target_index": 0}, "fp_1f_target_index"),
        ("musubi", {"frame_extraction": "middle"}, "frame_extraction"),
        ("diffusion-pipe", {"size_buckets": [[64, 64, 1]]}, "size_buckets"),
        ("diffusion-pipe", {"num_repeats": 0.5}, "num_repeats"),
        ("ai-toolkit", {"network_weight": 0.5}, "network_weight"),
        ("ai-toolkit", {"flip_y": True}, "flip_y"),
        ("ai-toolkit", {"num_frames": 9, "shrink_video_to_frames": False}, "shrink_video_to_frames"),
        ("ai-toolkit", {"a_key_from_next_year": 1}, "a_key_from_next_year"),
        ("OneTrainer", {"loss_weight": 2.0}, "loss_weight"),
        ("OneTrainer", {"type": "PRIOR_PREDICTION"}, "PRIOR_PREDICTION"),
        ("OneTrainer", {"image": {"enable_random_hue": True}}, "enable_random_hue"),
        ("OneTrainer", {"text": {"caps_randomize_enable": True}}, "caps_randomize_enable"),
    ],
)
def test_a_key_that_cannot_be_honoured_stops_the_node_by_name(folder, trainer, keys, named):
    file = settings(folder, trainer, **keys)
    with pytest.raises(ValueError, match=f"{file.name}: .*{named}"):
        load(file)


@pytest.mark.parametrize(
    ("trainer", "keys"),
    [
        ("kohya", {"cache_info": True, "random_crop": False, "token_warmup_min": 3, "network_multiplier": 1.0}),
        ("musubi", {"cache_directory": "/gone", "fp_latent_window_size": 9}),
        ("ai-toolkit", {"cache_latents_to_disk": True, "num_workers": 8, "mask_path": None, "augments": []}),
    ],
)
def test_keys_about_speed_and_keys_that_are_off_are_passed_over(folder, trainer, keys):
    plain = load(settings(folder, trainer))
    dataset = load(settings(folder, trainer, **keys))
    assert [(item.options, item.rules) for item in dataset.items] == [(plain.items[0].options, plain.items[0].rules)]


@pytest.mark.parametrize("written", ["D:\\\\lora\\\\x", "/workspace/training/x/", "./set/x"])
def test_a_path_from_another_computer_is_found_beside_the_file_and_said(folder, written):
    write(folder, {"x/a.png": 0, "d.toml": f'[[datasets]]\nimage_directory = "{written}"'})
    dataset = load(folder / "d.toml")
    assert [item.name for item in dataset.items] == ["set/x/a.png"]
    assert written == "./set/x" or any(note.endswith("is taken to be set/x.") for note in dataset.notes)


def test_kohya_leaves_out_a_subset_with_no_repeats_or_named_twice(folder):
    subsets = "".join(
        f"[[datasets.subsets]]\nimage_dir = '{name}'\nnum_repeats = {n}\n" for name, n in ["x2", "y0", "x5"]
    )
    dataset = load(write(folder, {"x/a.png": 0, "y/b.png": 1, "d.toml": f"[[datasets]]\n{subsets}"}) / "d.toml")
    assert [(item.name, item.options.repeats) for item in dataset.items] == [("set/x/a.png", 2)]
    assert [skip.name for skip in dataset.skipped] == ["set/y/b.png"]


@pytest.mark.parametrize(
    ("trainer", "keys", "weights"),
    [
        ("kohya", {"conditioning_data_dir": "m", "resolution": [96, 64]}, (1, 0)),
        ("diffusion-pipe", {"default_mask_file": "m/a.png", "resolutions": [64]}, (1, 0)),
        ("ai-toolkit", {"mask_path": "m", "mask_min_value": 0.2}, (0.2 + 0.8 * 0.3, 0.2)),
        ("ai-toolkit", {"mask_path": "m", "invert_mask": True}, (0.7, 1)),
    ],
)
def test_a_mask_weighs_as_it_does_in_that_trainer(folder, trainer, keys, weights):
    red_and_black = Image.new("RGB", (96, 64))
    red_and_black.paste("red", (0, 0, 48, 64))
    write(folder, {"m/a.png": red_and_black})
    (sample,) = samples(encode(load(settings(folder, trainer, **keys)))).values()
    assert sample.mask[0, [0, -1]].tolist() == pytest.approx(weights, abs=0.01)


def test_musubi_gives_controls_their_own_size(folder):
    write(folder, {"c/a.png": picture(size=(192, 128))})
    sizes = []
    for keys in ({}, {"no_resize_control": True}, {"control_resolution": [48, 32]}):
        file = settings(folder, "musubi", control_directory="c", resolution=[96, 64], **keys)
        sizes.append(files.plan(load(file)).cuts[0].controls[0].size)
    assert sizes == [(96, 64), (192, 128), (40, 24)]


def test_ai_toolkit_uses_the_controls_that_it_made_and_lays_them_on_black(folder):
    clear = Image.new("RGBA", (96, 64))
    write(folder, {"x/a.png": 0, "x/_controls/a.depth.png": clear, "x/_controls/a.mask.png": 1})
    (cut,) = files.plan(load(settings(folder, "ai-toolkit", controls=["depth", "mask"]))).cuts
    assert (cut.item.controls[0].name, cut.item.mask.name) == ("a.depth.png", "a.mask.png")
    assert not np.asarray(decode_controls(cut)[0]).any()
    with pytest.raises(ValueError, match=r"`controls` asks for set/x/_controls/a\.pose"):
        load(settings(folder, "ai-toolkit", controls=["pose"]))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, {"a, b, c", "a"}),
        ({"tag_dropout_special_tags_mode": "WHITELIST", "tag_dropout_special_tags": "c, d"}, {"a, b, c", "a, c"}),
        ({"tag_dropout_special_tags_mode": "BLACKLIST", "tag_dropout_special_tags": "c"}, {"a, b, c", "a, b"}),
        ({"tag_dropout_mode": "RANDOM WEIGHTED", "tag_dropout_probability": 1.0}, {"a, b", "a"}),
    ],
)
def test_onetrainers_ways_to_drop_tags(folder, keys, expected):
    write(folder, {"x/a.png": 0, "x/a.txt": "a, b, c"})
    text = {"tag_dropout_enable": True, "tag_dropout_probability": 0.5} | keys
    assert set(training_captions(load(settings(folder, "OneTrainer", text=text)).items[0])) == expected


def test_onetrainers_crop_jitter_moves_the_crop_within_the_picture(folder):
    write(folder / "x", {f"{seed}.png": picture(seed, (100, 64)) for seed in range(6)})
    boxes = [cut.crop.box for cut in files.plan(load(settings(folder, "OneTrainer"), resolution=64)).cuts]
    assert len(set(boxes)) == 6
    assert all(0 <= edge <= 1 for box in boxes for edge in box)


@pytest.mark.parametrize("trainer", ["kohya", "musubi", "diffusion-pipe", "ai-toolkit"])
def test_names_that_a_trainer_does_not_know_are_listed_and_not_used(folder, trainer):
    strays = {"x/a.png.txt": "another caption", "x/a-masklabel.png": 1, "x/a-condlabel.png": 2}
    write(folder, {"x/a.png": 0, "x/a.txt": "a cat"} | strays)
    dataset = load(settings(folder, trainer))
    assert [(item.captions, item.mask, item.controls) for item in dataset.items] == [(("a cat",), None, ())]
    assert {skip.name for skip in dataset.skipped} == {f"set/{name}" for name in strays}


def test_ai_toolkit_takes_one_control_from_each_folder(folder):
    dataset = load(settings(write(folder, {"c/a.png": 1, "c/a_1.png": 2}), "ai-toolkit", control_path="c"))
    assert [path.name for path in dataset.items[0].controls] == ["a.png"]


def test_an_empty_subset_is_a_warning(folder):
    (folder / "reg").mkdir(parents=True)
    subsets = "".join(f"[[datasets.subsets]]\nimage_dir = '{name}'\n" for name in ("x", "reg"))
    dataset = load(write(folder, {"x/a.png": 0, "d.toml": f"[[datasets]]\n{subsets}"}) / "d.toml")
    assert dataset.warnings == ("d.toml names set/reg, which has no usable picture or video.",)


def test_each_row_of_musubis_list_is_a_sample_and_its_paths_may_start_at_the_toml(folder):
    rows = [json.dumps({"image_path": "x/a.png", "caption": caption}) for caption in ("add snow", "add rain")]
    write(
        folder, {"x/a.png": 0, "l/m.jsonl": "\n".join(rows), "d.toml": "[[datasets]]\nimage_jsonl_file = 'l/m.jsonl'"}
    )
    assert [item.captions for item in load(folder / "d.toml").items] == [("add snow",), ("add rain",)]
