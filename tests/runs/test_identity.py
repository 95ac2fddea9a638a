"""A run's identity is what changes its weights: not names, places, unused settings or ComfyUI's choice of dtype."""

import comfy.sd
import dynamic
import files
import kit
import practice_kit
import pytest
import torch
import zoo
from kit import records

from graft import practice
from graft.adapters.settings import AdapterSettings
from graft.dataset.data import Data
from graft.host.practice import load as load_practice
from graft.host.signatures import are_same, clip_signature, model_signature, vae_signature
from graft.training.optimizers.settings import OptimizerSettings
from graft.training.settings import LossSettings

PICTURES = {f"{number}.png": files.unlike_others(number) for number in range(6)}
CAPTIONS = {f"{number}.txt": f"a cup, number {number}" for number in range(6)}


def train(folder="set", model=None, vae=None, clip=None, options=None, **settings):
    data = files.encode(files.load(folder, resolution=32, **options or {}), vae, clip)
    return kit.train(model or practice_kit.parts()[0], data, **settings)


def scores(base, name):
    return {record["step"]: record["validation"] for record in records(base, name) if "validation" in record}


def test_a_run_goes_on_exactly_after_its_folder_is_moved_and_its_files_are_renamed(folder, base):
    files.write(folder, PICTURES | CAPTIONS)
    whole = train(name="whole", steps=6, validation_share=0.3)
    train(steps=2, validation_share=0.3)

    moved = folder.rename(folder.with_name("elsewhere"))
    assert kit.same_tensors(train("elsewhere", name="new", steps=6, validation_share=0.3).tensors, whole.tensors)
    for path in list(moved.iterdir()):  # into the opposite order
        path.rename(path.with_stem(f"photo {9 - int(path.stem)}"))
    continued = train("elsewhere", steps=6, validation_share=0.3)
    assert continued.run == "my_lora"
    assert kit.same_tensors(continued.tensors, whole.tensors)
    assert scores(base, "my_lora")[6] == scores(base, "whole")[6]


@pytest.mark.parametrize(
    "change",
    [{"0.txt": "a mug"}, {"0.png": 7}, {"0.txt": CAPTIONS["1.txt"], "1.txt": CAPTIONS["0.txt"]}],
    ids=["caption", "picture", "swapped captions"],
)
def test_other_content_under_the_same_names_is_another_run(change, folder):
    files.write(folder, PICTURES | CAPTIONS)
    train(steps=1)
    files.write(folder, change)
    assert train(steps=1).run == "my_lora_2"


def test_class_words_count_only_where_they_are_trained(folder):
    files.write(folder, PICTURES | CAPTIONS)
    preserving = LossSettings(preservation_weight=1)
    runs = [
        train(steps=1, options={"trigger": "ohwx", "class_words": words}, name=name, loss=loss).run
        for name, loss in (("plain", LossSettings()), ("preserving", preserving))
        for words in ("cup", "mug")
    ]
    assert runs == ["plain", "plain", "preserving", "preserving_2"]


SGD = OptimizerSettings(optimizer="SGD")
UNUSED = {
    "momentum": ({"optimizer": SGD}, {"optimizer": SGD.model_copy(update={"momentum": 0.9})}),
    "cycles": ({}, {"optimizer": OptimizerSettings(cycles=5)}),
    "factor": ({}, {"adapter": AdapterSettings(factor=2)}),
    "outside_mask": ({}, {"loss": LossSettings(outside_mask=0.5)}),
    "regularisation_weight": ({}, {"loss": LossSettings(regularisation_weight=3)}),
}


@pytest.mark.parametrize("name", UNUSED)
def test_a_setting_that_does_not_act_keeps_the_run_and_is_named(name, base):
    flux = kit.model("flux"), kit.data("flux")
    before, after = UNUSED[name]
    whole = kit.train(*flux, name="whole", **after)
    kit.train(*flux, steps=1, **before)
    continued = kit.train(*flux, **after)
    assert continued.run == "my_lora"
    assert kit.same_tensors(continued.tensors, whole.tensors)
    assert any(f"`{name}` is not used, since" in record.get("note", "") for record in records(base))


def test_an_alpha_of_0_is_the_rank():
    flux = kit.model("flux"), kit.data("flux")
    runs = [kit.train(*flux, steps=1, adapter=AdapterSettings(alpha=alpha)).run for alpha in (0, 4, 2)]
    assert runs == ["my_lora", "my_lora", "my_lora_2"]


def test_the_same_alpha_at_another_rank_is_another_scale_even_where_the_rank_shapes_nothing():
    flux = kit.model("flux"), kit.data("flux")
    for rank, alpha, run in ((4, 0, "my_lora"), (16, 4, "my_lora_2")):
        adapter = AdapterSettings(full_matrix=True, alpha=alpha)
        assert kit.train(*flux, steps=1, algorithm="LoKr", rank=rank, adapter=adapter).run == run


