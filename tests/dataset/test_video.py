"""Clips from video files."""

import copy
import weakref
from fractions import Fraction

import av
import comfy.ldm.lightricks.vae.causal_video_autoencoder
import comfy.ldm.wan.vae2_2
import files
import kit
import numpy as np
import pytest
from files import encode, load, samples, write
from videos import clips, numbered, numbers, write_frames, write_video
from zoo import wan_vae

from graft.dataset.media import video
from graft.dataset.media.filters import Display


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((f"a.{suffix}", "libx264") for suffix in ("mp4", "mkv", "avi", "mov", "m2ts", "ts", "flv")),
        ("a.webm", "libvpx-vp9"),
        ("a.mpg", "mpeg2video"),
    ],
)
@pytest.mark.parametrize("fps", [25, 30000 / 1001])
def test_every_frame_is_counted_and_found(folder, name, codec, fps):
    write_video(folder / name, 65, fps, codec=codec)
    size, rate, seconds = video.measure(folder / name)
    assert (size, video.frame_count(seconds, rate)) == ((64, 48), 65)
    assert rate == pytest.approx(fps, rel=1e-3)
    (whole,) = clips(fps=rate)
    assert numbers(whole) == pytest.approx(list(range(65)), abs=1)
    assert np.array_equal(np.concatenate(clips(fps=rate, frames=13, clips="all")), whole)


@pytest.mark.parametrize(("fps", "count"), [(10, 17), (16, 29), (48, 93)])
def test_the_frame_rate_is_converted(folder, fps, count):
    write_video(folder / "a.mp4", 61, 30)
    every = numbers(clips(fps=30)[0])
    assert numbers(clips(fps=fps, frames=count)[0]) == [every[int(n * 30 / fps + 0.5)] for n in range(count)]


@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libvpx"), ("a.mkv", "libx264"), ("a.flv", "libx264")])
def test_the_rate_comes_from_the_timestamps_and_not_the_header(folder, name, codec):
    """As a browser records: the header has only the clock's rate."""
    write_frames(folder / name, numbered(113), 1000, codec, times=[n / 30 for n in range(113)])
    assert video.measure(folder / name)[1] == 30
    assert numbers(clips(fps=30, frames=113)[0]) == pytest.approx(list(range(113)), abs=1.5)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_frame_stays_through_a_pause_as_on_a_screen(folder, name):
    times = [n / 16 for n in (0, 1, 2, 12, 13, 14, 15, 16)]
    write_frames(folder / name, numbered(80)[::10], 16, options={"crf": "4"}, times=times)
    assert numbers(clips()[0]) == pytest.approx([0, 10, *[20] * 10, 30, 40, 50, 60, 70], abs=1)


def test_recordings_that_were_joined_end_to_end_play_one_after_the_other(folder):
    for name, frames in (("1.ts", numbered(42)[:21]), ("2.ts", numbered(42)[21:])):
        write_frames(folder.parent / name, frames, 16, options={"crf": "4"})
    write(folder, {"a.ts": (folder.parent / "1.ts").read_bytes() + (folder.parent / "2.ts").read_bytes()})
    assert numbers(clips()[0]) == pytest.approx(list(range(41)), abs=1)


@pytest.mark.parametrize(("vae", "rate"), [("wan", 16), ("wan22", 24), ("ltx", None)])
def test_without_fps_a_video_gets_the_models_rate_unless_the_model_is_told_its_own(folder, vae, rate):
    for fps in (24, 30, 60):
        write_video(folder / f"{fps}.mp4", fps, fps)
    found = [cut.clip.fps for cut in files.plan(load(), video_vae(vae)).cuts]
    assert found == ([rate] * 3 if rate else [24, 30, 60])


def video_vae(name):
    """Wan 2.1's, or that with the network of another of ComfyUI's VAEs, by which the rate is looked up."""
    vae = copy.copy(wan_vae())
    networks = {"wan22": comfy.ldm.wan.vae2_2.WanVAE, "ltx": comfy.ldm.lightricks.vae.causal_video_autoencoder.VideoVAE}
    if name in networks:
        vae.first_stage_model = object.__new__(networks[name])
    return vae


def test_musubis_frames_are_taken_as_they_are_and_another_rate_is_named(folder):
    write_video(folder / "a.mp4", 30, 30)
    write(folder, {"d.toml": "[[datasets]]\nvideo_directory = '.'\ntarget_frames = [9]\nresolution = [64, 48]"})
    assert numbers(clips(folder=folder / "d.toml")[0]) == pytest.approx(list(range(9)), abs=1)
    assert "learnt too slow. To convert it, set `fps` to 16." in files.preview(load(folder / "d.toml"), wan_vae())[1]


