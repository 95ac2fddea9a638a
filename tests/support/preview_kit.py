"""Small models with all that a preview needs, and what ComfyUI's own nodes sample from them.

A test server loads it as a custom node.
"""

from functools import cache
from types import SimpleNamespace

import comfy.sd
import comfy.taesd.taesd
import encoders
import nodes
import torch
import zoo
from safetensors.torch import save_file

t5 = cache(zoo.flux_clip)


@torch.inference_mode()
def qwen_image21_vae():
    network = comfy.taesd.taesd.TAESD(latent_channels=64)
    zoo.fill(network, seed=0)
    return comfy.sd.VAE(network.state_dict(), metadata={"tae_latent_channels": 64})


# For each family: its CLIP, its VAE, its audio VAE, and what its config needs to fit them.
_PARTS = {
    "flux2": (t5, lambda: zoo.taesd(128), None, {}),
    "wan21": (t5, zoo.wan_vae, None, {}),
    "wan22": (t5, encoders.wan22_vae, None, {}),
    "wan22_i2v": (t5, zoo.wan_vae, None, {}),
    "wan21_i2v": (t5, zoo.wan_vae, None, {}),
    "wan_vace": (t5, zoo.wan_vae, None, {}),
    "qwen_image": (encoders.qwen_image_clip, zoo.wan_vae, None, {"joint_attention_dim": encoders.WIDTH}),
    "qwen_image21": (t5, qwen_image21_vae, None, {}),
    "ltxav": (lambda: ltx_clip(), encoders.ltx_vae, encoders.ltx_audio_vae, {}),
    "minimax_h3": (encoders.h3_clip, encoders.h3_vae, encoders.h3_audio_vae, {"text_dim": encoders.WIDTH}),
    "stable_audio": (lambda: t5(768), encoders.stable_audio_vae, None, {}),
    "ace_step15": (encoders.ace_step15_clip, encoders.ace_step15_vae, None, {"text_hidden_dim": encoders.WIDTH}),
}


@cache
def ltx_clip():
    """A T5 that marks its output as LTX-2's own encoder does."""
    clip = zoo.flux_clip()
    encode = clip.cond_stage_model.encode_token_weights
    clip.cond_stage_model.encode_token_weights = lambda tokens: (*encode(tokens), {"unprocessed_ltxav_embeds": True})
    return clip


def parts(family, seed=0, device="cpu"):
    clip, vae, audio_vae, config = _PARTS[family]
    model = zoo.build(family, seed, **config)
    model.load_device = torch.device(device)
    return SimpleNamespace(model=model, clip=clip(), vae=vae(), audio_vae=audio_vae and audio_vae())


def picture(seed, size=32, frames=1):
    return torch.rand(frames, size, size, 3, generator=torch.Generator().manual_seed(seed))


@torch.inference_mode()
def previews(own, **inputs):
    """Through the node, which gets every input as a list. `controls` has a list for each socket."""
    from graft.nodes.previews import PreviewNode

    defaults = {"prompts": "a cat", "width": 32, "height": 32, "steps": 3, "cfg": 2, "seed": 5}
    inputs = (
        {"clip": own.clip, "vae": own.vae, **({"audio_vae": own.audio_vae} if own.audio_vae else {})}
        | defaults
        | inputs
    )
    controls = {f"control_{number}": items for number, items in enumerate(inputs.pop("controls", ()), 1)}
    lists = {name: value if isinstance(value, list) else [value] for name, value in inputs.items()}
    return PreviewNode.execute(controls=controls, **lists)[0]


@torch.inference_mode()
def text(own, prompt):
    return nodes.CLIPTextEncode().encode(own.clip, prompt)[0]


@torch.inference_mode()
def ksampler(model, positive, negative, latent, denoise=1.0, sampler="euler"):
    """With the defaults of `previews`."""
    return nodes.KSampler().sample(model, 5, 3, 2, sampler, "simple", positive, negative, latent, denoise)[0]["samples"]


def load_lora(model, tensors, strength=1):
    return comfy.sd.load_lora_for_models(model, None, tensors, strength, 0)[0]


def flat(samples):
    return torch.cat([stream.flatten() for stream in (samples.unbind() if samples.is_nested else [samples])])


def watch_latents(monkeypatch):
    """A list that gets the latents of each round of previews."""
    from graft.sampling import previews as module

    rounds, decode = [], module.decode
    monkeypatch.setattr(module, "decode", lambda own, latents: rounds.append(latents) or decode(own, latents))
    return rounds


def watch_comparison(monkeypatch):
    """A list that gets the latents of each of Compare Checkpoints' columns."""
    from graft.runs import compare

    columns, cells = [], compare._cells
    monkeypatch.setattr(compare, "_cells", lambda *arguments: columns.append(arguments[2]) or cells(*arguments))
    return columns


def lightning_lora(model, path, seed=0):
    """Writes a file with the kinds of key that lightx2v's have, and returns its tensors."""
    generator = torch.Generator().manual_seed(seed)

    def small(*shape):
        return 0.05 * torch.randn(shape, generator=generator)

    tensors = {}
    for key, weight in model.model.state_dict().items():
        stem, _, kind = key.rpartition(".")
        if not key.startswith("diffusion_model."):
            continue
        if kind == "bias":
            tensors[f"{stem}.diff_b"] = small(*weight.shape)
        elif kind == "modulation":
            tensors[f"{stem}.diff_m"] = small(*weight.shape)  # which Load LoRA skips
        elif kind == "weight" and weight.ndim == 2 and "head" not in stem:
            tensors[f"{stem}.lora_down.weight"] = small(4, weight.shape[1])
            tensors[f"{stem}.lora_up.weight"] = small(weight.shape[0], 4)
            tensors[f"{stem}.alpha"] = torch.tensor(8.0)
        elif kind == "weight":
            tensors[f"{stem}.diff"] = small(*weight.shape)
    save_file(tensors, path)
    return tensors


class PreviewParts:
    FUNCTION, RETURN_TYPES, CATEGORY = "load", ("MODEL", "CLIP", "VAE", "VAE", "LATENT", "CONDITIONING"), "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"family": (list(_PARTS),), "weights": ("INT", {"default": 0})}}

    def load(self, family, weights):
        """The last two are a sample to train on."""
        own = parts(family, weights)
        latent = {"samples": zoo.latent(family, 0)}
        return own.model, own.clip, own.vae, own.audio_vae, latent, text(own, "a cat")


NODE_CLASS_MAPPINGS = {"PreviewParts": PreviewParts}