def test_chained_datasets_are_each_known_with_their_own_encoder_in_any_order(folder):
    files.write(folder, {"a/1.png": 1, "a/1.txt": "a cup", "b/1.png": 9, "b/1.txt": "a mug"})
    model, whole, _, _ = practice_kit.parts()
    shortened = whole.clone()
    shortened.clip_layer(-2)

    def run(*pairs):
        parts = [files.encode(files.load(f"set/{name}", resolution=32), clip=clip) for name, clip in pairs]
        return kit.train(model, Data.join(parts), steps=1).run

    assert run(("a", whole), ("b", shortened)) == run(("b", shortened), ("a", whole)) == "my_lora"
    assert run(("b", whole), ("a", shortened)) == "my_lora_2"


@torch.inference_mode()
def loaded_as(dtype):
    """The practice model as ComfyUI would hold it on a GPU for which it chooses this dtype."""
    parts = load_practice(practice.WEIGHTS)
    parts.model.model.diffusion_model.to(dtype)
    parts.vae.first_stage_model.to(dtype)
    parts.vae.vae_dtype = dtype
    parts.clip.cond_stage_model.to(dtype)
    return {"model": parts.model, "vae": parts.vae, "clip": parts.clip}


def test_a_run_goes_on_where_comfyui_chooses_other_dtypes(folder):
    files.write(folder, PICTURES | CAPTIONS)
    for steps, dtype in enumerate((torch.bfloat16, torch.float32), 1):
        done = []
        result = train(steps=steps, watchers=[done.append], **loaded_as(dtype))
        assert (result.run, done) == ("my_lora", [steps])


def test_another_vae_is_another_run_and_is_named(folder, caplog):
    caplog.set_level("INFO")
    files.write(folder, PICTURES | CAPTIONS)
    train(steps=1)
    vae = loaded_as(torch.bfloat16)["vae"]
    with torch.inference_mode():
        vae.first_stage_model.encoder.conv_out.weight.neg_()
    assert train(steps=1, vae=vae).run == "my_lora_2"
    assert "differs from my_lora: the VAE changed." in caplog.text


@torch.inference_mode()
def flux_signature(dtype, change=lambda weight: weight):
    model = zoo.build("flux")
    for weight in model.model.diffusion_model.parameters():
        weight.data = change(weight.data).to(dtype)
    return model_signature(model)


def test_signatures_tell_a_cast_from_any_change_to_the_weights():
    def fine_tuned(weight):  # by less than bf16 rounds
        return weight + 1e-3 * weight.std() * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))

    def from_fp8(weight):
        return weight.to(torch.float8_e4m3fn)

    half = flux_signature(torch.float16)
    assert are_same(half, flux_signature(torch.bfloat16))
    assert are_same(half, flux_signature(torch.float32))
    assert not are_same(half, flux_signature(torch.bfloat16, fine_tuned))
    assert not are_same(half, flux_signature(torch.float16, lambda weight: 1.01 * weight))

    # An 8-bit file is another model than its source, and the same one when ComfyUI widens it.
    assert not are_same(half, flux_signature(torch.float8_e4m3fn))
    assert are_same(flux_signature(torch.float8_e4m3fn), flux_signature(torch.bfloat16, from_fp8))


def test_an_encoders_options_count_in_any_dtype():
    wide, narrow = loaded_as(torch.float32), loaded_as(torch.bfloat16)
    assert are_same(vae_signature(wide["vae"]), vae_signature(narrow["vae"]))
    assert are_same(clip_signature(wide["clip"]), clip_signature(narrow["clip"]))
    narrow["clip"].clip_layer(-2)
    assert not are_same(clip_signature(wide["clip"]), clip_signature(narrow["clip"]))


@torch.inference_mode()
def assert_one_in_every_dtype(signature):
    """With dynamic VRAM too, which keeps the file's own dtype."""
    dtypes = torch.float16, torch.bfloat16, torch.float32
    first, *others = map(signature, dtypes)
    with dynamic.enabled():
        others += map(signature, dtypes)
    assert all(are_same(first, other) for other in others)


def test_comfyuis_loader_gives_one_model_in_every_dtype(tmp_path):
    zoo.save("flux", path := str(tmp_path / "flux.safetensors"))
    assert_one_in_every_dtype(lambda dtype: model_signature(comfy.sd.load_diffusion_model(path, {"dtype": dtype})))


@pytest.mark.slow
def test_so_do_its_loaders_of_encoders(tmp_path):
    zoo.save_clip_l(path := str(tmp_path / "clip_l.safetensors"))
    assert_one_in_every_dtype(lambda dtype: clip_signature(comfy.sd.load_clip([path], model_options={"dtype": dtype})))
    weights = zoo.wan_vae().get_sd()
    assert_one_in_every_dtype(lambda dtype: vae_signature(comfy.sd.VAE(dict(weights), dtype=dtype)))
