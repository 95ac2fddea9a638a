"""Each loss against one computed by hand, on a flow model whose prediction the stock sampler gives."""

import dataclasses
import math

import files
import kit
import numpy as np
import practice_kit
import pytest
import torch
import zoo
from safetensors.torch import load_file

from graft.adapters.export import export
from graft.dataset.data import Data, EncodedPrompt, InMemory
from graft.host.schedule import Schedule
from graft.nodes.preservation import ClassImages
from graft.nodes.settings import LossNode
from graft.offload.plan import Keep, MemoryPlan
from graft.training.batches import Batches
from graft.training.families import FAMILIES
from graft.training.optimizers.settings import OptimizerSettings
from graft.training.settings import LossSettings
from graft.training.sigmas import SigmaDistribution

RANKS = ["flux", "wan21"]


def text(family, seed):
    return EncodedPrompt(InMemory(tuple(zoo.conditioning(family, seed)[0]), 0))


def changed(data, mask=None, class_text=None, unconditional=None, **fields):
    def variant(old):
        visual = InMemory(old.visual.load() | {"mask": mask}, 0)
        return dataclasses.replace(old, visual=visual, class_text=class_text, unconditional=unconditional)

    return Data(tuple(dataclasses.replace(e, variants=(variant(e.variants[0]),), **fields) for e in data.examples))


class Step:
    """Graft's loss for a step at batch 2, and the means to compute it without Graft."""

    def __init__(self, family, data, **loss):
        self.model = kit.model(family)
        with kit.trainable(self.model, loss=LossSettings(**loss)) as trainable:
            kit.attach(trainable, "LoRA", 4, 0)
            kit.stir(trainable, 0.15)
            self.items = Batches(data, trainable.objective, 2, 0)(0)
            alone, gradient = kit.gradients(trainable, self.items)
            trainable.network.executor.follow_memory_plan(
                dataclasses.replace(MemoryPlan(dict.fromkeys(trainable.network.blocks, Keep.INPUTS)), micro_batch=8)
            )
            self.loss, together = kit.gradients(trainable, self.items)
            self.tensors = export(trainable.network.adapters, torch.float32)
        assert self.loss == pytest.approx(alone, rel=1e-5)
        assert kit.distance(together, gradient) < 1e-4

    def clean(self, item):
        return self.model.model.latent_format.process_in(item.sample.latent)

    def velocity(self, item, strength=1, caption=None):
        sample = dataclasses.replace(item.sample, conditioning=caption.entry.load()) if caption else item.sample
        noisy = (1 - item.sigma) * self.clean(item) + item.sigma * item.noise
        model = kit.comfy.sd.load_lora_for_models(self.model, None, self.tensors, strength, 0)[0]
        return (noisy - kit.stock_denoised(model, sample, noisy, item.sigma)) / item.sigma

    def error(self, item, strength=1):
        return self.velocity(item, strength) - (item.noise - self.clean(item))

    def guided_error(self, item, empty, cfg, strength=1):
        unconditional = self.velocity(item, strength, empty)
        return self.velocity(item, strength) - torch.lerp(unconditional, item.noise - self.clean(item), cfg)

    def equals(self, terms):
        return self.loss == pytest.approx(sum(term.mean().item() for term in terms) / 2, rel=2e-4)


@pytest.mark.parametrize(
    ("settings", "penalty"),
    [
        ({"loss": "L1"}, lambda e, s: e.abs()),
        (
            {"loss": "Huber", "huber_delta": 0.7},
            lambda e, s: torch.where(e.abs() < 0.7, e**2 / 2, 0.7 * (e.abs() - 0.35)),
        ),
        ({"min_snr_gamma": 0.2}, lambda e, s: min(((1 - s) / s) ** 2, 0.2) * (s * e) ** 2),
        ({"debiased_estimation": True}, lambda e, s: ((1 - s) * e) ** 2 / ((1 - s) / s)),  # the noise's error / √SNR
    ],
    ids=["L1", "Huber", "Min-SNR", "debiased"],
)
@pytest.mark.parametrize("family", RANKS)
def test_penalties(family, settings, penalty):
    step = Step(family, kit.data(family), **settings)
    assert step.equals(penalty(step.error(item), item.sigma) for item in step.items)


def test_min_snr_is_the_papers_for_noise_and_velocity_prediction():
    for sigma in (0.1, 3):
        snr = sigma**-2
        assert Schedule(kit.model("sd15")).min_snr_weight(sigma, 5) == pytest.approx(min(snr, 5) / snr)
        assert Schedule(kit.model("sd21")).min_snr_weight(sigma, 5) == pytest.approx(min(snr, 5) / (snr + 1))


