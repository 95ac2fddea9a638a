"""Averaging, resizing, scaling and converting files. The reference is always what the stock loader makes of them."""

import re

import comfy.utils
import kit
import pytest
import torch
import zoo
from adapter_files import FLUX_FOR_DIFFUSERS, gap, graft_file, lora, mean, randomised, run_export, saved, stock_changes
from diffusers import FluxPipeline, StableDiffusionXLPipeline
from lycoris.modules import GLoRAModule, LoConModule, LohaModule, LokrModule
from peers import diffusers_flux, diffusers_sdxl
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file
from test_export import bare

from graft.adapters.editing import edit
from graft.adapters.editing.blocks import blocks_from_names
from graft.host.lora.layout import layouts

EXACT = 1e-5
PEFT = ("lora_A.weight", "lora_B.weight")
QKV = "double_blocks.0.img_attn.qkv"
KOHYA_QKV = "lora_unet_double_blocks_0_img_attn_qkv"
FC1 = "text_model.encoder.layers.0.mlp.fc1"


@pytest.fixture(autouse=True)
def same_numbers():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def flux():
    return kit.model("flux", **FLUX_FOR_DIFFUSERS)


@pytest.fixture(scope="module")
def sd15():
    return kit.model("sd15")


def in_diffusers(model, rank=0):
    network = model.model
    return diffusers_flux(network.diffusion_model.state_dict(), network.model_config.unet_config, rank)


@pytest.fixture(scope="module")
def from_diffusers(flux, tmp_path_factory):
    """As diffusers' training scripts save it: q, k and v apart, no alpha, and one layer with its rows swapped."""
    theirs = in_diffusers(flux)
    theirs.add_adapter(LoraConfig(r=3, lora_alpha=3, target_modules=["to_q", "to_v", "proj_mlp", "norm_out.linear"]))
    folder = tmp_path_factory.mktemp("diffusers")
    FluxPipeline.save_lora_weights(folder, transformer_lora_layers=randomised(get_peft_model_state_dict(theirs)))
    return load_file(folder / "pytorch_lora_weights.safetensors")


def from_lycoris(model, module, **options):
    """On a UNet's linear layer and on a convolution."""
    tensors = {}
    for path in ("input_blocks.1.1.transformer_blocks.0.attn1.to_q", "input_blocks.1.0.in_layers.2"):
        weight = model.model.diffusion_model.get_submodule(path).weight
        outputs, inputs, *kernel = weight.shape
        layer = torch.nn.Conv2d(inputs, outputs, kernel) if kernel else torch.nn.Linear(inputs, outputs)
        theirs = module("layer", layer, **{"lora_dim": 3, "alpha": 2} | options)
        tensors |= {f"lora_unet_{path.replace('.', '_')}.{key}": one for key, one in theirs.state_dict().items()}
    return randomised(tensors)


LYCORIS = {
    "LoCon": (LoConModule, {}),
    "lora_mid": (LoConModule, {"use_tucker": True}),
    "LoHa": (LohaModule, {}),
    "LoHa with cores": (LohaModule, {"use_tucker": True}),
    "LoKr": (LokrModule, {"factor": 2}),
    "LoKr, both in factors": (LokrModule, {"factor": 16, "decompose_both": True, "lora_dim": 1}),
    "LoKr, whole": (LokrModule, {"full_matrix": True}),
}


def ranks(tensors):
    return {key: len(tensor) for key, tensor in tensors.items() if re.search("lora_down|lora_A", key)}


def reported_error(ui):
    return float(re.search(r"is ([\d.]+)% off", " ".join(ui["notes"]))[1]) / 100


def best_at(changes, choose_rank):
    """By the SVD of each dense change."""
    best = {}
    for key, change in changes.items():
        if change.ndim == 1:
            best[key] = change
            continue
        u, s, vh = torch.linalg.svd(change.flatten(1), full_matrices=False)
        rank = choose_rank(s)
        best[key] = (u[:, :rank] * s[:rank] @ vh[:rank]).view(change.shape)
    return best


# Averages.


