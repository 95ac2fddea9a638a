"""Files for diffusers, at other dtypes and ranks, and what they say about themselves."""

import getpass
import hashlib
import json
import re
import shutil

import files
import kit
import practice_kit
import pytest
import torch
from diffusers import FluxPipeline, StableDiffusionXLPipeline
from peers import diffusers_flux, diffusers_flux_loss, diffusers_sdxl
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from graft import practice
from graft.adapters.settings import AdapterSettings


def bare(pipeline, **parts):
    expected = [*pipeline._get_signature_keys(pipeline)[0], *pipeline._optional_components]
    return pipeline(**dict.fromkeys(expected) | parts)


def trained(model, family, base, **settings):
    adapter = AdapterSettings(for_diffusers=True, alpha=3, **settings)
    result = kit.train(model, kit.data(family, 1), adapter=adapter, learning_rate=0.01)
    return result, base / "output/graft/my_lora/my_lora_diffusers.safetensors"


@pytest.mark.parametrize(
    "settings", [{}, {"layers": "everything"}, {"include": "to_k, to_v", "ranks": "to_v=2"}], ids=str
)
def test_diffusers_loads_a_flux_file_and_gives_the_same_loss(settings, base):
    model = kit.model("flux", hidden_size=128, num_heads=1, axes_dim=[16, 56, 56])
    theirs = diffusers_flux(model.model.diffusion_model.state_dict(), model.model.model_config.unet_config, 0)
    result, file = trained(model, "flux", base, **settings)
    losses = []
    for patcher in (model, kit.apply_adapter(model, result.tensors)):
        with kit.trainable(patcher) as trainable:
            (item,) = kit.batch(trainable, kit.data("flux", 1), sigma=0.5)
            losses.append(trainable.objective.loss([item]).item())
            clean = trainable.context.denoiser.clean_latent(item.sample)
    bare(FluxPipeline, transformer=theirs).load_lora_weights(file.parent, weight_name=file.name)
    text, extras = item.sample.conditioning
    with torch.no_grad():
        loss = diffusers_flux_loss(theirs, clean, item.noise, torch.tensor([0.5]), text, extras["pooled_output"])
    assert loss.item() == pytest.approx(losses[1], rel=1e-4)
    assert abs(losses[1] / losses[0] - 1) > 0.01


@pytest.mark.parametrize("keys", ["diffusers", "default"])
@pytest.mark.parametrize("settings", [{}, {"conv_rank": 2}], ids=str)
def test_diffusers_loads_an_sdxl_file_and_gives_the_same_output(settings, keys, base):
    model = kit.model("sdxl")
    theirs = diffusers_sdxl(model.model.diffusion_model.state_dict(), model.model.model_config.unet_config)
    result, file = trained(model, "sdxl", base, **settings)
    file = file if keys == "diffusers" else result.file
    bare(StableDiffusionXLPipeline, unet=theirs).load_lora_weights(file.parent, weight_name=file.name)
    outputs = []
    for patcher in (model, kit.apply_adapter(model, result.tensors)):
        with kit.trainable(patcher) as trainable, torch.no_grad():
            calls = kit.network_calls(trainable)
            trainable.objective.loss(kit.batch(trainable, kit.data("sdxl", 1)))
        outputs.append(calls[0][2])
    (x, time), given, _ = calls[0]
    with torch.no_grad():
        assert kit.distance(theirs(x, time, given["context"], class_labels=given["y"]).sample, outputs[1]) < 1e-4
    assert kit.distance(*outputs) > 0.01


def test_a_model_with_no_diffusers_names_gets_peft_keys_on_its_own_that_comfyui_reads(base):
    model, (sample, noisy) = kit.model("wan21"), kit.one_sample("wan21")
    result, file = trained(model, "wan21", base)
    assert "diffusion_model.blocks.0.self_attn.q.lora_A.weight" in load_file(file)
    outputs = (
        kit.stock_denoised(kit.apply_adapter(model, t), sample, noisy, 0.6) for t in (load_file(file), result.tensors)
    )
    assert kit.distance(*outputs) < 1e-5


