"""Nodes that people put before a model: each is trained through exactly, or left out or refused by name."""

import re

import gguf_files
import kit
import packs
import pytest
import small_models
import torch
import zoo
from comfy_extras.nodes_easycache import EasyCacheNode
from comfy_extras.nodes_freelunch import FreeU_V2
from comfy_extras.nodes_nag import NAGuidance
from comfy_extras.nodes_rope import ScaleROPE
from comfy_extras.nodes_torch_compile import TorchCompileModel
from harness import Server, node
from safetensors.torch import load_file, save_file


class Guidance:
    """As KJNodes' WanVideoNAG does it."""

    def patch(self, model):
        model, attention = model.clone(), model.model.diffusion_model.blocks[0].cross_attn
        model.add_object_patch(
            "diffusion_model.blocks.0.cross_attn.forward",
            (lambda own, *args, **kwargs: 3 * type(own).forward(own, *args, **kwargs)).__get__(attention),
        )
        return model


def compiled(model):
    if torch.__version__ < "2.8":
        pytest.skip("ComfyUI's TorchCompileModel needs PyTorch 2.8 or later")
    return TorchCompileModel.execute(model, "inductor")[0]


def wrapped(model, name):
    def wrapper(apply_model, arguments):
        raise AssertionError("is not to be called")

    wrapper.__qualname__, wrapper.__module__ = (
        f"{name}.patch.<locals>.wrapper",
        "C:\\Comfy\\custom_nodes\\Pack-1_x_2.nodes",
    )
    (model := model.clone()).set_model_unet_function_wrapper(wrapper)
    return model


@pytest.mark.parametrize(
    ("family", "patch", "name"),
    [
        ("wan21", Guidance().patch, "Guidance"),
        ("sd15", lambda model: FreeU_V2.execute(model, 1.3, 1.4, 0.9, 0.2)[0], "FreeU_V2"),
        ("flux", lambda model: NAGuidance.execute(model, 5.0, 0.5, 1.5)[0], "NAGuidance"),
        ("flux", lambda model: EasyCacheNode.execute(model, 0.2, 0.15, 0.95, False)[0], "EasyCacheHolder"),
        ("flux", compiled, "apply_torch_compile_factory"),
        ("flux", lambda model: wrapped(model, "TeaCache"), "TeaCache (Pack-1.2)"),
    ],
)
def test_code_that_is_for_sampling_is_left_out_and_named(family, patch, name, caplog):
    caplog.set_level("INFO")
    model, examples = kit.model(family), kit.data(family)
    expected = kit.train(model, examples, name="plain").tensors
    assert "Left out" not in caplog.text
    patched = patch(model)
    before = repr((patched.model_options, patched.object_patches.keys(), patched.wrappers))
    assert kit.same_tensors(kit.train(patched, examples).tensors, expected)
    assert f"Left out, as for sampling only: {name}" in caplog.text
    assert repr((patched.model_options, patched.object_patches.keys(), patched.wrappers)) == before


def test_any_other_function_around_the_model_is_refused_by_name():
    with pytest.raises(ValueError, match=re.escape("a function that wraps the model (ICLight (Pack-1.2))")):
        kit.train(wrapped(kit.model("flux"), "ICLight"), kit.data("flux"))


def test_plain_options_are_trained_through():
    source, (sample, noisy) = kit.model("flux"), kit.one_sample("flux")
    model = ScaleROPE.execute(source, 3.0, 1.0, 2.0, 0.0, 1.0, 0.0)[0]
    expected = kit.stock_denoised(model, sample, noisy, 0.6)
    assert kit.distance(kit.stock_denoised(source, sample, noisy, 0.6), expected) > 0.01
    with kit.trainable(model) as trainable:
        assert kit.distance(kit.graft_denoised(trainable, sample, noisy, 0.6), expected) < 1e-5
        assert not trainable.context.sampling_patches


# The real packs. Some patch ComfyUI as they load, so each gets a server of its own.


class Graphs:
    def __init__(self, server):
        self.server = server

    def train(self, name, family, nodes):
        """The adapter, and the log of its run. `nodes` has the key "patched" for the MODEL to train."""
        start = len(self.log())
        graph = {
            "small": node("SmallModel", family=family),
            "prompt": node("CLIPTextEncode", clip=["small", 1], text="a cat"),
            "latent": node("EmptySD3LatentImage", width=64, height=64, batch_size=1),
            "data": node("GraftDatasetFromLatents", latents=["latent", 0], conditioning=["prompt", 0], role="train"),
            **nodes,
        }
        settings = {"algorithm": "LoRA", "rank": 4, "steps": 3, "batch_size": 1, "learning_rate": 0.01, "seed": 0}
        model = ["patched" if nodes else "small", 0]
        graph["train"] = node("GraftTrainLora", model=model, data=["data", 0], name=name, save_every=0, **settings)
        (file,) = self.server.run(graph)["train"]["text"]
        return load_file(self.server.base / "output" / file), self.log()[start:]

    def log(self):
        return self.server.log.read_text("utf-8")


