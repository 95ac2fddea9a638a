"""A control video gives the same moments and the same crop as its clip."""

import json

import numpy as np
import pytest
from files import load, write
from sounds import SILENT_MODEL, TOLD_THE_RATE, decoded, plan, report, tone, write_audio, write_film
from videos import numbered, numbers, write_frames, write_video

from graft.dataset.cache import Cache
from graft.dataset.keys import pixels_key
from graft.dataset.media.cuts import Unusable
from graft.dataset.media.decode import decode_cuts
from graft.dataset.released.folders import Scanner, StrictLedger
from graft.dataset.released.media import cuts_of
from graft.dataset.sources.layout import Layout
from graft.dataset.sources.load import fingerprint
from graft.dataset.sources.roots import Roots


def frame_numbers(frames):
    return numbers(map(np.asarray, frames))


def test_at_another_rate_and_size_it_shows_the_same_moments(folder):
    write_video(folder / "a.mp4", 18, fps=16)
    write_video(folder / "control/a.mkv", 36, fps=32, size=(128, 96))
    results = decoded(load(frames=9, clips="all"), SILENT_MODEL)
    assert len(results) == 2
    for cut, result in results:
        moments = range(2 * cut.clip.start, 2 * cut.clip.end, 2)
        assert (cut.controls, result.controls, cut.control_video.size) == ((), [], cut.crop.size)
        assert frame_numbers(result.control_video) == list(moments)
    assert "1 control" in report(load(), SILENT_MODEL)


def test_it_is_cropped_and_mirrored_with_its_clip(folder):
    ramp = np.broadcast_to(np.linspace(0, 255, 100).astype(np.uint8)[:, None], (48, 100, 3))
    for name in ("a.mp4", "control/a.mp4"):
        write_frames(folder / name, [ramp.copy()] * 5)
    results = decoded(load(more_resolutions="32"), SILENT_MODEL)
    assert [cut.crop.share_lost > 0 for cut, _ in results] == [True, True]
    for _, result in results:
        for variant in (result, result.mirrored()):
            assert variant.control_video == variant.frames


def test_copies_of_a_video_keep_their_own_controls(folder):
    for name, first in (("a", 10), ("b", 20)):
        write_video(folder / f"{name}.mp4", 5)
        write_frames(folder / f"inputs/{name}1.mp4", numbered(30)[first : first + 5], options={"crf": "4"})
    rows = [{"video_path": f"{name}.mp4", "caption": "x", "control_path": f"inputs/{name}1.mp4"} for name in "ab"]
    write(folder, {"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    results = decoded(load(), SILENT_MODEL)
    assert [frame_numbers(result.control_video)[0] for _, result in results] == [10, 20]
    assert pixels_key(results[0][0]) != pixels_key(results[1][0])

    before = fingerprint(load())
    write_video(folder / "inputs/a1.mp4", 6)
    assert fingerprint(load()) != before


def test_a_picture_and_a_video_of_one_name_each_get_their_own(folder):
    write(folder, {"a.png": 1, "control/a.png": 2})
    for name in ("a.mp4", "control/a.mp4"):
        write_video(folder / name, 5)
    assert [(len(item.controls), bool(item.control_video)) for item in load().items] == [(1, True), (1, False)]


def test_each_fault_has_its_reason(folder):
    for name in ("good", "short", "square", "two", "broken", "none"):
        write_video(folder / f"{name}.mp4", 9)
    for name in ("good.mp4", "two.mp4", "two.mkv", "still.mp4"):
        write_video(folder / "control" / name, 9)
    write_video(folder / "control/short.mp4", 8)
    write_video(folder / "control/square.mp4", 9, size=(48, 48))
    write(folder, {"still.png": 1, "control/broken.mp4": b"no video"})
    text = report(load(), SILENT_MODEL)
    assert "1 sample," in text
    for line in (
        "short.mp4: its control video control/short.mp4 ends early, after 0.50 of 0.56 seconds",
        "square.mp4: its control video control/square.mp4 has another aspect ratio: 48x48, and not 64x48",
        "two.mp4: it can have only one control video, but it has control/two.mkv and control/two.mp4",
        "still.png: it is a picture, and only a video can have a control video such as control/still.mp4",
        "broken.mp4: control/broken.mp4: ",
        "none.mp4: it has no control video or picture in control",
    ):
        assert f"set/{line}" in text


@pytest.mark.parametrize(
    ("count", "fps", "clips", "warning"),
    [(12, 16, 1, "1 of its clips cannot be used"), (18, 8, 2, "has as many frames as control/a.mp4, but at 16")],
)
def test_another_length_is_named(folder, count, fps, clips, warning):
    write_video(folder / "a.mp4", 18)
    write_video(folder / "control/a.mp4", count, fps)
    planned = plan(load(frames=9, clips="all"), SILENT_MODEL)
    assert len(planned.cuts) == clips
    assert warning in planned.warnings[0]


def test_one_that_fails_while_it_is_decoded_is_blamed(folder):
    for name in ("a.mp4", "control/a.mp4"):
        write_video(folder / name, 18)
    cuts = plan(load(frames=9, clips="all"), SILENT_MODEL).cuts
    write_video(folder / "control/a.mp4", 10)
    (_, first), (_, second) = decode_cuts(cuts)
    assert len(first.control_video) == 9
    assert isinstance(second, Unusable)
    assert str(second) == "its control video ends early"


def test_release_0_1_0_had_no_control_videos_and_no_sound(folder, tmp_path):
    for name in ("a.mp4", "b.mp4", "c.mp4"):
        write_film(folder / name, 0.5, tone(0.5, 48000))
    write_audio(folder / "d.wav", tone(1))
    write(folder, {"t.csv": "file_name,text,control_path\na.mp4,x,\nb.mp4,x,c.mp4\nd.wav,x,"})
    items = Scanner(load().items[0].options, Layout(), StrictLedger(Roots([folder]))).scan(folder / "t.csv")
    cuts = [cut for item in items for cut in cuts_of(item, TOLD_THE_RATE, Cache(tmp_path, "test"))]
    assert [(cut.item.name, cut.has_sound) for cut in cuts] == [("a.mp4", False)]
