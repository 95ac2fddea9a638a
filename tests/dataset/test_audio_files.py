"""Audio files: their samples, their excerpts, and what the report says of them."""

import numpy as np
import pytest
import torch
from comfy_extras.nodes_audio import load as load_audio
from files import load, write
from sounds import (
    MUSIC_MODEL,
    SILENT_MODEL,
    TOLD_THE_RATE,
    beep_times,
    beeps,
    decoded,
    plan,
    report,
    sheet_and_report,
    tone,
    write_audio,
)
from videos import write_video

from graft.dataset import limits
from graft.dataset.keys import pixels_key
from graft.dataset.media.audio import Excerpt
from graft.dataset.media.decode import decode_cuts


@pytest.mark.parametrize(
    ("name", "codec", "rate", "channels"),
    [
        ("a.wav", "pcm_s16le", 44100, 2),
        ("a.WAV", "pcm_s24le", 96000, 1),
        ("a.wav", "pcm_f32le", 8000, 2),
        ("a.flac", "flac", 48000, 2),
        ("a.mp3", "libmp3lame", 44100, 2),
        ("a.mp3", "libmp3lame", 22050, 1),
        ("a.ogg", "vorbis", 44100, 2),
        ("a.opus", "libopus", 48000, 2),
        ("a.m4a", "aac", 44100, 2),
        ("a.m4a", "alac", 44100, 1),
        ("a.aac", "aac", 32000, 2),
        ("a.aiff", "pcm_s16be", 44100, 2),
        ("a.mka", "flac", 16000, 1),
        ("a.wma", "wmav2", 44100, 2),
    ],
)
def test_it_equals_what_comfyui_loads(folder, name, codec, rate, channels):
    waveform = np.concatenate([tone(0.7, rate, pitch) for pitch in (440, 700)[:channels]])
    theirs, their_rate = load_audio(str(write_audio(folder / name, waveform, rate, codec)))
    [(cut, result)] = decoded(load(), MUSIC_MODEL)
    assert result.sound.rate == their_rate == rate
    assert torch.equal(result.sound.waveform, theirs.expand(2, -1))
    assert cut.excerpt == Excerpt(0, theirs.shape[1] / rate)
    assert (cut.media.seconds, cut.has_sound, cut.can_flip, result.frames) == (cut.excerpt.seconds, True, False, [])


def test_cover_art_a_wrong_suffix_and_tags_in_a_code_page(folder):
    write_audio(folder / "a.mp3", tone(1), has_cover=True)
    flac = write_audio(folder / "b.flac", tone(1))
    flac.rename(folder / "b.mp3")
    content = write_audio(folder / "c.wav", tone(1)).read_bytes()
    write(folder, {"c.wav": content.replace(b"Lavf", b"Caf\xe9")})
    lengths = [result.sound.waveform.shape[1] for _, result in decoded(load(), MUSIC_MODEL)]
    assert lengths == [load_audio(str(folder / "a.mp3"))[0].shape[1], 16000, 16000]


def test_surround_is_mixed_down_without_clipping(folder):
    for channel in (0, 2, 5):  # front left, centre, back right
        waveform = np.zeros((6, 8000), np.float32)
        waveform[channel] = tone(0.5)
        write_audio(folder / f"{channel}.wav", waveform)
    write_audio(folder / "all.wav", 1.9 * tone(0.5, channels=6))
    left, centre, right, full = (result.sound.waveform.amax(1).tolist() for _, result in decoded(load(), MUSIC_MODEL))
    assert left[0] > 0.1 > left[1] == 0
    assert right[1] > 0.1 > right[0] == 0
    assert centre[0] == centre[1] > 0.1
    assert full == pytest.approx([0.95, 0.95], abs=0.001)


def test_a_format_that_changes_halfway(folder, tmp_path):
    first = write_audio(tmp_path / "1.aac", beeps(1, [0.5], 48000, 2), 48000, "aac")
    second = write_audio(tmp_path / "2.aac", beeps(1, [0.5], 24000, 1), 24000, "aac")
    write(folder, {"a.aac": first.read_bytes() + second.read_bytes()})
    [(_, result)] = decoded(load(), MUSIC_MODEL)
    assert beep_times(result.sound) == pytest.approx([0.5, 1.5], abs=0.1)  # this format does not mark its priming


def test_excerpts_follow_each_other_to_the_sample(folder):
    whole, _ = load_audio(str(write_audio(folder / "a.mp3", tone(3.5, 44100, 333), 44100)))
    results = decoded(load(seconds=1.1, clips="all"), MUSIC_MODEL)
    assert [cut.excerpt.start for cut, _ in results] == pytest.approx([0, 1.1, 2.2])
    assert torch.equal(torch.cat([result.sound.waveform[0] for _, result in results]), whole[0, : 3 * 48510])
    assert len({pixels_key(cut) for cut, _ in results}) == 3
    [(_, alone)] = decode_cuts([results[2][0]])
    assert torch.equal(alone.sound.waveform, results[2][1].sound.waveform)
    assert len(plan(load(seconds=1.1), MUSIC_MODEL).cuts) == 1


