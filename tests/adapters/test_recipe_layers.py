"""Other trainers' choices of layers, trained norms, and whole runs with the settings of their recipes."""

import shutil
from functools import partial

import comfy.lora
import comfy.sd
import diffusers
import kit
import lycoris.kohya
import pytest
import torch
import transformers
from safetensors.torch import save_file
from text_kit import TextSetup
from torch._dynamo.backends.debugging import aot_eager

from graft.adapters.dropout import rank_and_module_dropout
from graft.adapters.export import export
from graft.adapters.settings import AdapterSettings
from graft.runtime.backends.cpu import CPUBackend
from graft.training.optimizers import optimizer_problem
from graft.training.optimizers.settings import OptimizerSettings
from graft.training.settings import PerformanceSettings, SearchSettings

WITH_CONVOLUTIONS = {"conv_rank": 2, "conv_alpha": 0.5, "conv_1x1_as_linear": True}
EVERYTHING_NEW = AdapterSettings(
    layers="whole blocks",
    **WITH_CONVOLUTIONS,
    factor=0,
    train_norms=True,
    lycoris_init=True,
    decompose_both=True,
    tucker=True,
    rank_dropout=0.2,
    module_dropout=0.2,
)
STARTS_AT_ZERO = {"LoRA": "lora_up.weight", "DoRA": "lora_up.weight", "LoHa": "hada_w1_a", "LoKr": "lokr_w2_b"}


def loaded(model, tensors):
    """By the weight that the stock loader changes: a LoRA's rank and alpha, or None for a norm."""
    patches = comfy.lora.load_lora(tensors, comfy.lora.model_lora_keys_unet(model.model, {}))
    return {
        key: None if isinstance(patch, tuple) else (len(patch.weights[1]), patch.weights[2])
        for key, patch in patches.items()
    }


def grafts_file(model, **settings):
    with kit.trainable(model, adapter=AdapterSettings(alpha=3, **settings)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        return export(trainable.network.adapters, torch.float32)


def lycoris_file(network, **arguments):
    adapters = lycoris.kohya.create_network(1, 4, 3, None, None, network, algo="locon", **arguments)
    adapters.apply_to(None, network, False, True)
    return adapters.state_dict()


def diffusers_unet(config):
    """With the blocks of this model of the zoo. Its sizes do not matter."""
    depths = config["transformer_depth"]
    return diffusers.UNet2DConditionModel(
        block_out_channels=[32 * factor for factor in config["channel_mult"]],
        layers_per_block=1,
        down_block_types=["CrossAttnDownBlock2D" if depth else "DownBlock2D" for depth in depths],
        up_block_types=["CrossAttnUpBlock2D" if depth else "UpBlock2D" for depth in reversed(depths)],
        transformer_layers_per_block=[depth or 1 for depth in depths],
        cross_attention_dim=8,
    )


@pytest.mark.parametrize(
    ("family", "preset", "settings"),
    [
        ("sd15", "attn-mlp", {"layers": "whole blocks"}),
        ("sdxl", "attn-mlp", {"layers": "whole blocks"}),
        ("sd15", "full", {"layers": "everything", **WITH_CONVOLUTIONS}),
        ("sdxl", "full", {"layers": "whole blocks", **WITH_CONVOLUTIONS}),
    ],
)
def test_a_unets_layers_norms_ranks_and_alphas_are_those_of_a_lycoris_preset(family, preset, settings):
    model = kit.model(family)
    unet = diffusers_unet(model.model.model_config.unet_config)
    # LyCORIS lists this class for Anima's sake, and so finds these layers twice. The release in kohya_ss does not.
    unet.time_embedding.__class__ = type("UNetTimeEmbedding", (type(unet.time_embedding),), {})
    if family == "sdxl":  # sd-scripts has other names for these there, so that the preset misses them
        del unet.conv_in, unet.conv_out, unet.time_embedding
    theirs = lycoris_file(unet, preset=preset, conv_dim=2, conv_alpha=0.5, train_norm=True)
    expected = loaded(model, theirs)
    assert len(expected) == sum(key.endswith(("alpha", "_norm")) for key in theirs)
    assert loaded(model, grafts_file(model, train_norms=True, **settings)) == expected


def test_whole_blocks_of_flux_are_those_of_lycoris():
    model = kit.model("flux")
    expected = loaded(model, lycoris_file(kit.model("flux").model.diffusion_model, preset="attn-mlp"))
    assert "diffusion_model.double_blocks.0.img_mod.lin.weight" in expected
    assert loaded(model, grafts_file(model, layers="whole blocks")) == expected


def test_split_qkv_gives_an_adapter_to_each_linear_layer_in_diffusers_blocks():
    theirs = diffusers.FluxTransformer2DModel(
        num_layers=2, num_single_layers=2, attention_head_dim=8, num_attention_heads=1, joint_attention_dim=8
    )
    linear = [name for name, module in theirs.named_modules() if isinstance(module, torch.nn.Linear)]
    settings = AdapterSettings(layers="whole blocks", split_qkv=True)
    with kit.trainable(kit.model("flux"), adapter=settings) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        adapters = trainable.network.adapters
        ours = {adapters.catalogue.diffusers[part]: adapter.rank for part, adapter in adapters.items()}
    assert ours == {f"transformer.{name}": 4 for name in linear if "transformer_blocks" in name}


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("flux", {"train_norms": True}, "`train_norms` finds no layer norm"),
        ("stable_audio", {"split_qkv": True}, "no names for the parts of .*to_qkv.*Turn `split_qkv` off"),
        ("sd15", {"train_norms": True, "for_diffusers": True}, "cannot hold norms"),
    ],
)
def test_a_setting_that_cannot_be_met_is_refused_by_name(family, settings, message):
    with pytest.raises(ValueError, match=message):
        grafts_file(kit.model(family), **settings)


