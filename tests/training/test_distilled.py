"""The guidance-preserving loss in a run: when it is on, and with all else. test_objectives.py computes it by hand."""

import dataclasses
import functools

import distilled
import files
import kit
import numpy as np
import pytest
import torch
import zoo
from safetensors.torch import save_file

from graft.adapters.export import export
from graft.adapters.settings import AdapterSettings
from graft.dataset.data import Data, EncodedPrompt, InMemory
from graft.dataset.items import Dataset, Item
from graft.dataset.options import Options
from graft.offload import stream
from graft.runs.identity import Sources, differences, identify
from graft.training.batches import Batches
from graft.training.distilled import choose_distilled_cfg
from graft.training.families import FIRST_REVISION, Family, family_of
from graft.training.model import build_model
from graft.training.settings import LossSettings, PerformanceSettings, TextSettings, TrainSettings
from graft.training.text_encoder import TextTraining
from graft.training.validation import validation_loss

GUIDED = LossSettings(distilled_cfg=3, guidance=1)


def with_negative(family, count=2, seed=9, role="train"):
    """The seed of an example's own caption is its index."""
    empty = EncodedPrompt(InMemory(tuple(zoo.conditioning(family, seed)[0]), 0))
    examples = []
    for example in kit.data(family, count, role=role).examples:
        variant = dataclasses.replace(example.variants[0], unconditional=empty)
        examples.append(dataclasses.replace(example, variants=(variant,)))
    return Data(tuple(examples))


def first_step(model, data, loss, **settings):
    """Its loss and gradient."""
    with kit.trainable(model, loss=loss, **settings) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        return kit.gradients(trainable, Batches(data, trainable.objective, 1, 0)(0))


def choice(names, data, **settings):
    return choose_distilled_cfg(TrainSettings(**settings), family_of(names), data)


def test_it_is_on_for_h3_unless_a_helper_takes_its_place():
    data = with_negative("minimax_h3")
    helper = AdapterSettings(helper="helper.safetensors")
    assert choice(["MiniMaxH3"], data).scale == 3.5
    assert choice(["MiniMaxH3"], data, loss=LossSettings(distilled_cfg=1)).scale == 1
    assert choice(["MiniMaxH3"], data, adapter=helper).scale == 1
    assert "helper" in choice(["MiniMaxH3"], data, adapter=helper).summary
    assert choice(["MiniMaxH3"], data, adapter=helper, loss=GUIDED).scale == 3
    assert choice(["MiniMaxH3Image", "MiniMaxH3"], data).scale == 1
    assert choice(["Flux"], data).summary == ""


def test_without_a_negative_it_is_refused_if_asked_for_and_otherwise_named():
    data = Data(with_negative("minimax_h3").examples + kit.data("minimax_h3", 3).examples[2:])
    with pytest.raises(ValueError, match=r"Latent 3 has none. Connect it to `negative` in Dataset From Latents"):
        choice(["MiniMaxH3"], data, loss=GUIDED)
    automatic = choice(["MiniMaxH3"], data)
    assert automatic.scale == 1
    assert "no `negative`" in automatic.summary


def test_a_slider_from_prompts_needs_no_negative():
    (example,) = kit.data("flux", 1).examples
    text = example.variants[0].texts[0]
    chosen = choice(["Flux"], Data((dataclasses.replace(example, direction=(text, text, 1)),)), loss=GUIDED)
    assert chosen.scale == 1
    assert "slider" in chosen.summary


def test_the_first_revision_has_none_of_the_later_rows():
    for name in ("MiniMaxH3", "Krea2", "Anima", "QwenImage21", "ACEStep15"):
        assert family_of([name], FIRST_REVISION) == Family()
    assert family_of(["Flux3", "Flux2"], FIRST_REVISION) == family_of(["Flux2"])


def test_another_negative_is_another_run():
    def identity(seed):
        return identify(with_negative("flux", seed=seed), TrainSettings(loss=GUIDED), Sources("", {}, None, None))

    assert not differences(identity(8), identity(8))
    assert differences(identity(8), identity(9)) == ["the `negative` of Dataset From Latents changed"]


def test_a_dropped_caption_learns_the_plain_target_and_the_empty_prompts_pass_has_no_gradient():
    """The error is then cfg times the plain one. A gradient through both passes would be cfg² times the plain one."""
    model, data = kit.model("flux"), with_negative("flux", 1, seed=0)
    plain_loss, plain_gradient = first_step(model, data, LossSettings())
    loss, gradient = first_step(model, data, GUIDED)
    assert loss == pytest.approx(9 * plain_loss, rel=1e-4)
    assert kit.distance(gradient, 3 * plain_gradient) < 1e-4


def test_a_guidance_input_gets_the_same_cfg():
    with kit.trainable(kit.model("flux"), loss=LossSettings(distilled_cfg=3)) as trainable:
        calls = kit.network_calls(trainable)
        trainable.backward(Batches(with_negative("flux"), trainable.objective, 1, 0)(0))
    assert [kwargs["guidance"].item() for _, kwargs, _ in calls] == [3, 3]


def test_a_helper_is_on_in_both_passes(loras):
    model, data = kit.model("flux"), with_negative("flux")
    save_file(helper := kit.adapter_file(model, "LoRA"), loras / "helper.safetensors")
    helped, _ = first_step(model, data, GUIDED, adapter=AdapterSettings(helper="helper.safetensors"))
    upstream, _ = first_step(kit.apply_adapter(model, helper), data, GUIDED)
    assert helped == pytest.approx(upstream, rel=1e-5)


