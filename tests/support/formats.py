"""A small Flux file in each of the formats that people have, loaded by ComfyUI's own loader."""

import json
from functools import cache

import comfy.quant_ops
import comfy.sd
import torch
import zoo
from zoo_families import FILE_CONFIGS

from graft.dataset.data import Data
from graft.host.encoding.latents import examples_from_latents

QUANTISED = {
    "scaled fp8": ("float8_e4m3fn", {"scale": "recalculate"}, {}),
    "scaled fp8 e5m2": ("float8_e5m2", {"scale": "recalculate"}, {}),
    "int8": ("int8_tensorwise", {"per_channel": True}, {}),
    "rotated int8": ("int8_tensorwise", {"per_channel": True, "convrot": True}, {"convrot": True}),
    "nvfp4": ("nvfp4", {}, {}),
    "mxfp8": ("mxfp8", {}, {}),
    "int4": ("convrot_w4a4", {}, {}),
}
PLAIN = {"fp16": torch.float16, "bf16": torch.bfloat16, "plain fp8": torch.float8_e4m3fn}
NAMES = [*PLAIN, *QUANTISED, "GGUF"]


@cache
def _weights():
    config = {**FILE_CONFIGS["flux"], "hidden_size": 256, "num_heads": 2}
    return zoo.build("flux", **config).model.diffusion_model.state_dict()


@torch.inference_mode()
def load(name, device="cpu"):
    """The MODEL, and an fp32 MODEL of the values that its weights stand for."""
    file, dense, options = dict(_weights()), dict(_weights()), {}
    linear = [key for key, value in file.items() if "_blocks." in key and value.ndim == 2]
    if name in PLAIN:
        file = {key: value.to(PLAIN[name]) for key, value in file.items()}
        dense, options = {key: value.float() for key, value in file.items()}, {"dtype": PLAIN[name]}
    elif name in QUANTISED:
        algorithm, arguments, notes = QUANTISED[name]
        layout = comfy.quant_ops.QUANT_ALGOS[algorithm]["comfy_tensor_layout"]
        for key in linear:
            weight = comfy.quant_ops.QuantizedTensor.from_float(file[key], layout, **arguments)
            file |= weight.state_dict(key)
            dense[key] = weight.dequantize()
            text = json.dumps({"format": algorithm, **notes}).encode()
            file[key.replace("weight", "comfy_quant")] = torch.tensor(list(text), dtype=torch.uint8)
            if name == "nvfp4":
                file[key.replace("weight", "pre_quant_scale")] = scale = torch.linspace(0.5, 1.5, weight.shape[1])
                dense[key] = dense[key] * scale
    if name == "GGUF":
        import gguf_files

        model, dense = gguf_files.imitated("flux", file, "Q8_0")
    else:
        model = comfy.sd.load_diffusion_model_state_dict(file, options)
    reference = comfy.sd.load_diffusion_model_state_dict(dense, {"dtype": torch.float32})
    model.load_device = reference.load_device = torch.device(device)
    return model, reference


def data():
    text = zoo.conditioning("flux", 0, width=_weights()["txt_in.weight"].shape[1])
    return Data(tuple(examples_from_latents([{"samples": zoo.latent("flux", 0)}], [text], "train")))
