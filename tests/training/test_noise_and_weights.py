"""The offset, multires noise, loss weights and squeezed levels, against the formulas of sd-scripts and musubi."""

import math

import kit
import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler
from diffusers.training_utils import compute_snr
from scipy import ndimage, stats

from graft.host.schedule import Schedule
from graft.training.noise import with_coarser_scales
from graft.training.settings import LossSettings
from graft.training.sigmas import SigmaDistribution


def noised(family, **loss):
    """A sample with its noise, drawn by the generator with the seed 0, and its latent in the model's scale."""
    with kit.trainable(kit.model(family), loss=LossSettings(**loss)) as trainable:
        (item,) = kit.batch(trainable, kit.data(family, 1))
        return item, trainable.context.denoiser.clean_latent(item.sample).view_as(item.noise)


def pyramid(noise, rng, iterations, discount, axes=2):
    """With SciPy's interpolation."""
    noise = noise.astype(np.float64)
    size = np.array(noise.shape[-axes:])
    for level in range(iterations):
        coarse_size = np.maximum(1, (size / rng.uniform(2, 4) ** level).astype(int))
        coarse = rng.standard_normal((*noise.shape[:-axes], *coarse_size), np.float32)
        zoom = np.divide(noise.shape, coarse.shape)
        noise += discount**level * ndimage.zoom(coarse, zoom, order=1, mode="nearest", grid_mode=True)
        if coarse_size.min() == 1:
            break
    return noise / noise.std(ddof=1)


@pytest.mark.parametrize(("family", "scale"), [("sd15", 1), ("wan21", -0.25)])
def test_the_offset_grows_with_each_channels_mean_and_comes_before_multires_noise(family, scale):
    settings = {"noise_offset": 0.1, "adaptive_noise_scale": scale}
    item, latent = noised(family, multires_noise_iterations=6, multires_noise_discount=0.4, **settings)

    rng = np.random.default_rng(0)
    noise = rng.standard_normal(latent.shape, np.float32)
    rng.random()  # the noise level
    means = latent.numpy().mean(tuple(range(2, latent.ndim)), keepdims=True)
    strengths = np.maximum(0, 0.1 + scale * abs(means))
    assert (strengths == 0).any() == (scale < 0)
    noise += strengths * rng.standard_normal(means.shape, np.float32)
    assert item.noise.numpy() == pytest.approx(pyramid(noise, rng, 6, 0.4), abs=1e-4)


def test_each_stream_of_a_packed_latent_gets_multires_noise_in_its_own_shape():
    video, sound = (1, 2, 3, 16, 24), (1, 4, 50)
    noise = torch.randn(1, 1, math.prod(video) + math.prod(sound))
    result = with_coarser_scales(noise, [video, sound], 3, 0.8, np.random.default_rng(1))

    rng = np.random.default_rng(1)
    of_video, of_sound = np.split(noise.numpy().ravel(), [math.prod(video)])
    expected = pyramid(of_video.reshape(video), rng, 3, 0.8), pyramid(of_sound.reshape(sound), rng, 3, 0.8, axes=1)
    assert result.shape == noise.shape
    assert result.numpy().ravel() == pytest.approx(np.concatenate(expected, axis=None), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["ltxav", "stable_audio", "qwen_image", "hunyuan_image21_refiner", "minimax_h3"])
def test_multires_noise_and_the_adaptive_offset_fit_every_shape_of_latent(family):
    item, _ = noised(family, noise_offset=0.1, adaptive_noise_scale=0.5, multires_noise_iterations=6)
    assert item.noise.std().item() == pytest.approx(1, abs=0.1)


def test_loss_weights_are_those_of_sd_scripts_at_its_timesteps():
    scheduler = DDPMScheduler(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear")
    timesteps = torch.tensor([0, 1, 100, 500, 999])
    snr = compute_snr(scheduler, timesteps)
    capped = snr.clamp(max=1000)
    assert capped[0] < snr[0]
    expected = {
        "sd15": (capped**-0.5, snr.clamp(max=5) / snr),
        "sd21": (1 / (capped + 1), snr.clamp(max=5) / (snr + 1)),  # which predicts v
    }
    for family, (debiased, min_snr) in expected.items():
        schedule = Schedule(kit.model(family))
        sigmas = schedule.sigmas[timesteps].tolist()
        assert [schedule.debiased_weight(sigma) for sigma in sigmas] == pytest.approx(debiased.tolist(), rel=1e-3)
        assert [schedule.min_snr_weight(sigma, 5) for sigma in sigmas] == pytest.approx(min_snr.tolist(), rel=1e-3)


@pytest.mark.parametrize("squeeze", [False, True])
def test_a_range_squeezes_or_cuts_a_shifted_sigmoid_as_musubi_does(squeeze):
    drawn = torch.sigmoid(1.3 * torch.from_numpy(stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)))
    drawn = (3 * drawn / (1 + 2 * drawn)).numpy()
    drawn = 0.2 + 0.5 * drawn if squeeze else drawn[(drawn > 0.2) & (drawn < 0.7)]

    settings = LossSettings(
        distribution="logit-normal", shift=3, spread=1.3, lowest=0.2, highest=0.7, squeeze_levels=squeeze
    )
    quantiles = [0.01, 0.2, 0.5, 0.8, 0.99]
    levels = np.interp(quantiles, *SigmaDistribution(settings, Schedule(kit.model("wan21"))).cumulative_table(256))
    assert levels == pytest.approx(np.quantile(drawn, quantiles), abs=1e-3)
