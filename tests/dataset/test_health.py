"""The health report, and near-duplicates in the validation split."""

import io
import re

import files
import kit
import numpy as np
import practice_kit
import pytest
import skimage.data
import torch
from comfy.text_encoders import flux
from files import encode, load, write
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from graft.dataset.health import twins
from graft.host.encoding.prompts import Prompts
from graft.nodes.datasets import EncodeDataset
from graft.training.validation import choose_held_out, hold_out

NAMES = ["astronaut", "coffee", "chelsea", "rocket", "camera", "immunohistochemistry", "coins", "logo"]


def photograph(name, side=128):
    return ImageOps.contain(Image.fromarray(getattr(skimage.data, name)()).convert("RGB"), (side, side))


def photographs(folder):
    return write(folder, {f"{name}.png": photograph(name) for name in NAMES} | {f"{name}.txt": name for name in NAMES})


def section(report, title):
    found = re.search(rf"^{title} \(\d+\)\n(.*?)(\n\n|\Z)", report, re.MULTILINE | re.DOTALL)
    return found[1].replace("set/", "").split("\n") if found else []


def report_of(dataset, **inputs):
    return files.preview(dataset, **inputs)[1]


def test_a_healthy_dataset_has_no_problems(folder):
    report = report_of(load(photographs(folder), resolution=128))
    assert report.startswith(
        "Page 1 of 1. No problems.\n8 samples, 8 in an epoch.\nFiles: 8 trained on or scored, 8 capt"
    )


@torch.inference_mode()
def test_both_nodes_give_the_same_report_with_problems_first(folder):
    write(photographs(folder), {f"copy of {name}.png": photograph(name) for name in NAMES[:6]})
    write(folder, {"thumb.jpg": photograph("clock", 24), "Thumbs.db": b"", "notes.docx": b""})
    _, clip, vae, _ = practice_kit.parts()
    dataset = load(resolution=128)

    (report,) = EncodeDataset.execute(dataset, vae=vae, clip=clip).ui.as_dict()["text"]

    assert report_of(dataset, clip=clip) == f"Page 1 of 1. {report}"
    titles = re.findall(r"^(.+) \(\d+\)$", report, re.MULTILINE)
    assert titles == ["Skipped", "No caption", "Duplicates", "Tiny", "Repeats", "Buckets", "Other files, not used"]
    assert len(section(report, "Duplicates")) == 6
    assert "coffee.png, copy of coffee.png: the same file" in section(report, "Duplicates")
    assert section(report, "Tiny") == ["thumb.jpg: 24x18, for a resolution of 128"]


def compressed(image):
    content = io.BytesIO()
    image.save(content, "JPEG", quality=25)
    return Image.open(content)


EDITS = {
    "compressed": compressed,
    "smaller": lambda image: image.reduce(3),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": ImageOps.mirror,
    "cropped": lambda image: image.crop((8, image.height / 16, 120, image.height * 15 / 16)),
    "cropped at a corner": lambda image: image.crop((0, 0, 120, image.height * 15 / 16)),
    "cropped below": lambda image: image.crop((0, 0, 128, image.height * 0.9)),
    "signed": lambda image: Image.composite(Image.new("RGB", image.size), image, corner(image)),
}


def corner(image):
    mask = Image.new("L", image.size)
    mask.paste(255, (2, 2, 14, 6))
    return mask


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edited_copy_is_a_near_duplicate(folder, edit):
    write(photographs(folder), {f"z {name}.png": edit(photograph(name)) for name in NAMES[:4]})
    expected = {f"{name}.png, z {name}.png: nearly the same" for name in NAMES[:4]}
    assert set(section(report_of(load()), "Duplicates")) == expected


def test_portraits_of_different_people_are_not(folder):
    faces = (skimage.data.lfw_subset()[:100] * 255).astype(np.uint8)
    write(folder, {f"{number}.png": Image.fromarray(face) for number, face in enumerate(faces)})
    assert section(report_of(load()), "Duplicates") == []