@pytest.mark.parametrize("family", RANKS)
def test_a_mask_weights_the_loss_and_what_is_outside_it_can_be_held_to_the_base_model(family):
    mask = torch.rand(zoo.latent(family, 0).shape[-2:])
    step = Step(family, changed(kit.data(family), mask), outside_mask=0.1, preserve_outside_mask=2)
    assert step.equals(
        (0.1 + 0.9 * mask) * step.error(item) ** 2
        + 2 * (1 - mask) * (step.velocity(item) - step.velocity(item, 0)) ** 2
        for item in step.items
    )


@pytest.mark.parametrize("family", RANKS)
def test_prior_preservation_at_batch_2_with_a_caption_each(family):
    others = dataclasses.replace(kit.data(family, 4, role="regularisation"))
    step = Step(family, Data(kit.data(family).examples + others.examples[2:]), regularisation_weight=0.3)
    assert len({kit.flat([item.sample.conditioning[0]]).sum().item() for item in step.items}) == 4
    weights = [0.3 if item.sample.name in ("Latent 3", "Latent 4") else 1 for item in step.items]
    assert step.equals(weight * step.error(item) ** 2 for weight, item in zip(weights, step.items, strict=True))


@pytest.mark.parametrize("family", RANKS)
def test_output_preservation(family):
    plain = text(family, 9)
    step = Step(family, changed(kit.data(family), class_text=plain), preservation_weight=0.5)
    assert step.equals(
        step.error(item) ** 2 + 0.5 * (step.velocity(item, 1, plain) - step.velocity(item, 0, plain)) ** 2
        for item in step.items[::2]
    )


@pytest.mark.parametrize("family", RANKS)
def test_a_slider_from_pairs(family):
    first, second = kit.data(family), kit.data(family, 4, role="opposite").examples[2:]
    opposite = [
        dataclasses.replace(e, name=f"far/{own.name}.jpg") for e, own in zip(second, first.examples, strict=True)
    ]
    step = Step(family, Data((*first.examples, *reversed(opposite))))
    terms = []
    for item in step.items[::2]:
        latent = next(e for e in opposite if item.sample.name in e.name).variants[0].visual.load()["latent"]
        twin = dataclasses.replace(item, sample=dataclasses.replace(item.sample, latent=latent))
        terms.append((step.error(item) ** 2 + step.error(twin, -1) ** 2) / 2)
    assert step.equals(terms)
    with pytest.raises(ValueError, match="Latent 2 has no partner"):
        kit.train(step.model, Data((*first.examples, opposite[0])))
    with pytest.raises(ValueError, match="A slider needs LoRA"):
        kit.train(step.model, Data((*first.examples, *opposite)), algorithm="OFT")


@pytest.mark.parametrize("family", RANKS)
def test_a_slider_from_prompts(family):
    towards, away = text(family, 8), text(family, 9)
    step = Step(family, changed(kit.data(family), direction=(towards, away, 1.5)))

    def miss(item, sign):
        gap = step.velocity(item, 0, towards) - step.velocity(item, 0, away)
        return step.velocity(item, sign) - step.velocity(item, 0) - sign * 1.5 * gap

    assert step.equals(miss(item, sign) ** 2 for item, sign in zip(step.items, (1, -1), strict=True))


@pytest.mark.parametrize("family", kit.slow_but(["wan21"], RANKS))
def test_preserved_guidance_with_a_mask_and_both_kinds_of_prior_preservation(family):
    mask = torch.rand(zoo.latent(family, 0).shape[-2:])
    empty, plain = text(family, 8), text(family, 9)
    others = kit.data(family, 4, role="regularisation").examples[2:]
    data = changed(Data(kit.data(family).examples + others), mask, plain, empty)
    settings = {"regularisation_weight": 0.3, "preservation_weight": 5, "preserve_outside_mask": 2}
    step = Step(family, data, distilled_cfg=3.5, guidance=1, **settings)

    def own(item):
        drift = step.velocity(item) - step.velocity(item, 0)
        return mask * step.guided_error(item, empty, 3.5) ** 2 + 2 * (1 - mask) * drift**2

    def preserved(item):
        return 5 * (step.velocity(item, 1, plain) - step.velocity(item, 0, plain)) ** 2

    first, _, second, _, *regularisation = step.items
    assert step.equals(
        [own(first), preserved(first), own(second), preserved(second), *(0.3 * own(item) for item in regularisation)]
    )


