"""A picture, however it is stored, is trained as a viewer shows it."""

import io
import struct
import zlib

import files
import numpy as np
import pytest
import skimage.data
import torch
import zoo
from files import encode, load, picture, samples, write
from PIL import Image, ImageCms

from graft.dataset.media import pictures
from graft.dataset.options import Options
from graft.dataset.sources.images import from_images

WHOLE = (0, 0, 1, 1)


@pytest.fixture
def folder(base):
    (base / "datasets/set").mkdir()
    return base / "datasets/set"


def shown(path, size=None):
    return np.asarray(pictures.decode(path, WHOLE, size or pictures.measure(path))[0], float)


def gap(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


T = Image.Transpose
# What the camera stores under each orientation, from the upright picture.
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied_before_bucketing(folder, orientation, suffix):
    upright, exif = picture(size=(384, 192)), Image.Exif()
    exif[0x0112] = orientation
    options = {} if suffix == "tif" else {"quality": 95}
    upright.transpose(STORED[orientation]).save(folder / f"a.{suffix}", exif=exif, **options)
    assert gap(shown(folder / f"a.{suffix}", (96, 48)), upright.resize((96, 48), Image.Resampling.LANCZOS)) < 3
    assert encode(load(resolution=68)).examples[0].bucket == (96, 48, 1)


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
@pytest.mark.parametrize("tag", files.MISTYPED_TAGS)
def test_a_mistyped_exif_tag_does_not_stop_a_picture_from_being_turned(folder, tag, suffix):
    upright = picture()
    upright.transpose(T.ROTATE_90).save(folder / f"a.{suffix}", exif=files.sideways_exif(*tag), quality=95)
    assert gap(shown(folder / f"a.{suffix}"), upright) < 5


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0MM"])
def test_exif_that_cannot_be_read_at_all_counts_as_none(folder, exif):
    picture().save(folder / "a.png", exif=exif)
    assert gap(shown(folder / "a.png"), picture()) == 0


@pytest.mark.parametrize(
    ("name", "advice"),
    [("b.jxl", "pillow-jxl-plugin"), ("b.HEIC", "pillow-heif"), ("b.CR3", "export it as JPEG"), ("b.zip", "unpack it")],
)
def test_a_format_that_cannot_be_read_is_listed_with_what_to_do(folder, name, advice):
    if name[1:].lower() in pictures.formats():
        pytest.skip("its plugin is installed")
    (skip,) = load(write(folder, {"a.png": 0, name: b"x"})).skipped
    assert advice in skip.reason


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animation_is_named(folder, suffix):
    picture().save(folder / f"a.{suffix}", save_all=True, append_images=[picture(50)])
    assert f"a.{suffix} is an animation, and only its first frame is used" in files.preview(load())[1]


@pytest.mark.parametrize("resolution", [1024, 48])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_files_that_differ_only_under_alpha_0_encode_alike(folder, mode, resolution):
    for name, hidden in [("a", 0), ("b", 200)]:
        if mode == "P":
            image = picture().quantize(100)
            image.putpalette([*image.getpalette()[:300], hidden, 9, hidden])
            image.paste(100, (0, 0, 45, 64))
            image.save(folder / f"{name}.png", transparency=100)
        else:
            image = picture().convert(mode)
            image.paste((hidden, 9, hidden, 0) if mode == "RGBA" else (hidden, 0), (0, 0, 45, 64))
            image.save(folder / f"{name}.png")
    found = samples(encode(load(resolution=resolution)))
    torch.testing.assert_close(found["a.png"].latent, found["b.png"].latent)
    assert shown(folder / "b.png")[:, :40].min() == 255


@pytest.mark.parametrize(
    ("suffix", "deepen"),
    [
        ("png", lambda grey: Image.fromarray(grey.astype("<u2") * 257)),
        (
            "tif",
            lambda grey: Image.frombytes("I;16B", grey.shape[::-1], (grey.astype("<u2") * 257).astype(">u2").tobytes()),
        ),
        ("pgm", lambda grey: Image.fromarray(grey.astype("<u2") * 257)),
        ("tif", lambda grey: Image.fromarray(grey.astype("<i4") * 257)),
        ("tif", lambda grey: Image.fromarray(grey.astype("<f4") / 255)),
    ],
)
def test_deep_grey_equals_its_8_bit_twin(folder, suffix, deepen):
    grey = picture().convert("L")
    write(folder, {"twin.png": grey, f"deep.{suffix}": deepen(np.asarray(grey))})
    assert np.array_equal(shown(folder / f"deep.{suffix}"), shown(folder / "twin.png"))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.png", "1"), ("a.gif", "P"), ("a.jpg", "CMYK"), ("a.jpg", "L"), ("a.jfif", "RGB"), ("a.tif", "LAB")),
        *(("a.bmp", "RGB"), ("a.tga", "RGBA"), ("a.jp2", "RGB"), ("a.qoi", "RGB"), ("a.tif", "PA"), ("a.ppm", "RGB")),
    ],
)
def test_every_mode_and_format_gives_its_colours(folder, name, mode):
    stored = picture().convert("P").convert(mode) if mode == "PA" else picture().convert(mode)
    write(folder, {name: stored})
    assert gap(shown(load().items[0].source), stored.convert("RGB")) < 7