def test_an_average_is_the_mean_of_the_changes_whatever_the_ranks_alphas_and_layers(flux):
    files = [
        graft_file(flux, rank=4, alpha=1),
        graft_file(flux, rank=7, seed=1, alpha=12, layers="attention"),
        lora(f"diffusion_model.{QKV}", (384, 128), 2, suffixes=PEFT),  # as ai-toolkit writes
    ]
    tensors, _ = run_export(*files)
    assert gap(stock_changes(flux, tensors), mean(*(stock_changes(flux, file) for file in files))) < EXACT
    assert ranks(tensors)[f"{KOHYA_QKV}.lora_down.weight"] == 4 + 7 + 2


@pytest.mark.parametrize("keys", ["unchanged", "ComfyUI", "diffusers"])
def test_an_average_of_fused_and_split_layers_needs_the_model_and_is_then_exact(keys, flux, from_diffusers):
    one_trainer = lora("lora_transformer_transformer_blocks_0_attn_to_k", (128, 128), 5, alpha=1)
    files = [graft_file(flux, alpha=2), from_diffusers, one_trainer]
    with pytest.raises(ValueError, match=r"source_\d\.safetensors.*Give the model"):
        run_export(*files, keys=keys)
    tensors, _ = run_export(*files, keys=keys, model=flux)
    assert gap(stock_changes(flux, tensors), mean(*(stock_changes(flux, file) for file in files))) < EXACT


def test_two_names_for_one_unet_layer_are_not_written_side_by_side(sd15):
    """Both are kohya's, and the loader would apply only one."""
    shape = sd15.model.diffusion_model.input_blocks[1][1].transformer_blocks[0].attn1.to_q.weight.shape
    names = ("input_blocks_1_1", "down_blocks_0_attentions_0")
    files = [lora(f"lora_unet_{name}_transformer_blocks_0_attn1_to_q", shape, 2, alpha=1) for name in names]
    with pytest.raises(ValueError, match="may be two names for one layer"):
        run_export(*files)
    tensors, _ = run_export(*files, model=sd15)
    assert gap(stock_changes(sd15, tensors), mean(*(stock_changes(sd15, file) for file in files))) < EXACT


@pytest.mark.parametrize("kind", LYCORIS)
def test_lycoris_files_average_scale_and_resize(kind, sd15):
    module, options = LYCORIS[kind]
    first, second = from_lycoris(sd15, module, **options), from_lycoris(sd15, LoConModule, lora_dim=5)
    changes = stock_changes(sd15, first)

    tensors, _ = run_export(first, second)
    assert gap(stock_changes(sd15, tensors), mean(changes, stock_changes(sd15, second))) < EXACT
    tensors, _ = run_export(first, strength=-0.7)
    assert gap(stock_changes(sd15, tensors), stock_changes(sd15, first, strength=-0.7)) < EXACT
    assert module is LoConModule or tensors.keys() == first.keys()
    tensors, ui = run_export(first, rank=2)
    best = best_at(changes, lambda _: 2)
    assert gap(stock_changes(sd15, tensors), changes) == pytest.approx(gap(best, changes), abs=EXACT)
    assert reported_error(ui) == pytest.approx(gap(best, changes), abs=1e-4)