def test_preserved_guidance_in_a_slider_from_pairs_is_at_each_pictures_strength():
    empty = text("flux", 8)
    first, second = kit.data("flux"), kit.data("flux", 4, role="opposite").examples[2:]
    opposite = [dataclasses.replace(e, name=own.name) for e, own in zip(second, first.examples, strict=True)]
    data = changed(Data((*first.examples, *opposite)), unconditional=empty)
    step = Step("flux", data, distilled_cfg=3, guidance=1)
    signs = (1, -1, 1, -1)
    assert step.equals(
        step.guided_error(item, empty, 3, sign) ** 2 / 2 for item, sign in zip(step.items, signs, strict=True)
    )


@pytest.mark.parametrize("family", ["stable_audio", *kit.slow("ltxav", "sdxl", "qwen_image")])
def test_everything_at_once_trains_at_any_latent_rank(family, gpu):
    data = changed(kit.data(family, 3, mixed=True), class_text=text(family, 9))
    data = Data(data.examples + kit.data(family, 2, role="regularisation").examples)
    loss = LossSettings(loss="Huber", min_snr_gamma=5, noise_offset=0.1, preservation_weight=1, lowest=0.2)
    optimizer = OptimizerSettings(accumulation=2, ema=0.9, lora_plus=4)
    result = kit.train(kit.model(family, gpu.device), data, steps=2, batch_size=2, loss=loss, optimizer=optimizer)
    assert len(result.losses) == 2


def test_noise_offset_moves_whole_channels():
    def noise(offset):
        with kit.trainable(kit.model("wan21"), loss=LossSettings(noise_offset=offset)) as trainable:
            return kit.batch(trainable, kit.data("wan21", 1))[0].noise

    offsets = (noise(0.5) - noise(0)).flatten(2)
    assert offsets.std(2).max() < 1e-6
    assert offsets[..., 0].std() == pytest.approx(0.5, rel=0.5)


def test_the_guidance_value_reaches_the_model():
    with kit.trainable(kit.model("flux"), loss=LossSettings(guidance=2.5)) as trainable:
        calls = kit.network_calls(trainable)
        trainable.backward(kit.batch(trainable, kit.data("flux", 1)))
    assert calls[0][1]["guidance"].tolist() == [2.5]


def test_bypassed_guidance_does_not_reach_the_model():
    with kit.trainable(kit.model("flux"), loss=LossSettings(bypass_guidance=True)) as trainable:
        calls = kit.network_calls(trainable)
        trainable.backward(kit.batch(trainable, kit.data("flux", 1)))
    assert calls[0][1].get("guidance") is None


def sigmas(family, **settings):
    levels = SigmaDistribution(LossSettings(**settings), Schedule(kit.model(family)))
    return np.array([levels.sigma_at((index + 0.5) / 2000, 256) for index in range(2000)])


def test_noise_levels_follow_the_distribution_shift_and_range():
    even = (np.arange(2000) + 0.5) / 2000
    assert sigmas("flux", distribution="even", shift=3) == pytest.approx(3 * even / (1 + 2 * even), abs=1e-3)
    logits = np.log((drawn := sigmas("flux", shift=2, spread=0.5)) / (1 - drawn))
    assert (logits.mean(), logits.std()) == pytest.approx((math.log(2), 0.5), abs=0.01)
    whole, cut = sigmas("wan21"), sigmas("wan21", lowest=0.3, highest=0.6)
    assert np.quantile(cut, [0, 0.3, 1]) == pytest.approx(
        np.quantile(whole[(whole > 0.3) & (whole < 0.6)], [0, 0.3, 1]), abs=0.005
    )
    steps = np.searchsorted(Schedule(kit.model("sd15")).sigmas.numpy(), sigmas("sd15", lowest=0.2, highest=0.5))
    assert (steps.min(), steps.max()) == (200, 499)
    with pytest.raises(ValueError, match="no noise level between"):
        sigmas("flux", lowest=0.6, highest=0.5)