def test_a_bucket_is_a_length(folder):
    for name, samples, rate in (("a", 44100, 44100), ("b", 48000, 48000), ("c", 48001, 48000)):
        write_audio(folder / f"{name}.wav", tone(2, rate)[:, :samples], rate)
    first, second, third = (cut.bucket for cut in plan(load(), MUSIC_MODEL).cuts)
    assert first == second != third


def test_a_cut_song_is_named_and_above_all_one_with_lyrics(folder):
    for name in ("plain", "sung"):
        write_audio(folder / f"{name}.wav", tone(2))
    write(folder, {"plain.lyrics.txt": "[Instrumental]", "sung.lyrics.txt": "[Verse]\nla la"})
    assert plan(load(), MUSIC_MODEL).warnings == ()
    planned = plan(load(seconds=1.5, flip=True), MUSIC_MODEL)
    assert "set/plain.wav: 1.5 of its 2.0 seconds are used, in one excerpt." in planned.notes
    assert "These settings do nothing for audio files: `flip`." in planned.notes
    [warning] = planned.warnings
    assert warning.startswith("set/sung.wav: 1.5 of its 2.0")
    assert "no longer match" in warning


def test_each_kind_of_vae_skips_the_other_kind_of_file(folder):
    write_audio(folder / "a.wav", tone(1))
    write_video(folder / "b.mp4", 5)
    write(folder, {"c.png": 1})
    assert [skip.message for skip in plan(load(), MUSIC_MODEL).skipped] == [
        "set/b.mp4: it is a video, and this VAE takes only audio",
        "set/c.png: it is a picture, and this VAE takes only audio",
    ]
    for geometry in (SILENT_MODEL, TOLD_THE_RATE):
        [skip] = plan(load(), geometry).skipped
        assert skip.message.startswith("set/a.wav: it is an audio file. To train on it, connect the VAE of ACE-Step")


def test_bad_files_are_skipped_by_name(folder):
    write_audio(folder / "good.wav", tone(1))
    write_audio(folder / "silent.flac", 0 * tone(1))
    write_audio(folder / "late.wav", np.concatenate([0 * tone(1), tone(1)], axis=1))
    write_audio(folder / "click.wav", tone(0.01))
    write_audio(folder / "fast.wav", tone(0.2, 384000), 384000)
    write_audio(folder / "nan.wav", np.nan * tone(1), codec="pcm_f32le")
    header = (folder / "good.wav").read_bytes().partition(b"data")[0] + b"data\0\0\0\0"
    write(folder, {"empty.mp3": b"", "header.wav": header, "list.m4a": "#EXTM3U\n#EXTINF:1,\ngood.wav\n"})
    text = report(load(seconds=1, clips="all"), MUSIC_MODEL)
    assert "2 samples" in text
    assert "set/silent.flac: it is silent" in text
    assert "set/nan.wav: it is silent" in text
    assert "set/late.wav: 1 of its excerpts cannot be used, since the part that is taken is silent." in text
    assert "set/click.wav: it is shorter than 0.1 seconds" in text
    assert "set/fast.wav: its sample rate of 384,000 is over the limit" in text
    assert "set/empty.mp3: it is empty" in text
    assert "set/header.wav: it is damaged, or not what its name says" in text
    assert "set/list.m4a: Invalid data" in text


@pytest.mark.parametrize("name", ["a.wav", "a.mp3"])
def test_limits(folder, monkeypatch, name):
    write_audio(folder / name, tone(2))
    with pytest.raises(ValueError, match=r"`seconds` cannot be 0\.01"):
        plan(load(seconds=0.01), MUSIC_MODEL)
    monkeypatch.setattr(limits, "CLIPS", 10)
    assert "20 excerpts, over the limit" in plan(load(seconds=0.1, clips="all"), MUSIC_MODEL).skipped[0].reason
    monkeypatch.setattr(limits, "AUDIO_HOURS", 1 / 3600)
    assert "longer than the limit" in plan(load(), MUSIC_MODEL).skipped[0].reason


def test_the_report_and_the_sheet(folder):
    write_audio(folder / "a.wav", tone(1))
    write_audio(folder / "b.wav", 0.2 * tone(2))
    write(folder, {"a.txt": "a tone", "a.lyrics.txt": "la", "b.txt": "a hum"})
    sheet, text = sheet_and_report(load(), MUSIC_MODEL)
    assert "No problems.\n2 samples, 2 in an epoch. Audio: 0 min 3 s. With lyrics: 1 of 2." in text
    assert "2 captions, 1 lyrics file." in text
    assert "Buckets (2)\n1.0 seconds: 1\n2.0 seconds: 1" in text
    heights = (np.asarray(sheet)[12:268, [140, 408], 1] > 100).sum(axis=0)
    assert heights == pytest.approx([128, 26], abs=2)

    write(folder, {"c.wav": (folder / "a.wav").read_bytes()})
    assert "Duplicates (1)\nset/a.wav, set/c.wav: the same file" in report(load(), MUSIC_MODEL)