def test_ai_toolkits_frames_are_spread_over_the_whole_video(folder):
    write_video(folder / "a.mp4", 81, 30)
    write(folder, {"d.yaml": "datasets: [{folder_path: ., num_frames: 5}]"})
    assert numbers(clips(folder=folder / "d.yaml")[0]) == pytest.approx([0, 20, 40, 60, 80], abs=1)


def remux(source, target, keep):
    """Copies the packets for which `keep(number, packet)` holds, as a lossless cutter does."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(packet for packet in old.demux(video=0) if packet.size):
            if keep(number, packet):
                packet.stream = stream
                new.mux(packet)


@pytest.mark.parametrize(
    ("codec", "options", "name"),
    [
        ("libx265", {"x265-params": "keyint=16:min-keyint=16:open-gop=1:bframes=4:b-adapt=0:log-level=0"}, "a.mkv"),
        ("libx264", {"x264-params": "keyint=19:open-gop=1:bframes=4:b-adapt=0:scenecut=0"}, "a.mkv"),
        ("mpeg2video", {"g": "16", "bf": "3"}, "a.ts"),
    ],
)
def test_a_lossless_cut_gives_the_frames_that_decode(folder, codec, options, name):
    whole = folder.parent / "whole.mkv"
    write_frames(whole, numbered(61), 25, codec, options)
    with av.open(str(whole)) as container:
        second_key = [n for n, packet in enumerate(container.demux(video=0)) if packet.is_keyframe][1]
    folder.mkdir()
    remux(whole, folder / name, lambda number, _: number >= second_key)
    with av.open(str(folder / name)) as container:
        expected = numbers([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    assert len(expected) < 61 - second_key  # some frames need one from before the cut

    found = [numbers(clip)[0] for clip in clips(fps=25, frames=1, clips="all")]
    assert found == pytest.approx(expected, abs=1)


def test_frames_keep_their_order_in_an_mp4_that_was_copied_from_an_avi(folder):
    write_frames(folder.parent / "old.avi", numbered(41), 16, options={"bf": "2", "b_strategy": "0", "crf": "4"})
    folder.mkdir()

    def in_stored_order(number, packet):
        packet.pts = packet.dts
        return True

    remux(folder.parent / "old.avi", folder / "a.mp4", in_stored_order)
    with av.open(str(folder / "a.mp4")) as container:
        expected = numbers([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    (clip,) = clips()
    assert numbers(clip) == pytest.approx(expected, abs=1)
    assert len({frame.tobytes() for frame in clip}) > 35


def test_frames_of_another_shape_are_cropped_and_not_stretched(folder):
    photograph = files.picture(size=(64, 96))
    for name, frame in (("1.ts", photograph.crop((0, 24, 64, 72))), ("2.ts", photograph)):
        write_frames(folder.parent / name, [np.asarray(frame)] * 9, options={"crf": "1"})
    write(folder, {"a.ts": (folder.parent / "1.ts").read_bytes() + (folder.parent / "2.ts").read_bytes()})
    (clip,) = clips()
    assert len(clip) == 17
    assert np.abs(clip[-1].astype(int) - clip[0]).mean() < 4


def test_a_download_that_was_cut_short_gives_the_frames_that_it_has(folder):
    write_video(folder / "a.mkv", 81)
    content = (folder / "a.mkv").read_bytes()
    write(folder, {"a.mkv": content[: len(content) * 3 // 4]})
    (clip,) = clips()
    assert 30 < len(clip) < 81
    assert numbers(clip)[:-4] == pytest.approx(list(range(len(clip) - 4)), abs=1)


@pytest.mark.parametrize("name", ["a.avi", "a.mts", "a.mp4"])
def test_a_video_is_decoded_once_and_never_held_whole_however_many_clips_it_gives(folder, name, monkeypatch):
    write_video(folder / name, 100, size=(32, 32))
    toml = "[[datasets]]\nvideo_directory = '.'\ntarget_frames = [5, 9]\nframe_extraction = 'slide'\nframe_stride = 30"
    dataset = load(write(folder, {"d.toml": f"{toml}\nresolution = 32"}) / "d.toml", flip=True, more_resolutions="16")
    decoded = []
    images = []
    most_alive = 0

    def decode(*arguments, real=video._decode):
        for frame in real(*arguments):
            decoded.append(1)
            yield frame

    def image(*arguments, real=Display.image):
        nonlocal most_alive
        most_alive = max(most_alive, sum(reference() is not None for reference in images))
        images.append(weakref.ref(made := real(*arguments)))
        return made

    monkeypatch.setattr(video, "_decode", decode)
    monkeypatch.setattr(Display, "image", image)
    assert len(encode(dataset, wan_vae()).examples) == 16
    assert len(decoded) <= 100 + 1  # the first frame also gives the size
    assert len(images) == 2 * 4 * 9
    assert most_alive <= 4 * 9


@pytest.mark.parametrize(("frames", "kept"), [(65, 65), (64, 61), (48, 45), (100, 81), (3, 1)])
def test_a_clip_is_cut_to_the_longest_length_that_the_vae_takes_and_reported(folder, frames, kept):
    write_video(folder / "a.mp4", frames, size=(32, 16))
    (sample,) = samples(encode(load(), wan_vae())).values()
    assert sample.latent.shape == (1, 16, (kept + 3) // 4, 2, 4)
    assert (f"a.mp4: {kept} of its {frames} frames" in files.preview(load(), wan_vae())[1]) == (kept != frames)


def test_a_whole_video_can_be_cut_into_clips(folder):
    write_video(folder / "a.mp4", 30, size=(32, 16))
    examples = encode(load(frames=9, clips="all"), wan_vae()).examples
    assert len({example.variants[0].visual.load()["latent"].sum().item() for example in examples}) == 3


@pytest.mark.parametrize("degrees", [0, 10, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_video_is_turned_and_mirrored_as_it_says(folder, degrees, mirrored):
    stored = np.asarray(files.picture(size=(64, 48)))
    write_frames(folder / "a.mp4", [stored], options={"crf": "1"}, display={"degrees": degrees, "hflip": mirrored})
    expected = np.rot90(stored, degrees // 90)
    ((frame,),) = clips()
    assert np.abs(frame.astype(int) - (expected[:, ::-1] if mirrored else expected)).mean() < 6


def test_wide_pixels_are_made_square_and_cropped_like_a_picture(folder):
    photograph = files.picture(size=(140, 48))
    stored = np.asarray(photograph.resize((70, 48)))
    write_frames(folder / "a.mp4", [stored], options={"crf": "1"}, sample_aspect_ratio=Fraction(2))
    ((frame,),) = clips()
    assert np.abs(frame.astype(int) - np.asarray(photograph)[:, 6:134]).mean() < 7


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mpg", "mpeg2video", {"flags": "+ildct+ilme"}),
        ("a.mts", "libx264", {"x264-params": "tff=1", "crf": "4"}),
        ("a.mp4", "libx264", {"x264-params": "bff=1", "crf": "4"}),
    ],
)
def test_interlaced_video_has_no_comb(folder, name, codec, options):
    fields = np.zeros((18, 64, 160, 3), np.uint8)
    for number, field in enumerate(fields):
        field[:, 8 * number : 8 * number + 16] = 255
    woven = fields[::2].copy()
    woven[:, 1::2] = fields[1::2, 1::2]
    write_frames(folder / name, list(woven), 25, codec, options)

    def comb(frames):
        return np.abs(np.diff(np.asarray(frames, int), axis=1)).mean()

    (clip,) = clips(fps=25)
    assert len(clip) == 9
    assert comb(clip) < comb(woven) / 10


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"), [("a.mov", "png", "rgba"), ("a.webm", "libvpx-vp9", "yuva420p")]
)
def test_a_transparent_video_is_laid_on_white(folder, name, codec, pixel_format):
    pixels = np.zeros((48, 64, 4), np.uint8)
    pixels[:, :32] = (200, 0, 0, 255)
    write_frames(folder / name, [av.VideoFrame.from_ndarray(pixels, "rgba")], codec=codec, pix_fmt=pixel_format)
    assert np.abs(clips()[0][0][0, [0, -1]] - np.array([[200, 0, 0], [255, 255, 255]])).max() <= 3


def test_what_is_no_video_or_cannot_be_encoded_is_skipped_and_listed(folder):
    write_video(folder / "good.mp4", 5)
    write(
        folder,
        {
            "a.png": 0,
            "cut.mp4": (folder / "good.mp4").read_bytes()[:500],
            "list.mp4": "ffconcat version 1.0\nfile good.mp4\n",
        },
    )
    assert samples(encode(load(), wan_vae())).keys() == {"a.png", "good.mp4"}
    assert "Skipped (2)" in files.preview(load(), wan_vae())[1]
    assert "good.mp4: it is a video, and this VAE takes only stills" in files.preview(load())[1]


@pytest.mark.parametrize(("frames", "resolution"), [(81, 4096), (81, 1800), (17, 4096)])
def test_a_clip_over_the_pixel_limit_is_refused(folder, frames, resolution):
    write_video(folder / "a.mp4", frames, size=(32, 32))
    with pytest.raises(ValueError, match=rf"a\.mp4: {frames} frames .* over the limit of 256,000,000"):
        encode(load(resolution=resolution, upscale=True), wan_vae())


def mixed(folder):
    write_video(folder / "a.mp4", 9)
    return encode(load(write(folder, {"b.png": 0, "c.png": 50})), wan_vae())


def test_stills_and_clips_train_together(folder):
    data = mixed(folder)
    assert [sample.latent.shape[2] for sample in samples(data).values()] == [3, 1, 1]
    assert len(kit.train(kit.model("wan21", text_dim=64), data, batch_size=3).losses) == 3