def test_twins_are_found_among_thousands_without_comparing_all_pairs():
    rng = np.random.default_rng(0)
    originals = rng.integers(20, 236, (3000, 20, 20, 3))
    copies = originals[:100] + rng.integers(-20, 21, (100, 20, 20, 3))
    sorts = twins._alike_pairs(np.concatenate([originals, copies]).astype(np.uint8))
    found = {frozenset(pair) for pairs in sorts for pair in pairs.T.tolist()}
    assert found == {frozenset((number, 3000 + number)) for number in range(100)}


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.9])
def test_twins_are_never_split_across_validation(folder, share):
    for name, edit in zip(NAMES, EDITS.values(), strict=True):
        write(folder, {f"{name}.png": photograph(name), f"more/{name}.png": edit(photograph(name))})
    data = encode(load(resolution=32))
    data = hold_out(data, choose_held_out(data, share))
    held_out, trained = ({e.name.rpartition("/")[2] for e in data.with_role(role)} for role in ("validation", "train"))
    assert held_out
    assert trained
    assert held_out.isdisjoint(trained)


def test_nor_by_kohyas_validation_split(folder):
    write(folder, {f"{name} {copy}.png": photograph(name) for name in NAMES for copy in (1, 2)})
    write(folder, {"d.toml": "[[datasets]]\nimage_dir = '.'\nresolution = 32\nvalidation_split = 0.2"})
    data = encode(load(folder / "d.toml"))
    held_out, trained = ({e.name.split()[0] for e in data.with_role(role)} for role in ("validation", "train"))
    assert len(held_out) in (2, 3)
    assert held_out.isdisjoint(trained)


def test_with_only_twins_nothing_is_held_out_and_the_run_says_so(folder, base):
    data = encode(load(write(folder, {"a.png": 0, "b.jpg": 0})))
    kit.train(practice_kit.parts()[0], data, steps=1, validation_share=0.5)
    assert any("holds nothing out" in record.get("note", "") for record in kit.records(base))


def test_a_twin_in_the_users_own_validation_set_is_named(base):
    write(base / "datasets", {"set/a.png": 0, "check/b.jpg": 0})
    (line,) = section(report_of(load("check", load(), role="validation")), "Duplicates")
    assert "both trained on and scored" in line


def test_blurred_pictures_are_named_and_a_soft_background_is_not(folder):
    sharp = photograph("astronaut", 512)
    soft = sharp.filter(ImageFilter.GaussianBlur(4))
    portrait = soft.copy()
    portrait.paste(sharp.crop((140, 40, 320, 260)), (140, 40))
    write(
        folder, {"sharp.jpg": sharp, "portrait.jpg": portrait, "soft.jpg": soft, "shaken.png": photograph("clock", 400)}
    )
    write(
        folder, {"enlarged.png": photograph("coffee", 90).resize((600, 400)), "flat.png": Image.new("RGB", (512, 512))}
    )
    assert section(report_of(load(resolution=512)), "Blurred") == ["enlarged.png", "shaken.png", "soft.jpg"]


def test_a_heavy_crop_is_named(folder):
    write(folder, {"wide.png": files.picture(size=(128, 64)), "square.png": files.picture(size=(66, 64))})
    write(folder, {"d.toml": "[[datasets]]\nimage_dir = '.'\nresolution = 64"})
    assert section(report_of(load(folder / "d.toml")), "Heavily cropped") == [
        "wide.png: 50% is cut off, to make it 64x64"
    ]


def test_a_caption_that_is_longer_than_the_encoder_reads_is_named(folder):
    clip = practice_kit.parts()[1]
    window = clip.tokenizer.clip_l.max_length
    write(folder, {"a.png": 0, "a.txt": "star " * (window - 2), "b.png": 100, "b.txt": "star " * 200})
    (line,) = section(report_of(load(), clip=clip), "Caption too long")
    assert line.startswith(f"b.png: the text encoder reads {window} tokens at once")
    assert len(section(report_of(load(trigger="ohwx"), clip=clip), "Caption too long")) == 2
    assert "connect `clip`" in report_of(load())


def test_a_long_caption_is_no_problem_if_one_of_the_encoders_reads_it_whole():
    clip = practice_kit.parts()[1].clone()
    clip.tokenizer = flux.FluxTokenizer()
    assert Prompts(clip).overflow("star " * 200) == ""


def test_a_tokenizer_that_cuts_a_caption_short_is_found_by_its_effect():
    class Cutting(flux.FluxTokenizer):
        def tokenize_with_weights(self, *arguments, **options):
            return {"t5xxl": [super().tokenize_with_weights(*arguments, **options)["t5xxl"][0][:300]]}

    clip = practice_kit.parts()[1].clone()
    clip.tokenizer = Cutting()
    assert [Prompts(clip).overflow("star " * n) for n in (100, 400)] == ["", "the text encoder cuts its end off"]