def test_weighted_levels_are_drawn_in_inverse_proportion_to_the_best_possible_loss():
    """Against the error of the best linear estimate, summed over the frequencies of a 128 by 128 latent."""
    across = np.fft.fftfreq(128, 1 / 128) ** 2
    variances = 1 / np.add.outer(across, across).ravel().clip(1)
    variances *= 0.5 / variances.mean()
    levels = (np.arange(200)[:, None] + 0.5) / 200
    covariances = levels - (1 - levels) * variances  # of the velocity and the noisy latent
    errors = 1 + variances - covariances**2 / ((1 - levels) ** 2 * variances + levels**2)
    weights = 1 / errors.mean(1)
    expected = weights.reshape(10, 20).sum(1) / weights.sum()

    drawn = sigmas("flux", distribution="weighted")
    assert np.histogram(drawn, 10, (0, 1))[0] / len(drawn) == pytest.approx(expected, rel=0.03)
    assert sigmas("wan21", distribution="weighted") == pytest.approx(drawn)
    assert sigmas("flux", distribution="weighted", shift=3) == pytest.approx(3 * drawn / (1 + 2 * drawn), abs=1e-3)
    assert sigmas("wan21", distribution="weighted", expert="high noise").min() >= 0.875


def test_a_family_with_even_levels_is_logit_normal_only_when_asked():
    even = (np.arange(2000) + 0.5) / 2000
    assert sigmas("minimax_h3") == pytest.approx(12 * even / (1 + 11 * even), abs=2e-3)
    for settings in ({"distribution": "logit-normal"}, {"spread": 1}):
        drawn = sigmas("minimax_h3", **settings)
        assert np.log(drawn / (1 - drawn)).std() == pytest.approx(1, abs=0.01)


def test_ace_steps_row_has_the_moments_of_its_makers_draw():
    logits = np.random.default_rng(0).normal(-0.4, 1, (200_000, 2)).max(1)
    row = FAMILIES["ACEStep15"]
    assert (math.log(row.shift), row.spread) == pytest.approx((logits.mean(), logits.std()), abs=0.005)


@pytest.mark.parametrize(("family", "boundary"), [("wan21", 0.875), ("wan21_i2v", 0.9)])
def test_wans_experts_share_the_noise_levels_at_their_boundary(family, boundary):
    high, low = (sigmas(family, expert=expert) for expert in ("high noise", "low noise"))
    assert boundary - 1e-3 < low.max() <= boundary <= high.min() < boundary + 1e-3


def test_loss_settings_draw_the_distribution(base):
    output = LossNode.execute(kit.model("wan21"), expert="high noise")
    (shown,) = output.ui.as_dict()["images"]
    blue = np.asarray(files.Image.open(base / "temp" / shown["filename"]))[268, :, 0] < 128
    assert blue.nonzero()[0].min() == 40 + 15 * 35


def test_every_regularisation_picture_is_seen():
    data = Data(kit.data("flux", 2).examples + kit.data("flux", 11, role="regularisation").examples)
    with kit.trainable(kit.model("flux")) as trainable:
        batches = Batches(data, trainable.objective, 2, 0)
        assert len({item.sample.name for step in range(6) for item in batches(step)[2:]}) == 11


def test_class_words_take_the_triggers_place():
    image = files.Image.new("RGB", (64, 64))
    data = practice_kit.encoded([image] * 3, ["", "Ohwx man, outdoors", "on a boat"], trigger="ohwx", class_words="man")
    assert [e.variants[0].class_text.prompt for e in data.examples] == ["man", "man, outdoors", "man, on a boat"]
    with pytest.raises(ValueError, match="both `trigger` and `class_words`"):
        kit.train(kit.model("flux"), kit.data("flux"), loss=LossSettings(preservation_weight=1))


@torch.inference_mode()
def test_class_images_are_the_samplers_and_are_drawn_once(monkeypatch):
    model, clip, vae, _ = practice_kit.parts()
    drawn, sample = [], kit.comfy.sample.sample
    monkeypatch.setattr(kit.comfy.sample, "sample", lambda *a, **k: drawn.append(k["seed"]) or sample(*a, **k))
    settings = {"prompts": "a tree\na star", "width": 64, "height": 64, "steps": 16, "cfg": 2, "seed": 1}
    ClassImages.execute(model, clip, vae, 2, "regularisation", **settings)
    data = ClassImages.execute(model, clip, vae, 3, "regularisation", practice_kit.toadstools(0, 2), **settings)[0]
    assert drawn == [1, 2, 3]
    assert [e.variants[0].texts[0].prompt for e in data.with_role("regularisation")] == ["a tree", "a star", "a tree"]
    assert {e.variants[0].unconditional.prompt for e in data.examples} == {""}
    first = vae.decode(data.examples[2].variants[0].visual.load()["latent"])
    assert torch.allclose(first, practice_kit.draw(model, "a tree", 1), atol=1e-4)
    assert load_file(kit.train(model, data).file)
