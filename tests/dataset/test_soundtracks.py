"""A clip's sound: in step with its frames, or left out by name."""

import json
import tracemalloc
from unittest.mock import patch

import av
import numpy as np
import pytest
import torch
from comfy_api.latest import InputImpl
from files import load, write
from sounds import (
    AT_24_FPS,
    MUSIC_MODEL,
    SILENT_MODEL,
    TOLD_THE_RATE,
    beep_times,
    beeps,
    decoded,
    flash_times,
    plan,
    report,
    tone,
    write_audio,
    write_film,
)
from videos import write_video

from graft.dataset.keys import pixels_key
from graft.dataset.media.decode import decode_cuts

TIMES = (0.5, 1.5, 2.5)


def assert_in_step(results, count, tolerance=0.002):
    """Each clip has a beep where it has a flash, and there are `count` in all."""
    flashes = 0
    for cut, result in results:
        sound = result.sound
        assert sound.waveform.dtype == torch.float32
        assert sound.waveform.shape == (2, round(cut.frames / cut.clip.fps * sound.rate))
        assert beep_times(sound) == pytest.approx(flash_times(result.frames, cut.clip.fps), abs=tolerance)
        flashes += len(beep_times(sound))
    assert flashes == count


def all_clips(geometry=TOLD_THE_RATE, **options):
    return decoded(load(frames=21, clips="all", **options), geometry)


@pytest.mark.parametrize(
    ("name", "codecs", "rate", "channels", "tolerance"),
    [
        ("a.mp4", ("libx264", "aac"), 44100, 2, 0.001),
        ("a.mp4", ("libx264", "aac"), 48000, 6, 0.001),
        ("a.mov", ("mpeg4", "pcm_s24le"), 96000, 8, 0.001),
        ("a.mkv", ("libx264", "libmp3lame"), 22050, 1, 0.002),
        ("a.mkv", ("libx264", "aac"), 48000, 2, 0.002),
        ("a.webm", ("libvpx", "libopus"), 48000, 2, 0.002),
        ("a.avi", ("mpeg4", "pcm_s16le"), 8000, 1, 0.001),
        ("a.ts", ("libx264", "ac3"), 48000, 6, 0.001),
        ("a.mpg", ("mpeg2video", "mp2"), 44100, 2, 0.001),
        ("a.flv", ("libx264", "aac"), 44100, 1, 0.002),
    ],
)
def test_beeps_fall_on_flashes(folder, name, codecs, rate, channels, tolerance):
    write_film(folder / name, 3, beeps(3, TIMES, rate, channels), TIMES, rate=rate, codecs=codecs)
    results = all_clips()
    assert_in_step(results, 3, tolerance)
    assert {result.sound.rate for _, result in results} == {rate}


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("starts", [(0, 0.125), (0.25, 0), (5, 5)])
def test_streams_that_start_at_other_times(folder, name, starts):
    heard = [time + starts[0] - starts[1] for time in TIMES]
    write_film(folder / name, 3, beeps(3, heard), TIMES, starts=starts)
    assert_in_step(all_clips(), 3)


def test_an_edit_list_that_hides_the_start(folder):
    """What a lossless cut leaves: packets before time 0, which are decoded and not shown."""
    write_film(folder / "a.mp4", 3, beeps(3, TIMES), TIMES, starts=(-0.25, -0.25))
    results = all_clips()
    assert_in_step(results, 3)
    assert beep_times(results[0][1].sound) == pytest.approx([0.25], abs=0.001)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_gap_does_not_pull_the_later_sound_forward(folder, name):
    write_film(folder / name, 3, beeps(3, TIMES), TIMES, gap=(1, 1.15))
    assert_in_step(all_clips(), 3)


def test_recordings_that_were_joined_end_to_end(folder, tmp_path):
    """The first one's sound is shorter than its video."""
    first = write_film(tmp_path / "1.ts", 1, beeps(0.85, [0.5]), [0.5], starts=(30, 30))
    second = write_film(tmp_path / "2.ts", 2, beeps(2, [0.5, 1.5]), [0.5, 1.5], starts=(2, 2))
    write(folder, {"a.ts": first.read_bytes() + second.read_bytes()})
    assert_in_step(all_clips(), 3)


