"""Models as other loaders and other machines leave them."""

import collections
import gc
import os
import weakref
from unittest.mock import patch

import comfy.model_management as management
import comfy.ops
import comfy.sd
import dynamic
import files
import formats
import kit
import practice_kit
import pytest
import standin
import torch
import zoo
from comfy_extras.nodes_model_advanced import ModelSamplingAuraFlow
from diffusers.configuration_utils import FrozenDict
from safetensors.torch import save_file
from torch.fx.immutable_collections import immutable_dict

from graft.dataset.items import Dataset, Item
from graft.dataset.options import Options
from graft.host import identity
from graft.host.sampling import sample_model, sample_view
from graft.runtime.backends import backend_for
from graft.runtime.tree import map_leaves
from graft.sampling.inputs import PreviewInputs
from graft.sampling.settings import PreviewSettings
from graft.storage import digest
from graft.training.settings import TextSettings
from graft.training.text_encoder import TextTraining


@pytest.mark.parametrize("kind", [FrozenDict, immutable_dict, collections.OrderedDict, collections.Counter])
def test_any_dict_is_copied_as_what_it_is(kind):
    source = kind({"b": torch.ones(1), "a": [torch.ones(1)]})
    copied = map_leaves(source, torch.Tensor, lambda tensor: tensor + 1)
    assert type(copied) is kind
    assert list(copied.items()) == [("b", 2), ("a", [2])] and source["b"] == 1
    assert map_leaves(collections.defaultdict(list), torch.Tensor, torch.clone)["new"] == []


def test_a_module_that_holds_a_read_only_dict_trains():
    model, examples = kit.model("flux"), kit.data("flux")
    expected = kit.train(model, examples, name="plain").tensors
    model.model.diffusion_model.config = FrozenDict(layers=[1, 2])
    assert kit.same_tensors(kit.train(model, examples).tensors, expected)


@pytest.fixture
def clip_files():
    """Flux's two small encoders as files, and a function that loads them as the stock node does."""
    source, build = zoo.flux_clip(), comfy.sd.CLIP
    sizes = {"clip_l_model_config": zoo.CLIP, "t5xxl_model_config": zoo.T5, "dtype": torch.float32}

    @torch.inference_mode()
    def load(paths):
        with patch("comfy.sd.CLIP", lambda *args, model_options, **more: build(*args, model_options=sizes, **more)):
            return comfy.sd.load_clip(list(map(str, paths)), clip_type=comfy.sd.CLIPType.FLUX)

    def write(folder, without=()):
        paths = [folder / "clip_l.safetensors", folder / "t5.safetensors"]
        encoders = source.cond_stage_model.clip_l, source.cond_stage_model.t5xxl
        for path, encoder in zip(paths, encoders, strict=True):
            save_file({k: v for k, v in encoder.transformer.state_dict().items() if k not in without}, path)
        return paths, lambda: load(paths)

    return write


def test_under_dynamic_vram_an_encoder_that_lacks_an_embedding_encodes_and_trains(clip_files, tmp_path):
    missing = "text_model.embeddings.token_embedding.weight"
    with dynamic.enabled():
        clip = clip_files(tmp_path, without=[missing])[1]()
        assert clip.cond_stage_model.clip_l.transformer.get_parameter(missing).is_meta
        name, model = identity.clip_identity(clip), kit.model("flux", vec_in_dim=zoo.CLIP_WIDTH)
        embedding = clip.cond_stage_model.clip_l.transformer.text_model.embeddings.token_embedding
        lacking = embedding.weight
        comfy.ops.materialize_meta_param(embedding, ["weight"])  # what ComfyUI does as it pages the weight in
        identity._weight_digests.clear()
        assert identity.clip_identity(clip) == name
        dataset = Dataset((Item("a.png", torch.rand(64, 64, 3), ("a cat",), Options()),))
        data = files.encode(dataset, zoo.taesd(16), clip)
        expected = kit.train(model, data, name="zeros", text=TextTraining(TextSettings(), clip))
        embedding.weight = lacking
        assert kit.same_tensors(
            kit.train(model, data, text=TextTraining(TextSettings(), clip)).tensors, expected.tensors
        )


