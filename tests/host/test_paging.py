"""Real dynamic VRAM, which only a server on an NVIDIA gpu has: ComfyUI pages weights in and out around training."""

import kit
import pytest
import torch
import zoo
from harness import Server, node
from safetensors.torch import load_file

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It needs no network and no editor."""
    pytest.importorskip("alembic", reason="needs the web server's packages")
    base = tmp_path_factory.mktemp("paging")
    for folder in ("models/diffusion_models", "models/text_encoders", "no editor"):
        (base / folder).mkdir(parents=True)
    zoo.save("sd15", base / "models/diffusion_models/sd15.safetensors")
    zoo.save_clip_l(base / "models/text_encoders/clip_l.safetensors")
    with Server(base, "--front-end-root", str(base / "no editor")) as running:
        if "DynamicVRAM support detected" not in running.log.read_text("utf-8"):
            pytest.skip("ComfyUI has no dynamic VRAM on this machine")
        yield running


INPUTS = {
    "model": node("UNETLoader", unet_name="sd15.safetensors", weight_dtype="default"),
    "clip": node("CLIPLoader", clip_name="clip_l.safetensors", type="stable_diffusion"),
    "prompt": node("CLIPTextEncode", clip=["clip", 0], text="a photograph"),
    "empty": node("EmptyLatentImage", width=128, height=128, batch_size=2),
}


def training(name, rate, **performance):
    settings = {"algorithm": "LoRA", "rank": 4, "steps": 6, "batch_size": 2, "seed": 0, "save_every": 0}
    inputs = {"model": ["model", 0], "data": ["data", 0], "performance": ["plan", 0]}
    return INPUTS | {
        "data": node("GraftDatasetFromLatents", latents=["empty", 0], conditioning=["prompt", 0], role="train"),
        "plan": node("GraftPerformanceSettings", **performance),
        "train": node("GraftTrainLora", name=name, learning_rate=rate, **inputs, **settings),
    }


def sampled(server, graph, model, name):
    """Each name is a node of its own with its own prompt, so that ComfyUI samples again."""
    inputs = {"model": [model, 0], "positive": ["prompt", 0], "negative": [f"{name} unused", 0]}
    settings = {"seed": 1, "steps": 3, "cfg": 1.0, "sampler_name": "euler", "scheduler": "normal", "denoise": 1.0}
    graph = graph | {
        f"{name} unused": node("CLIPTextEncode", clip=["clip", 0], text=name),
        f"{name} latent": node("KSampler", latent_image=["empty", 0], **inputs, **settings),
        name: node("SaveLatent", samples=[f"{name} latent", 0], filename_prefix=name),
    }
    server.run(graph)
    return load_file(next(server.base.glob(f"output/{name}_*.latent")))["latent_tensor"]


def test_training_leaves_the_model_as_it_was_and_the_stock_loader_gives_the_trained_one(server):
    before = sampled(server, INPUTS, "model", "before")
    direct = sampled(server, training("learnt", 1e-2), "train", "direct")
    stock = node("LoraLoaderModelOnly", model=["model", 0], lora_name="learnt.safetensors", strength_model=1.0)
    assert torch.equal(sampled(server, INPUTS | {"lora": stock}, "lora", "loaded"), direct)
    assert torch.equal(sampled(server, INPUTS, "model", "after"), before)
    assert kit.distance(direct, before) > 0.01


def test_any_number_of_streamed_blocks_gives_the_same_file(server):
    files = []
    for swapped in (0, 1, 2, 1024):
        recompute = "every block" if swapped else "no block"
        graph = training(f"swapped {swapped}", 1e-4, blocks_to_swap=swapped, recompute=recompute)
        (name,) = server.run(graph)["train"]["text"]
        files.append(kit.flat(t for key, t in load_file(server.base / "output" / name).items() if "lora_up" in key))
    assert max(kit.distance(other, files[0]) for other in files[1:]) < 0.05  # its 16-bit kernels add in any order
