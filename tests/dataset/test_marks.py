"""What crops, trims, extra crops, holding out and removal do to what is trained on."""

import files
import numpy as np
import pytest
import sounds
import videos
from editing import gallery, mark
from PIL import Image
from zoo import wan_vae

from graft.dataset.media.cuts import Geometry
from graft.dataset.media.decode import decode_cuts
from graft.dataset.pairs import opposites

RIGHT_HALF = (0.5, 0, 1, 1)


def red_and_blue():
    picture = Image.new("RGB", (128, 64), "red")
    picture.paste("blue", (64, 0, 128, 64))
    return picture


def decoded(cuts):
    return [result for _, result in decode_cuts(cuts)]


def middle(picture):
    return picture.getpixel((picture.width // 4, picture.height // 2))


def test_a_crop_is_of_the_upright_picture_and_takes_its_mask_and_control_along(folder):
    files.write(folder, {"a-masklabel.png": red_and_blue().getchannel("B"), "a-condlabel.png": red_and_blue()})
    sideways = Image.Exif()
    sideways[0x0112] = 6
    red_and_blue().rotate(90, expand=True).save(folder / "a.png", exif=sideways)
    mark(gallery(), "a.png", crop=RIGHT_HALF)

    (result,) = decoded(files.plan(files.load()).cuts)
    assert result.frames[0].size == (64, 64)
    assert (middle(result.frames[0]), middle(result.controls[0]), middle(result.mask)) == ((0, 0, 255),) * 2 + (255,)


def test_an_extra_crop_is_a_further_sample_with_its_own_caption(folder):
    files.write(folder, {"a.png": red_and_blue(), "a.txt": "two colours"})
    tiny = {"box": (0, 0, 0.01, 0.01)}
    mark(gallery(), "a.png", extra_crops=[{"box": RIGHT_HALF, "caption": "close-up"}, tiny])
    dataset = files.load(trigger="ohwx", resolution=128)
    examples = files.encode(dataset).examples
    assert [(example.caption, example.bucket[:2]) for example in examples] == [
        ("ohwx, two colours", (128, 64)),
        ("ohwx, close-up", (64, 64)),
    ]
    assert files.preview(dataset)[1].startswith("Page 1 of 1. Problems: warnings 1.")


def test_a_removed_picture_is_named_and_a_held_out_one_takes_its_twin_along(folder):
    pictures = {f"{name}.png": files.unlike_others(seed) for name, seed in zip("abcd", (1, 2, 2, 3), strict=True)}
    files.write(folder, {**pictures, "a.txt": "one"})
    mark(gallery(), "a.png", removed=True)
    mark(gallery(), "b.png", held_out=True)

    roles = {example.name: example.role for example in files.encode(files.load()).examples}
    assert roles == {"set/b.png": "validation", "set/c.png": "validation", "set/d.png": "train"}
    report = files.preview(files.load())[1]
    assert "set/a.png: it was removed in the gallery" in report
    assert "Skipped" not in report


def test_a_trimmed_clip_has_only_the_frames_between_its_ends(folder):
    videos.write_frames(folder / "a.mp4", videos.numbered(48), options={"crf": "0"})
    mark(gallery(), "a.mp4", trim=(1, 2.2))
    results = decoded(files.plan(files.load(frames=9, clips="all"), wan_vae()).cuts)
    numbers = [(middle(frame)[0] - 20) / 2 for result in results for frame in result.frames]
    assert numbers == pytest.approx(list(range(16, 34)), abs=0.6)


def test_a_trimmed_song_starts_where_it_is_trimmed(folder):
    folder.mkdir()
    sounds.write_audio(folder / "a.wav", sounds.beeps(3, [0.5, 1.5, 2.5]), 48000)
    mark(gallery(), "a.wav", trim=(1.25, 2))
    (result,) = decoded(sounds.plan(files.load(), Geometry(1, sound="only")).cuts)
    assert result.sound.waveform.shape[1] == 36000
    assert np.allclose(sounds.beep_times(result.sound), [0.25], atol=0.005)


def test_a_sliders_opposite_is_framed_like_its_partner(base, folder):
    pictures = {"a.png": red_and_blue(), "b.png": 1, "c.png": files.unlike_others(0)}
    files.write(folder, pictures)
    files.write(base / "datasets/other", pictures)
    mark(gallery(), "a.png", crop=RIGHT_HALF, extra_crops=[{"box": (0, 0, 0.25, 0.5)}])
    mark(gallery(), "b.png", held_out=True)
    data = files.encode(files.load("other", files.load(), role="opposite"))
    partners = opposites(data)
    assert len(partners) == 3
    assert all(partners[id(example)].cut.crop == example.cut.crop for example in data.with_role("train"))


def test_marks_of_format_1_are_read(folder):
    stored = '{"version": 1, "held_out": true, "crop": [0.5, 0, 1, 1], "extra_crops": [{"box": [0, 0, 0.5, 1]}]}'
    files.write(folder, {"a.png": red_and_blue(), "a.png.graft.json": stored})
    cuts = files.plan(files.load()).cuts
    assert [(cut.crop.box, cut.item.options.role) for cut in cuts] == [
        (RIGHT_HALF, "validation"),
        ((0, 0, 0.5, 1), "validation"),
    ]


@pytest.mark.parametrize(
    "stored", ['{"version": 2}', '{"version": 1, "crop": [1, 0, 0, 1]}', '{"version": 1, "corp": 1}', "[]", "{"]
)
def test_faulty_marks_are_refused_by_their_files_name(folder, stored):
    files.write(folder, {"a.png": 0, "a.png.graft.json": stored})
    with pytest.raises(ValueError, match=r"a\.png\.graft\.json"):
        files.load()