def merge_norms(adapters):
    """Gives the changes to the norms' own weights and biases, which are returned, and get gradients."""
    merged = []
    for path, change in adapters.norms.items():
        tensors = adapters.catalogue.norms[path].module._parameters
        for name, difference in (("weight", change.w_norm), ("bias", change.b_norm)):
            tensors[name] = (tensors[name] + difference).detach().requires_grad_()
            merged.append(tensors[name])
    adapters.norms.clear()
    return merged


@pytest.mark.parametrize("family", kit.slow_but(["sd15"], ["sdxl", "wan21"]))
def test_trained_norms_have_exact_gradients_and_load_as_they_were_trained(family, caplog):
    model, (sample, noisy) = kit.model(family), kit.one_sample(family)
    settings = AdapterSettings(layers="whole blocks", conv_rank=2, train_norms=True)
    with kit.trainable(model, adapter=settings) as trainable:
        kit.attach(trainable, "LoRA", 2, 0)
        adapters = trainable.network.adapters
        kit.stir(trainable, 0.1)
        tensors = export(adapters, torch.float32)
        predictions = {}
        for strength in (1, -0.5, 0):
            with adapters.at_strength(strength):
                predictions[strength] = kit.graft_denoised(trainable, sample, noisy, 0.6)

        items = kit.batch(trainable, kit.data(family, 1))
        kit.recompute(trainable, everything=True)
        trainable.backward(items)
        gradients = kit.flat(parameter.grad for parameter in adapters.norms.named_parameters().values())
        merged = merge_norms(adapters)
        kit.recompute(trainable, everything=False)
        trainable.backward(items)
        assert kit.distance(gradients, kit.flat(tensor.grad for tensor in merged)) < 1e-4
    assert kit.distance(predictions[1], predictions[0]) > 1e-2
    for strength, predicted in predictions.items():
        adapted, _ = comfy.sd.load_lora_for_models(model, None, tensors, strength, 0)
        assert kit.distance(kit.stock_denoised(adapted, sample, noisy, 0.6), predicted) < 1e-4
    assert not [record for record in caplog.records if record.levelname != "INFO"]


