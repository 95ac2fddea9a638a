"""Layer choice, dropout, the helper LoRA, and adding an algorithm."""

import re

import kit
import pytest
import torch
from safetensors.torch import save_file

from graft.adapters import ALGORITHMS
from graft.adapters.export import export
from graft.adapters.settings import AdapterSettings
from graft.adapters.targets import Catalogue, Part, choose, main_blocks
from graft.offload.recompute import ReplaceAttention
from graft.runtime.formats import DenseWeight
from graft.runtime.layers import FrozenLinear
from graft.training.settings import PerformanceSettings


def chosen(family="flux", **settings):
    with kit.trainable(kit.model(family), adapter=AdapterSettings(**settings)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        return {str(part): len(adapter.down) for part, adapter in trainable.network.adapters.items()}


def test_presets():
    attention, default, everything = (chosen(layers=name) for name in ("attention", "attention and MLP", "everything"))
    double = {f"double_blocks.{n}.{s}_attn.{k}" for n in "01" for s in ("img", "txt") for k in ("qkv", "proj")}
    assert attention.keys() == double | {"single_blocks.0.linear1[0:96]", "single_blocks.1.linear1[0:96]"}
    assert double < default.keys() < everything.keys()
    assert {"img_in", "double_blocks.0.img_mod.lin", "final_layer.linear"} <= everything.keys() - default.keys()
    assert all(re.search(r"attn\d\.to_", name) for name in chosen("sdxl", layers="attention"))


@kit.every_family
def test_attention_is_every_layer_that_makes_a_query_key_or_value(family):
    """Found by effect: from each call of attention, back to the nearest linear layers of its block."""
    with kit.trainable(kit.model(family), adapter=AdapterSettings(layers="everything")) as trainable:
        kit.attach(trainable, "LoRA", 1, 0)
        paths = {id(adapter.down): part.path for part, adapter in trainable.network.adapters.items()}
        feeding, blocks = set(), tuple(f"{block}." for block in main_blocks(trainable.network.blocks))

        def attend(*args, **kwargs):
            feeding.update(path for tensor in args[:3] for path in nearest_layers(tensor.grad_fn, paths))
            return torch.nn.functional.scaled_dot_product_attention(*args, **kwargs)

        with ReplaceAttention(attend), trainable.network.executor.forward_pass():
            trainable.objective.loss(kit.batch(trainable, kit.data(family, 1)))
        named = {part.path for part in trainable.network.adapters.catalogue.diffusers if part.rows}
    # A fused layer that also holds the MLP can be split only where ComfyUI has names for its parts.
    expected = {path for path in feeding if path.startswith(blocks) and ("linear1" not in path or path in named)}
    expected = {path for path in expected if "repo_layers" not in path}  # TripoSplat's, which make RoPE's positions
    assert expected
    assert expected <= {name.partition("[")[0] for name in chosen(family, layers="attention")}


def nearest_layers(start, paths):
    waiting, seen = [start], set()
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        before = [function for function, _ in node.next_functions]
        if own := [paths[id(f.variable)] for f in before if id(getattr(f, "variable", None)) in paths]:
            yield from own
        else:
            waiting += before


@pytest.mark.parametrize(
    ("attention", "others"),
    [
        ("q_proj k_proj v_proj attn_out", "mlp_in mlp_out"),
        ("qkv attn_out", "mlp_in mlp_out"),
        ("proj.q proj.k proj.v proj.o", "proj.ffn_up_gate proj.ffn_down"),
        ("qkv proj", "ffn_gate ffn_up ff.net.0.proj"),
        ("to_q to_kv to_out.0", "ff.out conv_block.fc"),
    ],
)
def test_attention_is_found_in_a_block_that_holds_its_projections_itself(attention, others):
    """The names of Flux 3, MOSS-Image and their like."""
    layers = {
        f"blocks.0.{name}": FrozenLinear(DenseWeight(torch.empty(8, 8))) for name in f"{attention} {others}".split()
    }
    catalogue = Catalogue({Part(path): path for path in layers})
    found = choose(layers, ["blocks.0"], catalogue, 4, AdapterSettings(layers="attention"))
    assert {part.path.removeprefix("blocks.0.") for part in found} == set(attention.split())


@pytest.mark.parametrize("algorithm", ["LoRA", "DoRA", "LoHa", "LoKr"])
@pytest.mark.parametrize(("conv_alpha", "conv_scale"), [(0, 0.5), (1, 0.25)])
def test_layers_of_other_ranks_have_the_runs_scale_unless_conv_alpha_is_given(algorithm, conv_alpha, conv_scale):
    settings = AdapterSettings(alpha=16, conv_rank=4, conv_alpha=conv_alpha, ranks="to_q=1", factor=1)
    file = kit.train(kit.model("sd15"), kit.data("sd15"), algorithm=algorithm, rank=32, steps=1, adapter=settings)
    scales = set()
    for key, tensor in file.tensors.items():
        layer, _, name = key.partition(".")
        if name in ("lora_down.weight", "hada_w1_b", "lokr_w2_b"):
            scales.add((len(tensor), file.tensors[f"{layer}.alpha"].item() / len(tensor)))
    assert {(1, 0.5), (4, conv_scale)} <= scales <= {(1, 0.5), (4, conv_scale), (32, 0.5)}


def test_blocks_patterns_and_ranks():
    assert {name.rsplit(".", 2)[0] for name in chosen(blocks="1 - 2", exclude="single_blocks")} == {"double_blocks.1"}
    assert chosen(blocks="3", ranks="linear2 = 2") == {"single_blocks.1.linear1": 4, "single_blocks.1.linear2": 2}
    assert chosen(include='["attn.to_k", "attn.to_v"]', exclude="*blocks.0", ranks="to_v=3", blocks="0-3") == {
        "double_blocks.1.img_attn.qkv[32:64]": 4,
        "double_blocks.1.img_attn.qkv[64:96]": 3,
        "single_blocks.1.linear1[32:64]": 4,
        "single_blocks.1.linear1[64:96]": 3,
    }
    assert list(chosen("sdxl", include="mid_block.*.0.attn2.to_k")) == [
        "middle_block.1.transformer_blocks.0.attn2.to_k"
    ]
    locon = chosen("sd15", conv_rank=2)
    assert (locon["input_blocks.1.0.in_layers.2"], locon["input_blocks.1.1.transformer_blocks.0.attn1.to_q"]) == (2, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"include": "attn.to_kk"}, r"`include` has 'attn.to_kk'.*nearest names are: attn.to_k,"),
        ({"exclude": "img_mpl"}, r"`exclude` has 'img_mpl'.*img_mlp"),
        ({"ranks": "img_in=2"}, "no layer of that name is chosen"),
        ({"ranks": "img_mlp"}, "Write a name, = and a rank"),
        ({"blocks": "2-4"}, "blocks are 0-3"),
        ({"include": "img_in", "blocks": "0"}, "No layer of Flux is left"),
    ],
)
def test_a_choice_that_names_nothing_is_an_error(settings, message):
    with pytest.raises(ValueError, match=message):
        chosen(**settings)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_only_the_chosen_outputs_of_a_fused_layer_change_and_the_stock_loader_agrees(algorithm, gpu):
    source, (sample, noisy) = kit.model("flux", gpu.device), kit.one_sample("flux")
    model = kit.apply_adapter(source, kit.adapter_file(source, "LoRA"))
    with kit.trainable(model, adapter=AdapterSettings(include="attn.to_k, proj_mlp", alpha=3)) as trainable:
        kit.attach(trainable, algorithm, 4, 0)
        kit.stir(trainable)
        items = kit.batch(trainable, kit.data("flux", 1))
        assert kit.slope_error(trainable, items, kit.gradients(trainable, items)[1]) < 1e-3
        trained, tensors = (
            kit.graft_denoised(trainable, sample, noisy, 0.6),
            export(trainable.network.adapters, torch.float32),
        )
    source.load_device = model.load_device = torch.device("cpu")
    assert kit.distance(kit.stock_denoised(kit.apply_adapter(model, tensors), sample, noisy, 0.6), trained) < 1e-4
    before, adapted = (
        {k: v.clone() for k, v in kit.model("flux").model.state_dict().items()},
        kit.apply_adapter(source, tensors),
    )
    kit.stock_denoised(adapted, sample, noisy, 0.6)
    changed = {
        k: (v != before[k]).any(-1) for k, v in adapted.model.state_dict().items() if not torch.equal(v, before[k])
    }
    assert len(changed) == 4
    assert changed["diffusion_model.double_blocks.0.img_attn.qkv.weight"].nonzero().flatten().tolist() == [
        *range(32, 64)
    ]