def test_a_converted_frame_rate_keeps_the_sound(folder):
    write_film(folder / "a.mp4", 3, beeps(3, TIMES), TIMES, fps=60)
    assert_in_step(all_clips(AT_24_FPS, more_resolutions="32"), 6)


def test_it_equals_what_comfyui_loads(folder):
    path = write_film(folder / "a.mp4", 1, np.concatenate([tone(1, 48000), tone(1, 48000, 700)]))
    theirs = InputImpl.VideoFromFile(str(path)).get_components().audio
    [(_, result)] = decoded(load(), TOLD_THE_RATE)
    assert result.sound.rate == theirs["sample_rate"]
    assert torch.equal(result.sound.waveform, theirs["waveform"][0, :, :42000])
    assert torch.equal(result.mirrored().sound.waveform, result.sound.waveform[[1, 0]])


def test_a_slightly_short_track_is_padded(folder):
    write_film(folder / "a.mov", 1, tone(0.8, 48000), codecs=("mpeg4", "pcm_s16le"))
    [(_, result)] = decoded(load(), TOLD_THE_RATE)
    assert result.sound.waveform[:, 38000:38400].any()
    assert not result.sound.waveform[:, 38400:].any()


def test_silence_is_never_taught(folder):
    write_film(folder / "good.mp4", 1, tone(1, 48000))
    write_film(folder / "silent.mp4", 1, 0 * tone(1, 48000))
    write_film(folder / "short.mp4", 2, tone(1, 48000))
    write_video(folder / "mute.mp4", 24, 24)
    content = write_film(folder / "odd.mkv", 1, tone(1, 48000)).read_bytes()
    write(folder, {"odd.mkv": content.replace(b"A_AAC", b"A_XYZ"), "still.png": 1})

    dataset = load(frames=21, clips="all")
    heard = [(cut.item.name, cut.has_sound, bool(result.sound)) for cut, result in decoded(dataset, TOLD_THE_RATE)]
    assert heard == [
        ("set/good.mp4", True, True),
        ("set/mute.mp4", False, False),
        ("set/odd.mkv", True, False),
        ("set/short.mp4", True, True),
        ("set/short.mp4", True, False),
        ("set/silent.mp4", True, False),
        ("set/still.png", False, False),
    ]
    text = report(dataset, TOLD_THE_RATE)
    assert "Clips with sound: 2 of 6." in text
    assert "set/odd.mkv: its soundtrack cannot be decoded" in text
    assert "set/short.mp4: its soundtrack is missing for over a quarter of the time in 1 of its 2 clips" in text
    assert "set/silent.mp4: its soundtrack is silent" in text
    assert "no soundtrack, so only their frames are learnt: set/mute.mp4." in text
    assert report(dataset, TOLD_THE_RATE) == text  # now from the cache's index


def test_a_model_that_hears_nothing_gets_one_note_and_the_same_keys(folder):
    for name in ("a.mp4", "b.mp4"):
        write_film(folder / name, 1, tone(1, 48000))
    cut, result = decoded(load(), SILENT_MODEL)[0]
    assert (cut.media.has_sound, cut.has_sound, result.sound) == (True, False, None)
    assert report(load(), SILENT_MODEL).count("`audio_vae`") == 1
    assert pixels_key(cut) != pixels_key(plan(load(), TOLD_THE_RATE).cuts[0])
    single_frames = [plan(load(frames=1), geometry).cuts[0] for geometry in (SILENT_MODEL, TOLD_THE_RATE)]
    assert len(set(map(pixels_key, single_frames))) == 1


def ai_toolkit(folder, **keys):
    write(folder, {"job.yaml": json.dumps({"datasets": [{"folder_path": ".", "resolution": 64, **keys}]})})
    return load("set/job.yaml")