def test_an_adapter_that_sits_out_gets_no_gradient():
    settings = AdapterSettings(train_norms=True, module_dropout=0.5)
    with kit.trainable(kit.model("sd15"), adapter=settings) as trainable:
        kit.attach(trainable, "LoRA", 2, 0)
        kit.stir(trainable)
        adapters = trainable.network.adapters
        modules = [*adapters.values(), *adapters.norms.values()]
        with rank_and_module_dropout([adapters], settings, (0,)):
            kept = [bool(module.gate) for module in modules]
            trainable.backward(kit.batch(trainable, kit.data("sd15", 1)))
        assert [any(p.grad is not None for p in module.parameters()) for module in modules] == kept
        assert 0.3 < sum(kept) / len(kept) < 0.7


@pytest.mark.parametrize(
    ("family", "algorithm"),
    [("wan21", "LoKr"), *(pytest.param("sd15", name, marks=pytest.mark.slow) for name in STARTS_AT_ZERO)],
)
def test_a_run_with_all_these_settings_is_the_same_when_resumed_with_recomputation(family, algorithm):
    inputs = kit.model(family), kit.data(family)
    common = {"algorithm": algorithm, "rank": 1, "adapter": EVERYTHING_NEW, "learning_rate": 1e-3}
    common["optimizer"] = OptimizerSettings(max_weight_norm=1e-3)
    whole = kit.train(*inputs, name="whole", steps=2, **common)
    first = kit.train(*inputs, steps=1, **common)
    moved = [bool(tensor.any()) for key, tensor in first.tensors.items() if key.endswith(STARTS_AT_ZERO[algorithm])]
    assert 0.5 < sum(moved) / len(moved) < 1
    resumed = kit.train(*inputs, steps=2, performance=PerformanceSettings(recompute="every block"), **common)
    assert kit.same_tensors(resumed.tensors, whole.tensors)


@pytest.mark.slow
def test_a_text_encoder_gets_lycoris_layers_and_module_dropout():
    setup = TextSetup("sdxl")
    settings = AdapterSettings(layers="whole blocks", train_norms=True, module_dropout=0.5)
    tensors = kit.train(setup.model, setup.data, text=setup.text(token=False), steps=1, adapter=settings).tensors
    text = {key: tensor for key, tensor in tensors.items() if key.startswith("lora_te")}
    moved = [bool(tensor.any()) for key, tensor in text.items() if "lora_up" in key]
    assert 0.2 < sum(moved) / len(moved) < 0.8

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    encoder = transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes))
    theirs = lycoris.kohya.create_network(1, 4, 3, None, encoder, torch.nn.Module(), preset="full", train_norm=True)
    expected = {adapter.lora_name.partition("layers_0_")[2] for adapter in theirs.text_encoder_loras}
    first_block = "lora_te2_text_model_encoder_layers_0_"
    assert {key.removeprefix(first_block).partition(".")[0] for key in text if key.startswith(first_block)} == expected


@pytest.mark.slow
def test_a_branch_without_resume_state_keeps_trained_norms_and_a_capped_loha(base):
    inputs = kit.model("sd15"), kit.data("sd15")
    settings = {"algorithm": "LoHa", "adapter": AdapterSettings(train_norms=True, lycoris_init=True)}
    settings["optimizer"] = OptimizerSettings(ema=0, max_weight_norm=0.01)
    parent = kit.train(*inputs, steps=1, learning_rate=1e-2, **settings).tensors
    shutil.rmtree(base / "output/graft/my_lora/resume")
    branch = kit.train(*inputs, steps=2, learning_rate=1e-6, branch_from="my_lora:1", **settings).tensors
    for suffix in ("_norm", "hada_w1_a"):
        keys = [key for key in parent if key.endswith(suffix)]
        assert kit.distance(kit.flat(branch[key] for key in keys), kit.flat(parent[key] for key in keys)) < 1e-2


