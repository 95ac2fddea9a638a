"""Adapters on the text encoder, and a trained token."""

import dataclasses

import comfy.sd
import gpus
import kit
import pytest
import standin
import torch
from nodes import CLIPTextEncode
from safetensors.torch import load_file, save_file
from text_kit import TextSetup

from graft.adapters.settings import AdapterSettings
from graft.host.folders import list_trained_embeddings
from graft.nodes.train import TrainLora
from graft.runs.callbacks.reporting import Reporting
from graft.runs.export import Exporter
from graft.training.optimizers.settings import OptimizerSettings

list_trained_embeddings()


@torch.inference_mode()
def conditioning(clip, prompt):
    ((tokens, extras),) = CLIPTextEncode().encode(clip, prompt)[0]
    return kit.flat([tokens, extras["pooled_output"]])


@pytest.mark.parametrize("family", [*kit.slow("flux"), "sdxl"])
def test_gradients_reach_the_token_and_the_adapters_exactly_and_each_sample_keeps_its_own_text(family, gpu):
    setup = TextSetup(family, gpu.device)
    with kit.job(setup.model, setup.data, setup.text(), rank=2, batch_size=2) as job:
        trainable, items = job.trainer.model, job.batches(0)
        kit.stir(trainable)
        assert (len(items), trainable.network.executor.plan.memory.micro_batch) == (4, 2)
        loss, gradient = kit.gradients(trainable, items)
        assert all(parameter.grad.any() for parameter in trainable.text_encoder.named_parameters().values())
        with torch.no_grad():
            assert loss == pytest.approx(sum(trainable.objective.loss([item]).item() for item in items), rel=1e-5)
        text_only = gradient.clone()
        text_only[: sum(p.numel() for p in trainable.network.adapters.named_parameters().values())] = 0
        padding = torch.where(torch.arange(len(gradient)) < len(gradient) // 2, gradient, 0)
        assert kit.slope_error(trainable, items, text_only + padding) < 1e-3
    assert gpu.held() == 0


@pytest.mark.parametrize(
    ("family", "encoders"), [("flux", "all"), ("sdxl", "automatic"), *kit.slow_cases(("flux", "automatic"))]
)
def test_the_stock_loader_and_embedding_syntax_give_the_text_that_was_trained(family, encoders, caplog):
    setup, seen = TextSetup(family), []
    text = setup.text(encoders=encoders, adapter_learning_rate=0.01, token_start="big cat")
    with pytest.MonkeyPatch.context() as patch, torch.inference_mode():

        def note(callback, trainer):
            tokens, extras = trainer.model.text_encoder.encode("a photo of ohwx.")
            seen.append(kit.flat([tokens, extras["pooled_output"]]))

        patch.setattr(Reporting, "on_end", note)
        output = TrainLora.execute(
            setup.model, setup.data, text=text, name="my cat", steps=3, rank=2, optimizer=OptimizerSettings(ema=0)
        )
    assert output.ui["text"] == ["loras/my cat.safetensors", "embeddings/my_cat.safetensors"]
    assert any("t5xxl" in key or "te2_encoder" in key or "te3" in key for key in output[1]) == (encoders == "all")
    clip = comfy.sd.load_lora_for_models(setup.model, setup.clip, output[1], 1, 1)[1]
    assert kit.distance(conditioning(clip, "a photo of embedding:my_cat ."), seen[0]) < 1e-5
    assert kit.distance(conditioning(output[5], "a photo of ohwx."), seen[0]) < 1e-5
    assert kit.distance(conditioning(clip, "a photo of big cat ."), seen[0]) > 1e-4
    assert kit.distance(conditioning(setup.clip, "a photo of embedding:my_cat ."), seen[0]) > 1e-4
    assert not [record for record in caplog.records if record.levelname != "INFO"]


def text_side(result):
    return {key: tensor for key, tensor in result.tensors.items() if "lora_unet" not in key}


@pytest.mark.slow
def test_each_stops_at_its_share_and_then_the_encoder_leaves_the_gpu(gpu):
    setup, held, calls = TextSetup(device=gpu.device), [], []
    for encoder in setup.clip.cond_stage_model.children():
        encoder.transformer.register_forward_hook(lambda *_: calls.append(len(held)))
    long = setup.train(setup.text(token_until=0.25, adapter_until=0.5), [lambda _: held.append(gpu.held())], steps=8)
    assert max(calls) == 4
    assert held[3] - held[4] > 0.9 * setup.clip.patcher.model_size()
    assert kit.same_tensors(text_side(long), text_side(setup.train(setup.text(token_until=0.5), steps=4)))
    assert kit.same_tensors(long.embedding.tensors, setup.train(setup.text(), steps=2).embedding.tensors)


@pytest.mark.slow
def test_an_encoder_that_does_not_train_reads_each_caption_once(gpu):
    setup, calls = TextSetup(device=gpu.device), []
    setup.clip.cond_stage_model.t5xxl.transformer.register_forward_hook(lambda *_: calls.append(1))
    for name in ("first", "second"):
        setup.train(setup.text(encoders="automatic", token=False), name=name, steps=6)
    assert len(calls) == 5  # with the empty one


@pytest.mark.parametrize(
    "optimizer",
    [*kit.slow({"ema": 0}, {"optimizer": "Prodigy"}), {"optimizer": "schedule-free AdamW", "ema": 0}],
    ids=str,
)
def test_resume_is_exact_before_at_and_after_the_stop(optimizer):
    setup = TextSetup()
    text, settings = (
        setup.text(token_until=0.25, adapter_until=0.5),
        {"steps": 8, "optimizer": OptimizerSettings(**optimizer)},
    )
    whole = setup.train(text, name="whole", **settings)

    def unplug(done):
        if done in (1, 2, 4, 6):
            raise OSError

    for _ in range(4):
        with pytest.raises(OSError):
            setup.train(text, [unplug], **settings)
    resumed = setup.train(text, **settings)
    assert kit.same_tensors(resumed.tensors, whole.tensors)
    assert kit.same_tensors(load_file(resumed.files[1]), whole.embedding.tensors)


def test_a_files_text_encoder_continues(loras):
    setup = TextSetup()
    first = setup.train(setup.text(token=False))
    save_file(first.tensors, loras / "start.safetensors")
    start = AdapterSettings(continue_from="start.safetensors")
    assert kit.same_tensors(
        text_side(setup.train(setup.text(token=False, adapter=False), adapter=start)), text_side(first)
    )
    further = text_side(setup.train(setup.text(token=False), adapter=start))
    assert further.keys() == text_side(first).keys() and not kit.same_tensors(further, text_side(first))


def test_data_without_captions_is_refused():
    setup = TextSetup()
    with pytest.raises(ValueError, match="cannot encode the caption of Latent 1 again"):
        kit.train(setup.model, kit.data("flux"), text=setup.text())


def test_a_trigger_with_brackets_trains_its_token():
    setup = TextSetup(trigger="miku (vocaloid)")
    short, long = (setup.train(setup.text(adapter=False), steps=steps).embedding.tensors for steps in (2, 4))
    assert not any(torch.equal(short[name], long[name]) for name in long)


def test_a_sliders_text_adapter_trains_at_the_strength_that_the_loader_gives_it():
    setup = TextSetup()
    with kit.job(setup.model, setup.data, setup.text(token=False), rank=2) as job:
        trainable, item = job.trainer.model, dataclasses.replace(job.batches(0)[0], strength=-1)
        kit.stir(trainable)
        loss, tensors = trainable.backward([item]).item(), Exporter(trainable).checkpoint({}).tensors
    model, clip = comfy.sd.load_lora_for_models(setup.model, setup.clip, tensors, -1, -1)
    with torch.inference_mode():
        sample = dataclasses.replace(
            item.sample, conditioning=tuple(CLIPTextEncode().encode(clip, item.sample.prompt)[0][0])
        )
    with kit.trainable(model) as trainable, torch.no_grad():
        assert trainable.objective.loss([dataclasses.replace(item, sample=sample)]).item() == pytest.approx(
            loss, rel=1e-4
        )


@pytest.mark.skipif(not standin.POSSIBLE, reason="counts on the stand-in")
@pytest.mark.parametrize("family", ["flux", *kit.slow("sdxl")])
def test_the_host_waits_for_the_device_once_a_step_while_the_text_encoder_trains(family):
    waits = []
    with gpus.KINDS["standin"]() as gpu:
        setup = TextSetup(family, gpu.device)
        setup.train(setup.text(), [lambda done: waits.append(standin.gpu.waits)], steps=4, save_every=0)
    assert waits[2] - waits[1] == 1