def test_a_clip_at_another_speed_has_sound_only_if_the_model_is_told_its_rate(folder):
    write_film(folder / "a.mp4", 49 / 24, beeps(2, TIMES[:2]), TIMES[:2])
    spread = ai_toolkit(folder, num_frames=25, do_audio=True)
    assert_in_step(decoded(spread, TOLD_THE_RATE), 2)
    for dataset in (spread, load(fps=25)):
        planned = plan(dataset, AT_24_FPS)
        assert not planned.cuts[0].has_sound
        assert "set/a.mp4: its sound is not used" in planned.warnings[0]
    assert plan(load(fps=23.976), AT_24_FPS).cuts[0].has_sound


def test_ai_toolkits_audio_keys(folder):
    waveform = np.concatenate([0.2 * tone(1, 48000), tone(0.5, 48000)], axis=1)
    write_film(folder / "a.mov", 1, waveform, codecs=("mpeg4", "pcm_f32le"))
    without = plan(ai_toolkit(folder, auto_frame_count=True), AT_24_FPS)
    assert not without.cuts[0].has_sound
    assert "does not set do_audio" in without.warnings[0]

    keys = set()
    for normalise, peak in ((False, 0.1), (True, 0.1998)):  # by the whole track's peak, which is after the clip
        dataset = ai_toolkit(folder, auto_frame_count=True, do_audio=True, audio_normalize=normalise)
        [(cut, result)] = decoded(dataset, AT_24_FPS)
        assert result.sound.waveform.max() == pytest.approx(peak, abs=1e-4)
        keys.add(pixels_key(cut))
    assert len(keys) == 2


def test_a_soundtrack_in_a_file_of_its_own(folder):
    write_film(folder / "a.mp4", 3, tone(3, 48000), TIMES, starts=(1, 1))
    embedded = pixels_key(all_clips()[0][0])
    write_audio(folder / "a.mp3", beeps(3, TIMES, 32000), 32000)
    assert_in_step(all_clips(), 3)
    assert pixels_key(all_clips()[0][0]) != embedded
    text = report(load(), TOLD_THE_RATE)
    assert "1 soundtrack" in text
    assert "its sound is taken from a.mp3, and not from its own track" in text
    assert "set/a.mp3: it is the soundtrack of set/a.mp4, whose sound is not used" in report(load(), SILENT_MODEL)
    assert [cut.item.name for cut in plan(load(), MUSIC_MODEL).cuts] == ["set/a.mp3"]

    write(folder, {"a.mp3": b"not sound"})
    assert "set/a.mp4: its sound is not used, because of a.mp3" in plan(load(), TOLD_THE_RATE).warnings[0]
    write_audio(folder / "a.wav", tone(1))
    assert "a.mp3 and a.wav could each be its soundtrack" in load().warnings[0]


def test_musubis_audio_path(folder):
    write_film(folder / "a.mp4", 3, tone(3, 48000), TIMES)
    write_video(folder / "b.mp4", 24, 24)
    write_audio(folder / "sound/1.flac", beeps(3, TIMES), 48000)
    rows = [("a.mp4", "sound/1.flac"), ("b.mp4", "sound/2.flac")]
    lines = [json.dumps({"video_path": video, "caption": "x", "audio_path": sound}) for video, sound in rows]
    settings = '[[datasets]]\nvideo_jsonl_file = "v.jsonl"\nresolution = [64, 48]\ntarget_frames = [21]'
    write(folder, {"v.jsonl": "\n".join(lines), "d.toml": settings})
    dataset = load("set/d.toml")
    with_sound, without = decoded(dataset, AT_24_FPS)
    assert_in_step([with_sound], 1)
    assert without[1].sound is None
    assert "v.jsonl, line 2, names sound/2.flac" in dataset.warnings[0]


@pytest.mark.slow
def test_a_long_video_is_read_once_and_not_held(folder):
    write_film(folder / "a.mkv", 120, tone(120, 48000, channels=2), codecs=("mpeg4", "flac"))
    cuts = plan(load(frames=21, clips="all"), TOLD_THE_RATE).cuts
    tracemalloc.start()
    with patch.object(av, "open", wraps=av.open) as opened:
        heard = sum(result.sound is not None for _, result in decode_cuts(cuts))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (heard, opened.call_count) == (137, 3)
    assert peak < 5_000_000  # of the track's 46 MB