def test_an_encoder_is_read_whole_once_with_progress_until_its_file_changes(clip_files, tmp_path, patcher, monkeypatch):
    shown, (paths, load) = [], clip_files(tmp_path)
    monkeypatch.setattr(identity, "progress_bar", lambda: lambda done, total: shown.append(done / total))
    first = identity.encoder_identity((clip := load()).patcher)
    assert first == digest(
        digest(type(clip.cond_stage_model), clip.cond_stage_model.state_dict()), {}, clip.patcher.object_patches
    )
    assert len(shown) > 10 and shown == sorted(shown) and shown[-1] == 1
    shown.clear()
    assert identity.encoder_identity(load().patcher) == first  # a new object, as after a restart
    assert not shown
    del clip
    gc.collect()  # Windows cannot write to a mapped file
    before = paths[1].stat()
    with paths[1].open("r+b") as file:
        file.seek(-2, os.SEEK_END)
        file.write(b"\x01\x02")
    os.utime(paths[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert identity.encoder_identity(load().patcher) != first


@pytest.mark.parametrize("reader", ["identity", "training"])
def test_mapped_files_that_were_read_are_marked_for_comfyui_to_release(reader, clip_files, tmp_path, monkeypatch):
    monkeypatch.setattr(management, "DIRTY_MMAPS", set())
    with dynamic.enabled():
        if reader == "identity":
            identity.clip_identity(clip_files(tmp_path)[1]())
        else:
            kit.train(kit.model("flux"), kit.data("flux"))
    assert len(management.DIRTY_MMAPS) == (2 if reader == "identity" else 1)
    management.reset_cast_buffers()  # as the executor does after each node
    assert not management.DIRTY_MMAPS


@pytest.mark.skipif(not standin.POSSIBLE, reason="the stand-in plays the Mac's GPU")
def test_where_the_gpu_shares_the_computers_memory_the_weights_are_held_once(gpu, monkeypatch):
    monkeypatch.setattr(backend_for(gpu.device), "has_unified_memory", True)
    monkeypatch.setattr(management, "is_device_mps", lambda device: device == gpu.device)
    monkeypatch.setattr(management, "mac_version", lambda: (15,))
    model, examples = kit.model("flux", gpu.device), kit.data("flux")
    weights = {key: tensor.clone() for key, tensor in model.model.state_dict().items()}
    in_ram = [weakref.ref(parameter.untyped_storage()) for parameter in model.model.parameters()]

    def look(done):
        assert not any(reference() is not None for reference in in_ram)
        assert model.model_size() < gpu.held() < 2 * model.model_size()

    result = kit.train(model, examples, [look], rank=1)
    assert gpu.held() == 0
    assert kit.same_tensors(model.model.state_dict(), weights)
    expected = kit.train(kit.model("flux"), examples, name="cpu", rank=1)
    assert result.losses == pytest.approx(expected.losses, rel=1e-5)


def test_a_nunchaku_model_is_refused_by_name():
    """Its kernels need a gpu, so this has only the shape that its loader gives the model."""
    model, wrapper = kit.model("flux"), type("ComfyFluxWrapper", (torch.nn.Module,), {})()
    wrapper.model = type("NunchakuFluxTransformer2dModel", (torch.nn.Module,), {})()
    model.model.diffusion_model = wrapper
    with pytest.raises(ValueError, match=r"Nunchaku.*fp8, GGUF or bf16 file"):
        kit.train(model, kit.data("flux"))


def test_weights_in_a_format_that_graft_cannot_read_are_refused_by_name():
    bitsandbytes, model = pytest.importorskip("bitsandbytes"), kit.model("flux")
    with torch.inference_mode():
        layer = bitsandbytes.nn.Linear4bit(32, 32, quant_type="nf4").to("cpu")
    model.model.diffusion_model.double_blocks[0].img_attn.proj = layer
    with pytest.raises(ValueError, match=r"Params4bit.*fp8, GGUF or bf16 file"):
        kit.train(model, kit.data("flux"))


def test_previews_tell_the_model_the_samplers_own_schedule():
    """Step-distilled models look up their next noise level in it."""
    model, clip, vae, _ = practice_kit.parts()

    with torch.inference_mode():
        (scene,) = PreviewInputs(PreviewSettings(prompts="a", width=64, height=64, steps=2), clip, vae).scenes(model)
    request, seen = scene.request, []

    def note(_, args, kwargs):
        seen.append(kwargs["transformer_options"]["sample_sigmas"].tolist())

    with model.model.diffusion_model.register_forward_pre_hook(note, with_kwargs=True):
        with torch.inference_mode():
            sample_model(model, request)
        with kit.trainable(model) as trainable, torch.no_grad():
            sample_view(trainable.context.denoiser, request)
    assert len(seen[0]) == 3 and seen == [seen[0]] * len(seen)


@pytest.mark.parametrize("change", ["a LoRA", "a schedule"])
def test_a_run_continues_after_sampling_with_a_patched_clone_of_its_model(change, caplog):
    caplog.set_level("INFO")
    model, examples = formats.load("scaled fp8")[0], formats.data()
    first, sample = kit.train(model, examples, steps=2), examples.largest()
    if change == "a LoRA":
        clone = kit.apply_adapter(model, first.tensors)
    else:
        clone = ModelSamplingAuraFlow().patch_aura(model, 7)[0]
    kit.stock_denoised(clone, sample, sample.latent, 0.5)  # which leaves it loaded
    kit.train(model, examples, steps=4)
    assert "from step 2" in caplog.text
