"""A Flux step equals that of diffusers with PEFT, on the same weights and inputs."""

import dataclasses

import kit
import pytest
import torch
import zoo
from peers import diffusers_flux, diffusers_flux_loss
from safetensors.torch import load_file

RANK = 4
# Layers that both libraries hold in one piece, by diffusers' name.
SAME = {
    "attn.to_out.0": "img_attn.proj",
    "attn.to_add_out": "txt_attn.proj",
    "ff.net.0.proj": "img_mlp.0",
    "ff.net.2": "img_mlp.2",
    "ff_context.net.0.proj": "txt_mlp.0",
    "ff_context.net.2": "txt_mlp.2",
}
# The rest are fused in ComfyUI, which equals diffusers' pieces sharing one `down`.
PIECES = {
    f"double_blocks.{i}.{ours}": [f"transformer_blocks.{i}.{theirs}"] for theirs, ours in SAME.items() for i in (0, 1)
}
for i in (0, 1):
    double, single = f"transformer_blocks.{i}.attn", f"single_transformer_blocks.{i}"
    PIECES[f"double_blocks.{i}.img_attn.qkv"] = [f"{double}.to_{x}" for x in "qkv"]
    PIECES[f"double_blocks.{i}.txt_attn.qkv"] = [f"{double}.add_{x}_proj" for x in "qkv"]
    PIECES[f"single_blocks.{i}.linear1"] = [*(f"{single}.attn.to_{x}" for x in "qkv"), f"{single}.proj_mlp"]
    PIECES[f"single_blocks.{i}.linear2"] = [f"{single}.proj_out"]


@pytest.mark.parametrize("recomputed", [False, True])
def test_loss_and_lora_gradients_equal_diffusers_with_peft(recomputed, device, tmp_path):
    import comfy.sd

    zoo.save("flux", tmp_path / "flux.safetensors")
    with torch.inference_mode():
        model = comfy.sd.load_diffusion_model(str(tmp_path / "flux.safetensors"), {"dtype": torch.float32})
    model.load_device = device
    theirs = diffusers_flux(load_file(tmp_path / "flux.safetensors"), model.model.model_config.unet_config, RANK)

    with kit.trainable(model) as trainable:
        kit.attach(trainable, "LoRA", RANK, 0)
        assert set(map(str, trainable.network.adapters)) == PIECES.keys()
        kit.stir(trainable)
        kit.recompute(trainable, recomputed)
        trainable.network.executor.follow_memory_plan(
            dataclasses.replace(trainable.network.executor.plan.memory, micro_batch=2)
        )
        items = kit.batch(trainable, kit.data("flux", 2))
        loss, ours = kit.gradients(trainable, items)
        adapters = {
            str(part): [p.detach().clone() for p in a.parameters()] for part, a in trainable.network.adapters.items()
        }

    pieces = {path: [theirs.get_submodule(name) for name in PIECES[path]] for path in adapters}
    with torch.no_grad():
        for path, (down, ups) in adapters.items():
            for piece, up in zip(pieces[path], ups.split([p.out_features for p in pieces[path]]), strict=True):
                piece.lora_A.default.weight.copy_(down)
                piece.lora_B.default.weight.copy_(up)
    expected = diffusers_flux_loss(
        theirs,
        torch.cat([(item.sample.latent - 0.1159) * 0.3611 for item in items]),
        torch.cat([item.noise for item in items]),
        torch.tensor([item.sigma for item in items]),
        torch.cat([item.sample.conditioning[0] for item in items]),
        torch.cat([item.sample.conditioning[1]["pooled_output"] for item in items]),
    )
    expected.backward()
    wanted = [
        gradient
        for group in pieces.values()
        for gradient in (
            sum(p.lora_A.default.weight.grad for p in group),
            *(p.lora_B.default.weight.grad for p in group),
        )
    ]
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert kit.distance(ours, kit.flat(wanted)) < 1e-4