@pytest.fixture
def with_packs(tmp_path):
    servers = []

    def start(*names):
        for name in names:
            packs.install(name, tmp_path)
        small_models.install(tmp_path)
        servers.append(Server(tmp_path, "--cpu").__enter__())
        return Graphs(servers[-1])

    yield start
    for server in servers:
        server.kill()


def patched(kind, **inputs):
    return {"patched": node(kind, model=["small", 0], **inputs)}


def test_kjnodes_guidance_enhancement_chunking_and_compiling_are_left_out_by_name(with_packs):
    graphs = with_packs("ComfyUI-KJNodes")
    expected, _ = graphs.train("plain", "wan21", {})
    compiling = {"backend": "inductor", "fullgraph": False, "mode": "default", "dynamic": False}
    compiling |= {"compile_transformer_blocks_only": True, "dynamo_cache_size_limit": 64}
    for number, (nodes, name) in enumerate(
        [
            (
                patched("WanVideoNAG", conditioning=["prompt", 0], nag_scale=11, nag_alpha=0.25, nag_tau=2.5),
                "WanCrossAttentionPatch (ComfyUI-KJNodes)",
            ),
            (
                patched("WanVideoEnhanceAVideoKJ", latent=["latent", 0], weight=2),
                "WanAttentionPatch (ComfyUI-KJNodes)",
            ),
            (patched("WanChunkFeedForward", chunks=2, dim_threshold=1024), "WanffnChunkPatch (ComfyUI-KJNodes)"),
            (patched("TorchCompileModelWanVideoV2", **compiling), "apply_torch_compile_factory"),
        ]
    ):
        tensors, log = graphs.train(f"patched {number}", "wan21", nodes)
        assert kit.same_tensors(tensors, expected), name
        assert f"Left out, as for sampling only: {name}" in log


def test_rgthrees_lora_loader_is_trained_through_as_the_stock_one_is(with_packs, tmp_path):
    (tmp_path / "models/loras").mkdir(parents=True)
    save_file(kit.adapter_file(kit.model("wan21"), "LoRA"), tmp_path / "models/loras/style.safetensors")
    graphs, choice = with_packs("rgthree-comfy"), {"on": True, "lora": "style.safetensors", "strength": 0.7}
    plain, _ = graphs.train("plain", "wan21", {})
    stock, _ = graphs.train(
        "stock", "wan21", patched("LoraLoaderModelOnly", lora_name=choice["lora"], strength_model=0.7)
    )
    power, log = graphs.train("power", "wan21", patched("Power Lora Loader (rgthree)", lora_1=choice))
    assert kit.same_tensors(power, stock) and not kit.same_tensors(power, plain)
    assert "Left out" not in log


def test_wavespeeds_cache_is_left_out_by_name(with_packs):
    graphs = with_packs("Comfy-WaveSpeed")
    settings = {"residual_diff_threshold": 0.4, "start": 0, "end": 1, "max_consecutive_cache_hits": -1}
    cache = patched("ApplyFBCacheOnModel", object_to_patch="diffusion_model", **settings)
    tensors, log = graphs.train("cached", "flux", cache)
    assert kit.same_tensors(tensors, graphs.train("plain", "flux", {})[0])
    assert "Left out, as for sampling only: ApplyFBCacheOnModel (Comfy-WaveSpeed)" in log


def test_multigpus_loaders_train_as_the_plain_ones_do(with_packs, tmp_path):
    (folder := tmp_path / "models/diffusion_models").mkdir(parents=True)
    zoo.save("flux", folder / "flux.safetensors", vec_in_dim=zoo.CLIP_WIDTH)
    weights = load_file(folder / "flux.safetensors")
    gguf_files.write(folder / "flux.gguf", "flux", weights, "Q8_0")
    graphs = with_packs("ComfyUI-MultiGPU", "ComfyUI-GGUF")
    spread = {"compute_device": "cpu", "virtual_vram_gb": 4, "donor_device": "cpu"}
    for loader, inputs in (
        ("UNETLoader", {"unet_name": "flux.safetensors", "weight_dtype": "default"}),
        ("UnetLoaderGGUF", {"unet_name": "flux.gguf"}),
    ):
        expected, _ = graphs.train(loader, "flux", {"patched": node(loader, **inputs)})
        for suffix, more in (("MultiGPU", {"device": "cpu"}), ("DisTorch2MultiGPU", spread)):
            tensors, _ = graphs.train(loader + suffix, "flux", {"patched": node(loader + suffix, **inputs, **more)})
            assert kit.same_tensors(tensors, expected), loader + suffix
    assert all(tensor.any() and tensor.dtype == torch.float32 for tensor in expected.values())