def test_a_png_named_jpg_is_read(folder):
    picture().save(folder / "a.jpg", "PNG")
    assert gap(shown(folder / "a.jpg"), picture()) == 0


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_the_colour_profile_is_applied(folder, mode):
    adobe = ImageCms.ImageCmsProfile(io.BytesIO(Image.open(f"{skimage.data.data_dir}/rocket.jpg").info["icc_profile"]))
    stored = ImageCms.profileToProfile(picture(), ImageCms.createProfile("sRGB"), adobe)
    stored.convert(mode).save(folder / "a.png", icc_profile=adobe.tobytes())
    picture().save(folder / "b.png", icc_profile=b"not a profile")
    assert gap(stored, picture()) > 5
    assert gap(shown(folder / "a.png"), picture()) < 1
    assert gap(shown(folder / "b.png"), picture()) == 0


def png_header(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)) + chunk(b"IDAT")
    )


def test_broken_tiny_and_huge_pictures_are_skipped_and_listed(folder, caplog):
    caplog.set_level("INFO")
    write(folder, {"good.png": 0, "cut.jpg": picture(size=(300, 200)), "thin.png": picture(size=(900, 1))})
    cut = (folder / "cut.jpg").read_bytes()[:3000]
    write(folder, {"cut.jpg": cut, "empty.png": b"", "page.jpg": b"<html>", "huge.png": png_header(60000, 60000)})
    assert list(samples(encode(load()))) == ["good.png"]
    report = files.preview(load())[1]
    for line in [
        "cut.jpg: image file is truncated",
        "empty.png: it is damaged",
        "page.jpg: it is damaged",
        "thin.png: 900x1 is under",
        "huge.png: Image size",
    ]:
        assert line in caplog.text
        assert line in report


def test_a_folder_of_only_broken_pictures_is_an_error(folder):
    with pytest.raises(ValueError, match=r"(?s)no usable picture.*a\.png: it is damaged"):
        encode(load(write(folder, {"a.png": b"x"})))


def test_small_pictures_are_enlarged_only_on_request(folder):
    write(folder, {"a.png": picture(size=(50, 35))})
    assert [encode(load(resolution=128, upscale=up)).examples[0].bucket for up in (False, True)] == [
        (48, 32, 1),
        (152, 104, 1),
    ]


def test_buckets_follow_the_vaes_stride(folder):
    write(folder, {"a.png": picture(size=(90, 58))})
    assert [encode(load(), vae).examples[0].bucket[:2] for vae in (None, zoo.wan_vae())] == [(88, 56), (80, 48)]


def half_mask(mode="L"):
    mask = Image.new("L", (96, 64))
    mask.paste(255, (0, 0, 48, 64))
    return mask.convert(mode)


def test_a_flip_mirrors_the_picture_with_its_mask_and_control(folder):
    def mirror(image):
        return image.transpose(T.FLIP_LEFT_RIGHT)

    parts = {".png": picture(), "-masklabel.png": half_mask(), "-condlabel.png": picture(90)}
    write(
        folder, {f"a{end}": image for end, image in parts.items()} | {f"b{end}": mirror(i) for end, i in parts.items()}
    )
    first, second = encode(load(flip=True)).examples
    torch.testing.assert_close(first.variants[1].visual.load(), second.variants[0].visual.load())
    rng = np.random.default_rng(0)
    assert 35 < sum(first.variants[first.choose(rng)[0]].visual.load()["mask"][0, 0].item() for _ in range(100)) < 65


def test_masks_come_from_files_or_from_alpha(folder):
    transparent = picture()
    transparent.putalpha(half_mask())
    write(folder, {"a.png": 0, "masks/a.png": half_mask("RGB").resize((192, 128), 0), "b.png": transparent, "c.png": 0})
    write(
        folder, {"d.png": 0, "masks/d.png": Image.new("L", (96, 64)), "e.png": 0, "masks/e.png": picture(size=(64, 64))}
    )
    expected = torch.ones(16, 24)
    expected[:, 12:] = 0
    found = samples(encode(load(alpha_mask=True)))
    assert found.keys() == {"a.png", "b.png", "c.png"}
    torch.testing.assert_close([found[name].mask for name in found], [expected, expected, None], atol=0.03, rtol=0)
    assert samples(encode(load()))["b.png"].mask is None


def test_pictures_from_nodes_encode_as_their_files_do(folder):
    write(folder, {"a.png": picture(size=(150, 100)), "a.txt": "cat"})
    image = torch.from_numpy(np.array(picture(size=(150, 100))))[None] / 255
    (from_node,) = samples(encode(from_images([image], ["cat"], Options(resolution=64)))).values()
    from_file = samples(encode(load(resolution=64)))["a.png"]
    torch.testing.assert_close((from_node.latent, from_node.conditioning), (from_file.latent, from_file.conditioning))
    with pytest.raises(ValueError, match="3 pictures but 2 captions"):
        from_images([image.expand(3, -1, -1, -1)], ["cat", "dog"], Options())


def test_the_preview_shows_real_crops_and_masks_and_reports_the_rest(folder):
    write(
        folder, {"3_cat/a.png": Image.new("RGB", (96, 64), "lime"), "3_cat/a-masklabel.png": half_mask(), "x.doc": b""}
    )
    write(folder / "more", {f"{n:02}.png": picture(size=(32, 64)) for n in range(30)} | {"00.txt": "word " * 200})
    sheet, report = files.preview(load())
    assert sheet[0, 200, 60].tolist() == [0, 1, 0]
    assert sheet[0, 200, 220, 0] > 0.5
    for part in [
        "Page 1 of 2",
        "33 in an epoch",
        "set/3_cat: 1 x 3, train",
        "32x64: 30",
        "set/x.doc: it is no",
        "No caption (30)",
        "more/29.png",
    ]:
        assert part in report
    assert files.preview(load(), page=9)[1].startswith("Page 2 of 2")