@pytest.mark.slow
def test_factors_that_the_file_has_multiplied_go_on_only_as_their_product(base, loras):
    inputs = kit.model("sd15"), kit.data("sd15")
    parent = kit.train(*inputs, steps=1, algorithm="LoKr", rank=1, adapter=EVERYTHING_NEW).tensors
    shutil.rmtree(base / "output/graft/my_lora/resume")
    common = {"steps": 2, "algorithm": "LoKr", "rank": 1, "branch_from": "my_lora:1"}
    with pytest.raises(ValueError, match="only resume state has the factors that `tucker` and `decompose_both` train"):
        kit.train(*inputs, adapter=EVERYTHING_NEW, **common)
    multiplied = EVERYTHING_NEW.model_copy(update={"tucker": False, "decompose_both": False})
    assert kit.train(*inputs, adapter=multiplied, **common).tensors.keys() == parent.keys()

    save_file(parent, loras / "start.safetensors")
    continuing = AdapterSettings(continue_from="start.safetensors", rank_dropout=0.2)
    continued = kit.train(*inputs, name="continued", steps=1, adapter=continuing).tensors
    assert continued.keys() == parent.keys()
    assert all(torch.equal(continued[key], parent[key]) for key in parent if key.endswith("_norm"))


@pytest.mark.slow
def test_a_lora_with_cores_and_norms_is_reduced_and_keeps_its_norms():
    inputs = kit.model("sd15"), kit.data("sd15")
    whole = kit.train(*inputs, steps=1, adapter=EVERYTHING_NEW).tensors
    reduced = kit.train(*inputs, steps=1, adapter=EVERYTHING_NEW.model_copy(update={"reduce_to_rank": 1})).tensors
    assert reduced.keys() == whole.keys()
    assert {len(tensor) for key, tensor in reduced.items() if "lora_down" in key} == {1}
    assert all(torch.equal(reduced[key], whole[key]) for key in whole if key.endswith("_norm"))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["LoRA", "LoHa", "LoKr"])
def test_compiled_blocks_follow_each_steps_dropout_and_their_own_norms(algorithm, monkeypatch, caplog):
    graphs = []

    def traced_only(module, inputs, **_):
        graphs.append(module)
        return aot_eager(module, inputs)

    caplog.set_level("INFO")
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", traced_only)
    monkeypatch.setattr(CPUBackend, "can_compile", lambda self: True)
    inputs = kit.model("wan21"), kit.data("wan21")
    common = {"steps": 5, "algorithm": algorithm, "rank": 1, "adapter": EVERYTHING_NEW, "learning_rate": 1e-2}
    plain = kit.train(*inputs, name="plain", **common).tensors
    compiled = kit.train(*inputs, performance=PerformanceSettings(compile="always"), **common).tensors
    assert "2 blocks compiled" in caplog.text
    assert len(graphs) <= 4  # with and without dropout, for the first block and for the others
    assert kit.distance(kit.flat(compiled.values()), kit.flat(plain.values())) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", kit.OPTIMIZERS)
def test_every_optimiser_resumes_exactly_with_adapters_that_sat_out(optimizer):
    if problem := optimizer_problem(optimizer):
        pytest.skip(problem)
    inputs = kit.model("wan21"), kit.data("wan21")
    common = {"algorithm": "LoHa", "rank": 1, "adapter": EVERYTHING_NEW}
    common["optimizer"] = OptimizerSettings(optimizer=optimizer)
    whole = kit.train(*inputs, name="whole", steps=3, **common).tensors
    with pytest.raises(OSError, match="cut off"):
        kit.train(*inputs, [partial(cut_off, 1)], steps=3, save_every=1, **common)
    assert kit.same_tensors(kit.train(*inputs, steps=3, **common).tensors, whole)


@pytest.mark.slow
def test_a_search_among_these_settings_resumes_exactly():
    inputs = kit.model("wan21"), kit.data("wan21", 12)
    search = SearchSettings(others="train_norms = on, off\nlycoris_init = on, off", budget=0.9)
    common = {"steps": 80, "algorithm": "LoHa", "rank": 1, "adapter": EVERYTHING_NEW, "search": search}
    whole = kit.train(*inputs, name="whole", **common).tensors
    with pytest.raises(OSError, match="cut off"):
        kit.train(*inputs, [partial(cut_off, 20)], save_every=1, **common)
    assert kit.same_tensors(kit.train(*inputs, **common).tensors, whole)


def cut_off(last_step, step):
    if step == last_step:
        raise OSError("cut off")