def changes(tensors):
    downs = {key.removesuffix(".lora_down.weight"): t for key, t in tensors.items() if "lora_down" in key}
    return [
        (tensors[f"{key}.lora_up.weight"].flatten(1) @ down.flatten(1)).float() * tensors[f"{key}.alpha"] / len(down)
        for key, down in downs.items()
    ]


def test_a_finished_run_is_saved_again_at_another_dtype_or_rank_with_the_true_error(caplog):
    caplog.set_level("INFO")
    inputs, done = (kit.model("sd15"), kit.data("sd15")), []

    def run(**saving):
        adapter = AdapterSettings(conv_rank=4, alpha=2, **saving)
        return load_file(kit.train(*inputs, [done.append], adapter=adapter, learning_rate=0.01).file)

    whole = run()
    for name, dtype in (("fp16", torch.float16), ("bf16", torch.bfloat16)):
        assert kit.same_tensors(run(file_dtype=name), {k: t.to(dtype) if t.ndim else t for k, t in whole.items()})
    small = run(reduce_to_rank=2)
    assert done == [1, 2, 3]
    assert {len(tensor) for key, tensor in small.items() if "lora_down" in key} == {2}
    best = [
        u[:, :2] * s[:2] @ vh[:2] for u, s, vh in (torch.linalg.svd(c, full_matrices=False) for c in changes(whole))
    ]
    assert kit.distance(kit.flat(changes(small)), kit.flat(best)) < 1e-3
    reported = float(re.search(r"rank 2, its change to the weights is ([\d.]+)% off", caplog.text)[1])
    assert reported == pytest.approx(100 * kit.distance(kit.flat(changes(small)), kit.flat(changes(whole))), abs=0.06)


@pytest.mark.parametrize("save_tags", [True, False])
def test_metadata_describes_the_run_and_names_no_path(save_tags, base, loras):
    folder = shutil.copytree(practice.DATASET, base / "input" / "alice_private")
    model = practice_kit.parts()[0]
    save_file(kit.adapter_file(model, "LoRA"), loras / "alice_helper.safetensors")
    adapter = AdapterSettings(save_tags=save_tags, helper="alice_helper.safetensors")
    file = kit.train(model, files.encode(files.load(folder, trigger="ohwx", repeats=2)), adapter=adapter, steps=1).file
    with safe_open(file, "pt") as opened:
        metadata, content = opened.metadata(), file.read_bytes()
    text = json.dumps(metadata)
    assert not [word for word in ("alice", base.name, f'"{getpass.getuser()}"', ".png") if word in text]
    assert "toadstool" not in text  # which is in sentences only
    assert ("ss_tag_frequency" in metadata) == save_tags
    assert (
        metadata["sshs_model_hash"] == hashlib.sha256(content[8 + int.from_bytes(content[:8], "little") :]).hexdigest()
    )
    assert (metadata["modelspec.trigger_phrase"], metadata["modelspec.resolution"]) == ("ohwx", "64x64")
    assert (metadata["ss_num_train_images"], metadata["ss_steps"], metadata["ss_output_name"]) == ("36", "1", "my_lora")
    assert {
        f"modelspec.{key}" for key in ("sai_model_spec", "architecture", "implementation", "title")
    } < metadata.keys()
    settings = json.loads(metadata["graft_settings"])
    assert (settings["rank"], settings["datasets"][0]["repeats"]) == (4, 2)


def test_a1111_sees_an_sdxl_file_as_sdxl():
    with safe_open(kit.train(kit.model("sdxl"), kit.data("sdxl"), steps=1).file, "pt") as file:
        assert file.metadata()["ss_base_model_version"].startswith("sdxl_")