@pytest.mark.parametrize("algorithm", kit.slow_but(["LoRA", "LoKr", "OFT"], ALGORITHMS))
def test_dropout_is_the_same_under_recomputation_and_resume(algorithm):
    inputs, common = (
        (kit.model("flux"), kit.data("flux")),
        {"algorithm": algorithm, "adapter": AdapterSettings(dropout=0.5)},
    )
    whole = kit.train(*inputs, name="whole", **common)
    first = kit.train(*inputs, steps=1, **common)
    assert kit.same_tensors(
        kit.train(*inputs, performance=PerformanceSettings(recompute="every block"), **common).tensors, whole.tensors
    )
    if algorithm == "LoRA":
        rows = torch.cat([tensor.any(1) for key, tensor in first.tensors.items() if "lora_up" in key])
        assert rows.float().mean() == pytest.approx(0.5, abs=0.05)


def test_a_helper_is_on_in_training_and_off_in_previews_and_the_file(loras):
    model, examples, (sample, noisy) = kit.model("flux"), kit.data("flux"), kit.one_sample("flux")
    save_file(helper := kit.adapter_file(model, "LoRA"), loras / "helper.safetensors")
    settings = AdapterSettings(helper="helper.safetensors")
    helped, upstream = (
        kit.train(model, examples, adapter=settings),
        kit.train(kit.apply_adapter(model, helper), examples),
    )
    assert helped.tensors.keys() == upstream.tensors.keys()
    assert helped.losses == pytest.approx(upstream.losses, rel=1e-5)
    assert kit.distance(kit.flat(helped.tensors.values()), kit.flat(upstream.tensors.values())) < 1e-4
    with kit.trainable(model, adapter=settings) as trainable, trainable.network.without_helper():
        previewed = kit.graft_denoised(trainable, sample, noisy, 0.6)
    assert kit.distance(previewed, kit.stock_denoised(model, sample, noisy, 0.6)) < 1e-5
    save_file(kit.adapter_file(model, "LoKr"), loras / "helper.safetensors")
    with pytest.raises(ValueError, match=r"plain LoRA, but helper\.safetensors has lora_unet_"):
        kit.train(model, examples, adapter=settings)