@pytest.mark.parametrize("is_silent", [False, *kit.slow(True)])
def test_h3s_video_and_audio_are_each_guided_in_the_networks_own_terms(is_silent):
    """test_step.py checks `predict` against the network's own outputs."""
    data = with_negative("minimax_h3", 1)
    with kit.trainable(kit.model("minimax_h3")) as plain:
        trainable = build_model(plain.context, plain.settings, data)
        kit.stir(trainable)
        assert "guidance-preserving loss at cfg 3.5" in trainable.describe()
        (item,) = Batches(data, trainable.objective, 1, 0)(0)
        item = dataclasses.replace(item, sample=dataclasses.replace(item.sample, is_silent=is_silent))
        loss = trainable.backward([item]).item()

        denoiser = trainable.context.denoiser
        clean = denoiser.clean_latent(item.sample)
        sigma = torch.tensor([item.sigma])
        with torch.no_grad():
            (output, target), (unconditional, _) = (
                denoiser.predict(clean, item.noise, sigma, [denoiser.conditions(sample, clean, 1)])
                for sample in (item.sample, item.unconditional)
            )
    errors = (output - torch.lerp(unconditional, target, 3.5)).square().flatten()
    video, audio = errors.split([shape.numel() for shape in item.sample.streams])
    assert loss == pytest.approx((video.mean() + (0 if is_silent else audio.mean())).item(), rel=1e-4)


def test_validation_scores_the_loss_that_is_trained():
    model, data = kit.model("flux"), with_negative("flux", 1, role="validation")
    (variant,) = data.examples[0].variants
    with kit.trainable(model, loss=GUIDED) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        score = validation_loss(trainable, data)
        items = []
        for stratum in range(4):
            rng = np.random.default_rng([0, stratum])
            item = trainable.objective.noised(variant.sample("", variant.texts[0]), rng, 1 / 4, (stratum + 0.5) / 4)
            items.append(dataclasses.replace(item, unconditional=variant.sample("", variant.unconditional)))
        assert score == pytest.approx(trainable.backward(items).item(), rel=1e-5)


def test_the_empty_prompts_modulation_is_computed_ahead_too(gpu, monkeypatch):
    """Flux's depends on the prompt, so the sample's own would be wrong for it."""
    fetches, fetch = [0], stream.Streamer._fetch

    def counted(self, name, index):
        fetches[-1] += "precomputed" in name
        return fetch(self, name, index)

    monkeypatch.setattr(stream.Streamer, "_fetch", counted)
    run = functools.partial(kit.train, kit.model("flux", gpu.device), with_negative("flux"), loss=GUIDED)
    streamed = PerformanceSettings(blocks_to_swap=1, recompute="every block")
    ahead = run([lambda done: fetches.append(0)], performance=streamed)
    assert fetches[0] > 0
    assert fetches[1:3] == [0, 0]
    assert ahead.losses == pytest.approx(run(name="resident").losses, rel=1e-5)


def text_setup():
    model, clip = kit.model("flux", vec_in_dim=zoo.CLIP_WIDTH), zoo.flux_clip()
    pixels = torch.rand(64, 64, 3, generator=torch.Generator().manual_seed(0))
    dataset = Dataset((Item("a.png", pixels, ("a cat",), Options(caption_dropout=0)),))
    return model, clip, files.encode(dataset, zoo.taesd(16), clip)


@pytest.mark.slow
def test_the_text_encoder_reads_the_empty_prompt_as_it_is_trained():
    model, clip, data = text_setup()
    with kit.job(model, data, TextTraining(TextSettings(), clip), rank=2, loss=GUIDED) as job:
        trainable = job.trainer.model
        kit.stir(trainable, 0.2)
        (item,) = job.batches(0)
        loss = trainable.backward([item]).item()
        tensors = {}
        for network in trainable.networks:
            tensors |= export(network.adapters, torch.float32)

    clean = model.model.latent_format.process_in(item.sample.latent)
    noisy = torch.lerp(clean, item.noise, item.sigma)
    model, clip = kit.comfy.sd.load_lora_for_models(model, clip, tensors, 1, 1)

    @torch.inference_mode()
    def velocity(prompt):
        (conditioning,) = clip.encode_from_tokens_scheduled(clip.tokenize(prompt))
        sample = dataclasses.replace(item.sample, conditioning=conditioning)
        return (noisy - kit.stock_denoised(model, sample, noisy, item.sigma)) / item.sigma

    error = velocity("a cat") - torch.lerp(velocity(""), item.noise - clean, 3)
    assert loss == pytest.approx(error.square().mean().item(), rel=2e-4)


@pytest.mark.slow
def test_it_goes_on_after_the_text_encoder_has_stopped_and_resumes_exactly():
    model, clip, data = text_setup()
    text = TextTraining(TextSettings(adapter_until=0.5), clip)
    run = functools.partial(kit.train, model, data, text=text, loss=GUIDED, steps=4, save_every=1)
    whole = run(name="whole")

    def stop(done):
        if done == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        run([stop])
    assert kit.same_tensors(run().tensors, whole.tensors)


@pytest.mark.slow
def test_a_distilled_practice_model_keeps_its_sampling_with_this_loss_and_loses_it_without():
    start = distilled.measure(distilled.distilled())
    plain, guided = (distilled.measure(distilled.adapted(cfg, seed=0)) for cfg in (1, distilled.CFG))

    def share_kept(outcome):
        return (outcome.built_in_cfg - 1) / (start.built_in_cfg - 1)

    assert start.built_in_cfg > 2.5
    assert share_kept(guided) > 0.8
    assert share_kept(plain) < 0.2
    assert guided.drift < 0.7 * plain.drift
    assert guided.toadstool_error < 0.85 * start.toadstool_error