@pytest.mark.parametrize("with_model", [False, True])
def test_differences_and_text_encoders_are_averaged_too(with_model, flux):
    clip = zoo.flux_clip()
    norm = "diffusion_model.double_blocks.0.img_attn.norm.query_norm"
    first = lora(KOHYA_QKV, (384, 128), 3, alpha=1) | {f"{KOHYA_QKV}.diff_b": torch.randn(384)}
    first |= lora(f"lora_te1_{FC1.replace('.', '_')}", (64, 32), 2, alpha=8) | {f"{norm}.w_norm": torch.randn(128)}
    second = {f"diffusion_model.{QKV}.diff": torch.randn(384, 128), f"diffusion_model.{QKV}.diff_b": torch.randn(384)}
    second |= lora(f"text_encoder.{FC1}", (64, 32), 3, suffixes=PEFT) | {f"{norm}.diff": torch.randn(128)}
    expected = mean(stock_changes(flux, first, clip), stock_changes(flux, second, clip))
    assert len(expected) == 4

    models = {"model": flux, "clip": clip} if with_model else {}
    assert gap(stock_changes(flux, run_export(first, second, **models)[0], clip), expected) < EXACT
    tensors, ui = run_export(first, second, rank=2, **models)
    best = best_at(expected, lambda _: 2)
    assert gap(stock_changes(flux, tensors, clip), best) < 1e-3
    assert reported_error(ui) == pytest.approx(gap(best, expected), abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_an_average_of_checkpoints_in_16_bits_rounds_nothing(dtype, flux):
    files = [{key: t.to(dtype) for key, t in graft_file(flux, seed=seed, alpha=1).items()} for seed in range(3)]
    tensors, _ = run_export(*files)
    assert {tensor.dtype for tensor in tensors.values() if tensor.ndim} == {dtype}
    assert gap(stock_changes(flux, tensors), mean(*(stock_changes(flux, file) for file in files))) < EXACT


def test_a_file_given_twice_counts_twice_and_no_rank_exceeds_its_layer(flux):
    first, second = (lora(KOHYA_QKV, (384, 128), 50, alpha=9) for _ in range(2))
    name = saved("twice", first)
    tensors, _ = run_export(name, name, second)
    assert (
        gap(stock_changes(flux, tensors), mean(*(stock_changes(flux, file) for file in (first, first, second)))) < 1e-4
    )
    assert set(ranks(tensors).values()) == {128}


# Resizing.


def test_a_resize_has_the_error_of_the_svd_and_reports_it(flux):
    file = graft_file(flux, rank=8, alpha=3)
    changes = stock_changes(flux, file)
    tensors, ui = run_export(file, rank=3)
    best = best_at(changes, lambda _: 3)
    assert set(ranks(tensors).values()) == {3}
    assert gap(stock_changes(flux, tensors), best) < 1e-3
    assert gap(stock_changes(flux, tensors), changes) == pytest.approx(gap(best, changes), abs=EXACT)
    assert reported_error(ui) == pytest.approx(gap(best, changes), abs=1e-4)
    assert reported_error(ui) > 0.3

    tensors, ui = run_export(file, rank=8)
    assert kit.same_tensors(tensors, file)
    assert reported_error(ui) == 0


@pytest.mark.parametrize(("share", "most"), [(0.5, 0), (0.9, 0), (0.9, 4)])
def test_each_layer_gets_the_lowest_rank_that_keeps_the_share(share, most, flux):
    def lowest(s):
        return min(next(rank for rank in range(1, 99) if s[:rank].norm() >= share * s.norm()), most or 99)

    file = graft_file(flux, rank=12)
    changes = stock_changes(flux, file)
    tensors, ui = run_export(file, share_kept=share, rank=most)
    best = best_at(changes, lowest)
    assert gap(stock_changes(flux, tensors), best) < 1e-3
    assert reported_error(ui) == pytest.approx(gap(best, changes), abs=1e-4)


def test_a_split_file_is_resized_slice_by_slice_with_or_without_the_model(flux, from_diffusers):
    alone, _ = run_export(from_diffusers, rank=2)
    with_model, _ = run_export(from_diffusers, rank=2, model=flux)
    assert alone.keys() == with_model.keys() == from_diffusers.keys()
    assert gap(stock_changes(flux, with_model), stock_changes(flux, alone)) < EXACT


# Strengths and blocks.


def test_blocks_are_counted_as_adapter_settings_counts_them(flux):
    file = graft_file(flux)
    changes = stock_changes(flux, file)
    in_block = [stock_changes(flux, graft_file(flux, blocks=str(block))).keys() for block in range(3)]
    for models in ({}, {"model": flux}):
        tensors, _ = run_export(file, blocks="0, 1-2, 2=-0.5", strength=2, **models)
        expected = {key: changes[key] * scale for keys, scale in zip(in_block, (2, 2, -1), strict=True) for key in keys}
        assert gap(stock_changes(flux, tensors), expected) < EXACT
        tensors, _ = run_export(file, blocks="1=0", **models)
        assert gap(stock_changes(flux, tensors), {key: changes[key] for key in changes.keys() - in_block[1]}) < EXACT


@pytest.mark.usefixtures("patcher")
def test_a_unets_blocks_need_the_model():
    sd15 = kit.model("sd15")
    file = graft_file(sd15, conv_rank=2)
    with pytest.raises(ValueError, match=r"source_1\.safetensors do not show how.*`model`"):
        run_export(file, blocks="2-4")
    tensors, _ = run_export(file, blocks="2-4", model=sd15)
    assert tensors.keys() == graft_file(sd15, conv_rank=2, blocks="2-4").keys()


@pytest.mark.slow
@pytest.mark.parametrize("family", zoo.FAMILIES)
def test_every_family_keeps_its_change_under_each_style_and_its_blocks_numbers(family):
    model = kit.model(family)
    file = graft_file(model, layers="everything", rank=2)
    changes = stock_changes(model, file)
    for keys in ("ComfyUI", "diffusers"):
        converted, _ = run_export(file, keys=keys, model=model)
        back, _ = run_export(converted, keys="kohya", model=model)
        assert gap(stock_changes(model, back), changes) < EXACT
        if not any(key.startswith("unet.") for key in converted):  # which only diffusers reads
            assert gap(stock_changes(model, converted), changes) < EXACT

    guessed = blocks_from_names([key.removeprefix("lora_unet_") for key in file])
    assert guessed in (None, [f"{block}.".replace(".", "_") for block in layouts(model, None)[0].blocks])


def test_the_text_encoder_has_its_own_strength(flux):
    clip = zoo.flux_clip()
    file = lora(KOHYA_QKV, (384, 128), 3, alpha=1) | lora(f"lora_te1_{FC1.replace('.', '_')}", (64, 32), 2)
    of_model, of_text = stock_changes(flux, file, clip).items()
    tensors, _ = run_export(file, strength=0.5, text_strength=3)
    expected = {of_model[0]: 0.5 * of_model[1], of_text[0]: 1.5 * of_text[1]}
    assert gap(stock_changes(flux, tensors, clip), expected) < EXACT
    assert gap(stock_changes(flux, run_export(file, text_strength=0)[0], clip), dict([of_model])) < EXACT

    with pytest.raises(ValueError, match=r"lora_te1_.*Give the text encoder as `clip`"):
        run_export(file, keys="diffusers", model=flux)
    for keys, text_key in (("diffusers", f"text_encoder.{FC1}.lora_A"), ("ComfyUI", "text_encoders.clip_l.")):
        tensors, _ = run_export(file, keys=keys, model=flux, clip=clip)
        assert any(key.startswith(text_key) for key in tensors)
        assert gap(stock_changes(flux, tensors, clip), dict([of_model, of_text])) < EXACT


# Keys and dtypes.


@pytest.mark.parametrize(("keys", "start"), [("kohya", "lora_unet_"), ("ComfyUI", "diffusion_model.")])
def test_a_diffusers_file_gets_fused_layers(keys, start, flux, from_diffusers):
    tensors, _ = run_export(from_diffusers, keys=keys, model=flux)
    assert all(key.startswith(start) for key in tensors)
    assert gap(stock_changes(flux, tensors), stock_changes(flux, from_diffusers)) < EXACT
    back, _ = run_export(tensors, keys="diffusers", model=flux)
    assert kit.same_tensors(back, from_diffusers)


@pytest.mark.parametrize("algorithm", ["LoRA", *kit.slow("LoHa", "LoKr")])
def test_diffusers_merges_a_converted_file_into_the_same_weights(algorithm, flux, base):
    file = graft_file(flux, algorithm, alpha=1, layers="everything")
    _, ui = run_export(file, keys="diffusers", model=flux)
    theirs = in_diffusers(flux).double()
    pipeline = bare(FluxPipeline, transformer=theirs)
    pipeline.load_lora_weights(base / "output/loras", weight_name=ui["text"][0].removeprefix("loras/"))
    pipeline.fuse_lora()
    pipeline.unload_lora_weights()

    weights = flux.model.diffusion_model.state_dict()
    for key, change in stock_changes(flux, file).items():
        key = key.removeprefix("diffusion_model.")
        weights[key] = weights[key] + change
    expected = diffusers_flux(weights, flux.model.model_config.unet_config, 0).state_dict()
    assert gap(theirs.state_dict(), expected) < EXACT
    assert gap(in_diffusers(flux).state_dict(), expected) > 1e-3


def test_files_that_the_stock_loader_cannot_read_become_ones_that_it_can(tmp_path):
    """PEFT's own, and diffusers' for a UNet."""
    model = kit.model("sdxl")
    unet = diffusers_sdxl(model.model.diffusion_model.state_dict(), model.model.model_config.unet_config)
    config = LoraConfig(r=2, lora_alpha=2, target_modules=["to_k", "to_out.0", "conv1"], init_lora_weights=False)
    theirs = get_peft_model(unet, config)
    theirs.save_pretrained(tmp_path)
    StableDiffusionXLPipeline.save_lora_weights(tmp_path, unet_lora_layers=get_peft_model_state_dict(unet))
    names = comfy.utils.unet_to_diffusers(model.model.model_config.unet_config)
    expected = {
        f"diffusion_model.{names[f'{path}.weight']}": layer.get_delta_weight("default")
        for path, layer in unet.named_modules()
        if hasattr(layer, "lora_A")
    }
    for name in ("adapter_model", "pytorch_lora_weights"):
        tensors, _ = run_export(load_file(tmp_path / f"{name}.safetensors"), keys="kohya", model=model)
        assert gap(stock_changes(model, tensors), expected) < EXACT


@pytest.mark.parametrize(
    "suffixes",
    [
        ("lora_A", "lora_B"),
        ("lora_A.default.weight", "lora_B.default.weight"),
        ("lora.down.weight", "lora.up.weight"),
        ("lora_linear_layer.down.weight", "lora_linear_layer.up.weight"),
    ],
    ids=str,
)
def test_every_spelling_that_the_loader_reads_is_kept(suffixes, flux):
    file = lora(f"diffusion_model.{QKV}", (384, 128), 4, suffixes=suffixes)
    tensors, _ = run_export(file, strength=0.3)
    assert tensors.keys() == file.keys()
    assert gap(stock_changes(flux, tensors), stock_changes(flux, file, strength=0.3)) < EXACT


@pytest.mark.parametrize("algorithm", ["DoRA", "OFT", "BOFT"])
def test_what_depends_on_the_weight_is_converted_and_cut_but_not_mixed(algorithm, flux):
    file = graft_file(flux, algorithm)
    changes = stock_changes(flux, file)
    tensors, _ = run_export(file, keys="ComfyUI", blocks="0", model=flux)
    assert gap(stock_changes(flux, tensors), {key: changes[key] for key in changes if "double_blocks.0" in key}) == 0
    halved, _ = run_export(file, dtype="fp16")
    assert {key.rpartition(".")[2] for key in halved if halved[key].dtype != torch.float16} <= {"alpha", "dora_scale"}

    refused = {"averaged": {"lora_2": saved("other", file)}, "resized": {"rank": 2}, "given": {"strength": 0.5}}
    for verb, inputs in (refused | {"written": {"keys": "diffusers", "model": flux}}).items():
        with pytest.raises(ValueError, match=rf"lora_unet_\w+ in source_1\.safetensors cannot be {verb}"):
            run_export(file, **inputs)


def test_a_lokr_on_slices_stays_a_lokr(flux):
    file = graft_file(flux, "LoKr", include="attn.to_k, attn.to_v")
    tensors, _ = run_export(file, keys="kohya", strength=2, model=flux)
    assert tensors.keys() == file.keys()
    assert gap(stock_changes(flux, tensors), stock_changes(flux, file, strength=2)) < EXACT


# What is refused, and what is named.


def qkv(**changes):
    return lora(KOHYA_QKV, (384, 128), 2, alpha=1) | {f"{KOHYA_QKV}.{name}": one for name, one in changes.items()}


@pytest.mark.parametrize(
    ("make", "inputs", "message"),
    [
        (lambda: [], {}, "nothing to export"),
        (lambda: ["../elsewhere.safetensors"], {}, "`lora_1` is .*not in ComfyUI's loras"),
        (lambda: [{"model.weight": torch.ones(2)}], {}, "source_1.safetensors holds no adapter.*model.weight"),
        (lambda: [{f"{KOHYA_QKV}.lora_up.weight": torch.ones(4, 1)}], {}, "qkv in source_1.*not one whole adapter"),
        (lambda: [qkv(lora_magnitude_vector=torch.ones(384))], {}, "source_1.safetensors has .*lora_magnitude_vector"),
        (lambda: [qkv(alpha=torch.tensor(torch.nan))], {}, "source_1.safetensors holds NaN"),
        (lambda: [qkv(**{"lora_up.weight": torch.ones(384, 3)})], {}, "qkv in source_1.*do not fit each other"),
        (lambda: [qkv(), lora(KOHYA_QKV, (96, 32), 2)], {}, "source_1.*source_2.*different models"),
        (lambda: [qkv() | lora(f"diffusion_model.{QKV}", (384, 128), 2)], {}, "two adapters for one layer"),
        (lambda: [lora(KOHYA_QKV, (96, 32), 2)], {"model": True}, r"source_1.*this model's is \[384, 128\]"),
        (lambda: [lora("lora_unet_nowhere", (4, 4), 2)], {"model": True}, "no layer for lora_unet_nowhere.*source_1"),
        (lambda: [qkv(diff_b=torch.ones(384))], {"model": True, "keys": "diffusers"}, "source_1.*changes a bias"),
        (lambda: [qkv(**{"lora_up.weight": torch.full((384, 2), 1e6)})], {"dtype": "fp16"}, "too large for float16"),
        (lambda: [qkv()], {"strength": 0}, "Nothing is left of source_1"),
        (lambda: [qkv()], {"blocks": "7"}, "`blocks` has '7'"),
        (lambda: [qkv()], {"blocks": "0=half"}, "`blocks` has '0=half'"),
        (lambda: [qkv()], {"blocks": "0=nan"}, "`blocks` has '0=nan'"),
        (lambda: [qkv()], {"name": ".."}, "`name` is '..'"),
        (lambda: [qkv()], {"card": "Hugging Face", "base_model": "Flux dev"}, "`base_model` is 'Flux dev'"),
        (lambda: [qkv()], {"card": "Civitai", "previews": "2"}, "`previews` has '2', and there are 0"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(make, inputs, message, flux, base):
    with pytest.raises(ValueError, match=message):
        run_export(*make(), **inputs | ({"model": flux} if "model" in inputs else {}))
    assert not [path for path in (base / "output").rglob("*") if path.is_file()]


def test_a_glora_is_refused_by_name(sd15):
    with pytest.raises(ValueError, match=r"in source_1\.safetensors cannot be resized: it is of the kind GLoRA"):
        run_export(from_lycoris(sd15, GLoRAModule), rank=1)


def test_an_exact_mean_that_would_be_as_large_as_the_model_asks_for_a_rank(flux, monkeypatch):
    monkeypatch.setattr(edit, "_SPARE_VALUES", 0)
    files = [graft_file(flux, "LoKr", seed=seed, full_matrix=True) for seed in range(2)]
    with pytest.raises(ValueError, match="Set `rank`"):
        run_export(*files)
    assert set(ranks(run_export(*files, rank=1)[0]).values()) == {1}


def test_what_is_not_used_is_named(flux):
    file = qkv() | lora("lora_unet_nowhere", (4, 4), 2) | {"emb_params": torch.ones(2, 8)}
    tensors, ui = run_export(file, model=flux, text_strength=0.5, checkpoints="best", previews="1", base_model="a/b")
    assert tensors.keys() == qkv().keys()
    for word in ("lora_unet_nowhere", "emb_params", "`text_strength`", "`checkpoints`", "`previews`", "`base_model`"):
        assert word in " ".join(ui["notes"])
