"""GGUF files, through ComfyUI-GGUF's own loaders where it is installed, and through an imitation everywhere."""

import files
import gguf_files
import kit
import pytest
import torch
import zoo

from graft.dataset.data import Data
from graft.dataset.items import Dataset, Item
from graft.dataset.options import Options
from graft.host.encoding.latents import examples_from_latents
from graft.host.identity import clip_identity, fingerprint
from graft.offload.plan import ExecutionPlan, Keep, MemoryPlan
from graft.runs.job import sources_of
from graft.training.settings import TextSettings
from graft.training.text_encoder import TextTraining

loaders = pytest.mark.parametrize("loader", ["real", "imitation"])
KINDS = kit.slow_but(["Q8_0", "Q4_K", "F16"], [*gguf_files.WRITTEN, *gguf_files.READ_ONLY])


def examples(family):
    latent, conditioning = gguf_files.inputs(family)
    return Data(tuple(examples_from_latents([latent], [conditioning], "train")))


def resident_and_streamed(model, data, device, text=None):
    model.load_device = device
    with kit.job(model, data, text, rank=4) as job:
        trainable, items = job.trainer.model, job.batches(0)
        kit.stir(trainable, 0.02)
        for streamed in (False, True):
            for owner in trainable.networks:
                blocks = owner.executor.blocks
                owner.executor.follow_memory_plan(
                    MemoryPlan(dict.fromkeys(blocks, Keep.INPUTS), frozenset(blocks)) if streamed else MemoryPlan()
                )
            yield kit.gradients(trainable, items)[1]


def worst_error(loaded, twin, data, device, texts=(None, None)):
    expected, _ = resident_and_streamed(twin, data, torch.device("cpu"), texts[1])
    return max(kit.distance(got, expected) for got in [*resident_and_streamed(loaded, data, device, texts[0])])


def test_the_package_writes_the_usual_kinds():
    assert {"F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"} <= set(gguf_files.WRITTEN)


@pytest.mark.parametrize("loader", ["real", "real, fp32", "imitation"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", ["flux", "wan21"])
@pytest.mark.parametrize("patcher", [*kit.slow("plain"), "dynamic"], indirect=True)
def test_a_model_has_its_dequantised_twins_gradients(family, kind, loader, patcher, gpu):
    assert worst_error(*gguf_files.model(family, kind, loader), examples(family), gpu.device) < 1e-4


@loaders
@pytest.mark.parametrize("patcher", [*kit.slow("plain"), "dynamic"], indirect=True)
@pytest.mark.parametrize("kind", ["Q8_0", pytest.param("Q5_K", marks=pytest.mark.slow)])
def test_a_text_encoder_encodes_and_has_its_twins_gradients(kind, loader, patcher, gpu):
    clips = gguf_files.clip(kind, loader)
    pixels = torch.rand(64, 64, 3, generator=torch.Generator().manual_seed(0))
    dataset = Dataset((Item("a.png", pixels, ("a photo of ohwx",), Options(trigger="ohwx", caption_dropout=0)),))
    data, expected = (files.encode(dataset, zoo.taesd(16), clip) for clip in clips)
    assert kit.distance(data.largest().conditioning[0], expected.largest().conditioning[0]) < 1e-5
    texts = [TextTraining(TextSettings(token=True, encoders="all"), clip) for clip in clips]
    _, model = gguf_files.model("flux", "F32", "imitation")
    assert worst_error(model, model, data, gpu.device, texts) < 1e-4


@pytest.mark.parametrize("family", ["flux", "wan21"])
def test_a_run_under_a_lora_that_was_sampled_with_loads_back_as_it_was_trained(family, patcher):
    source, twin = gguf_files.model(family, "Q4_K", "real")
    data = examples(family)
    sample, noisy = data.largest(), torch.randn(data.largest().latent.shape, generator=torch.Generator().manual_seed(0))
    model = kit.apply_adapter(source, kit.adapter_file(twin, "LoRA"))
    name, before = fingerprint(model), kit.stock_denoised(model, sample, noisy, 0.6)  # leaves patches on the tensors
    with kit.trainable(model) as trainable:
        assert sources_of(trainable.context, None).model.startswith(name)
        assert kit.distance(kit.graft_denoised(trainable, sample, noisy, 0.6), before) < 1e-4
    tensors = kit.train(model, data, learning_rate=1e-2).tensors
    adapted = kit.apply_adapter(model, tensors)
    with kit.trainable(adapted) as trainable:
        trained = kit.graft_denoised(trainable, sample, noisy, 0.6)
    assert kit.distance(kit.stock_denoised(adapted, sample, noisy, 0.6), trained) < 1e-4 < kit.distance(before, trained)
    assert torch.equal(kit.stock_denoised(model, sample, noisy, 0.6), before)


@loaders
def test_files_are_told_apart_by_their_quantised_weights(loader):
    models = [gguf_files.model("flux", kind, loader)[0] for kind in ("Q4_0", "Q4_0", "IQ4_NL")]
    first, same, other = map(fingerprint, models)
    assert first == same != other
    first, same, other = (clip_identity(gguf_files.clip(kind, loader)[0]) for kind in ("Q4_0", "Q4_0", "IQ4_NL"))
    assert first == same != other


@pytest.mark.parametrize("family", ["flux", "wan21"])
def test_the_imitation_leaves_a_model_as_the_pack_does(family, patcher):
    def traits(model):
        state = {key: (tensor.is_meta, tensor.size()) for key, tensor in model.model.state_dict().items()}
        kinds = {key: (getattr(p, "tensor_type", None), p.shape) for key, p in model.model.named_parameters()}
        return state, kinds, model.is_dynamic()

    real, imitation = (traits(gguf_files.model(family, "Q8_0", loader)[0]) for loader in ("real", "imitation"))
    assert imitation == real
    assert sum(key.endswith(".temp.weight") for key in real[0]) == 1


@loaders
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_K"])
def test_8_bit_products_keep_the_gradient_resident_or_streamed(kind, loader, gpu):
    model, _ = gguf_files.model("flux", kind, loader)
    model.load_device = gpu.device
    with kit.job(model, examples("flux"), rank=4) as job:
        trainable, items = job.trainer.model, job.batches(0)
        kit.stir(trainable, 0.02)
        executor, layers = trainable.network.executor, frozenset(part.path for part in trainable.network.adapters)
        _, exact = kit.gradients(trainable, items)
        rounded = []
        for memory in (MemoryPlan(), executor.tightest_memory_plan()):
            executor.follow(ExecutionPlan(memory, eight_bit=layers))
            rounded.append(kit.gradients(trainable, items)[1])
    assert 0.99 < torch.cosine_similarity(rounded[0], exact, 0) < 1 - 1e-7
    assert kit.distance(*rounded) < 1e-5
