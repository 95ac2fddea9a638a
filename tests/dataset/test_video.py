"""Clips from video files."""

import dataclasses

import files
import kit
import numpy as np
import pytest
import torch
from comfy_extras.nodes_wan import WanImageToVideo
from files import encode, load, samples, write, write_video
from zoo import wan_vae

from graft.dataset.media import video


@pytest.fixture
def folder(base):
    return base / "datasets/set"


def numbers(path, start, frames, fps):
    """Which of the file's frames a clip holds."""
    images = video.decode(path, video.Clip(start, frames, fps), (0, 0, 1, 1), (64, 48))
    return [round((np.asarray(image)[24:].mean() - 20) / 2) for image in images]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.webm", "libvpx-vp9"), ("a.avi", "libx264"), ("a.mov", "libx264")],
)
@pytest.mark.parametrize("fps", [16, 30000 / 1001])
def test_every_frame_is_counted_and_found(folder, name, codec, fps):
    write_video(folder / name, 65, fps, codec=codec)
    size, rate, seconds = video.measure(folder / name)
    assert (size, video.frame_count(seconds, rate)) == ((64, 48), 65)
    assert numbers(folder / name, 0, 65, rate) == pytest.approx(list(range(65)), abs=1)
    assert numbers(folder / name, 40, 25, rate) == numbers(folder / name, 0, 65, rate)[40:]


@pytest.mark.parametrize("fps", [10, 16, 48])
def test_the_frame_rate_is_converted(folder, fps):
    write_video(folder / "a.mp4", 60, 30)
    every, count = numbers(folder / "a.mp4", 0, 60, 30), video.frame_count(video.measure(folder / "a.mp4")[2], fps)
    assert count == 2 * fps
    assert numbers(folder / "a.mp4", 0, count, fps) == [every[int(n * 30 / fps + 0.5)] for n in range(count)]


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


def test_a_phones_upright_video_is_turned(folder):
    write_video(folder / "a.mp4", 5, rotation=-90)
    assert video.measure(folder / "a.mp4")[0] == (48, 64)
    (frame,) = video.decode(folder / "a.mp4", video.Clip(0, 1, 16), (0, 0, 1, 1), (48, 64))
    assert np.asarray(frame)[:, -4:].min() > 240  # the white top edge, turned clockwise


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


def test_a_clip_over_the_pixel_limit_is_refused(folder):
    write_video(folder / "a.mp4", 81)
    with pytest.raises(ValueError, match=r"a\.mp4: 81 frames .* over the limit"):
        encode(load(resolution=4096, upscale=True), wan_vae())


def mixed(folder, **options):
    write_video(folder / "a.mp4", 9)
    return encode(load(write(folder, {"b.png": 0, "c.png": 50}), **options), wan_vae())


def test_stills_and_clips_train_together(folder):
    data = mixed(folder)
    assert [sample.latent.shape[2] for sample in samples(data).values()] == [3, 1, 1]
    assert len(kit.train(kit.model("wan21", text_dim=64), data, batch_size=3).losses) == 3


def test_wan_gets_the_first_frame_as_its_own_node_gives_it(folder):
    data = mixed(folder, first_frame=True)
    (first,) = video.decode(folder / "a.mp4", video.Clip(0, 1, 16), (0, 0, 1, 1), (64, 48))
    with torch.inference_mode():
        blank, image = [[None, {}]], torch.from_numpy(np.array(first))[None] / 255
        expected = WanImageToVideo.execute(blank, blank, wan_vae(), 64, 48, 9, 1, image)[0][0][1]
    extras = samples(data)["a.mp4"].conditioning[1]
    torch.testing.assert_close({key: extras[key] for key in expected}, expected)
    assert len(kit.train(kit.model("wan21_i2v", text_dim=64), data, batch_size=3).losses) == 3
    with pytest.raises(ValueError, match=r"cannot give WAN21_T2V the first frame of set/a\.mp4"):
        kit.train(kit.model("wan21", text_dim=64), data, batch_size=3)


@pytest.mark.parametrize("family", ["wan22", "ltxv"])
def test_models_that_hold_the_first_frame_see_it_clean_and_have_no_loss_on_it(family):
    sample = kit.data(family, 1).largest()
    with kit.trainable(kit.model(family), dtype=None) as trainable:
        calls = kit.network_calls(trainable)
        sample = dataclasses.replace(sample, first_frame_given=True)
        clean = trainable.context.denoiser.clean_latent(sample)
        conditions = trainable.context.denoiser.conditions(sample, clean, 1)
        noise, sigma = torch.randn_like(clean), torch.tensor([0.5])
        output, target = trainable.context.denoiser.predict(clean, noise, sigma, [conditions])
        error = output - target
    seen, times = calls[0][0][:2]
    assert torch.equal(seen[:, :, 0], clean[:, :, 0])
    assert times.flatten()[0] == 0 < times.flatten()[-1]
    assert not error[:, :, 0].any()
    assert error[:, :, 1].all()
