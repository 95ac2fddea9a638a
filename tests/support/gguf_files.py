"""Writes real GGUF files of small models, and loads them with ComfyUI-GGUF or with its imitation."""

import contextlib
import uuid
from functools import cache
from pathlib import Path
from unittest.mock import patch

import comfy.sd
import folder_paths
import numpy as np
import packs
import pytest
import torch
import zoo
from safetensors.torch import save_file
from zoo_families import FILE_CONFIGS

gguf = pytest.importorskip("gguf")
import gguf_imitation  # noqa: E402

Kind = gguf.GGMLQuantizationType
WIDTH = 256  # a K-quant's block
# The package only reads these. Each has the byte offsets of a block's fp16 scale and, if it has one, its minimum.
READ_ONLY = {
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q4_K": (0, 2),
    "Q5_K": (0, 2),
    "Q6_K": (208,),
    "IQ4_NL": (0,),
    "IQ4_XS": (0,),
}


def _can_write(kind):
    try:
        gguf.quantize(np.ones((1, WIDTH), np.float32), kind)
    except NotImplementedError:
        return False
    return True


WRITTEN = [kind.name for kind in Kind if _can_write(kind)]


def _random_blocks(shape, kind, rng):
    """Any codes are valid. The scales are fitted so that the values are centred, and as large as a weight's."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (shape[0] * shape[1] // values, size), np.uint8)

    def with_scales(*scales):
        for offset, scale in zip(READ_ONLY[kind.name], scales, strict=False):
            blocks[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
        return gguf.dequantize(blocks, kind)

    minimum = 0 if len(READ_ONLY[kind.name]) == 1 else -with_scales(1, 0).mean() / with_scales(0, 1).mean()
    scale = shape[1] ** -0.5 / with_scales(1, minimum).std()
    with_scales(scale, scale * minimum)
    return blocks.reshape(shape[0], -1)


def write(path, architecture, weights, kind, rename=lambda key: key):
    """Matrices of whole blocks are quantised. Returns the fp32 values that the file stands for."""
    writer, dense, rng = gguf.GGUFWriter(path, architecture), {}, np.random.default_rng(0)
    for key, tensor in weights.items():
        values, own = tensor.float().numpy(), Kind[kind]
        if tensor.ndim != 2 or tensor.shape[1] % WIDTH:
            own = Kind.F16 if tensor.ndim == 2 else Kind.F32
        data = _random_blocks(values.shape, own, rng) if own.name in READ_ONLY else gguf.quantize(values, own)
        dense[key] = torch.from_numpy(gguf.dequantize(data, own).copy())
        writer.add_tensor(rename(key), data, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return dense


def _new_file(kind, suffix):
    """Under a new name each time, since a loaded file stays mapped."""
    folder = Path(folder_paths.get_folder_paths(kind)[0])
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{uuid.uuid4().hex}.{suffix}"


_MODELS = {
    "flux": (
        "flux",
        {**FILE_CONFIGS["flux"], "hidden_size": WIDTH, "num_heads": 2, "depth": 1},
        {"context_in_dim": WIDTH, "vec_in_dim": zoo.CLIP_WIDTH},
    ),
    "wan21": ("wan", {"dim": WIDTH, "num_heads": 2, "ffn_dim": 2 * WIDTH, "freq_dim": 256}, {"text_dim": 4096}),
}


@cache
def _weights(family):
    _, sizes, text = _MODELS[family]
    return zoo.build(family, **sizes, **text).model.diffusion_model.state_dict()


def write_model(path, family, kind):
    return write(path, _MODELS[family][0], _weights(family), kind)


def _as_loaded(network, dense):
    """ComfyUI-GGUF dequantises in fp16 unless told otherwise, so the model that people sample with is that rounded."""
    rounded = dict(dense)
    for path, module in network.named_modules():
        if hasattr(module, "get_weight") and module.weight is not None:
            rounded[key := f"{path}.weight"] = module.get_weight(module.weight, torch.float32).as_subclass(torch.Tensor)
            assert (rounded[key] - dense[key]).norm() < 2 * torch.finfo(torch.float16).eps * dense[key].norm()
    return rounded


@torch.inference_mode()
def model(family, kind, loader):
    """The MODEL, and its dequantised twin. With the loader "real, fp32", the twin has the `gguf` package's values."""
    dense = write_model(path := _new_file("diffusion_models", "gguf"), family, kind)
    load = gguf_imitation if loader == "imitation" else packs.nodes("ComfyUI-GGUF")["UnetLoaderGGUFAdvanced"]()
    (loaded,) = load.load_unet(path.name, dequant_dtype="float32" if loader == "real, fp32" else "default")
    if loader == "real":
        dense = _as_loaded(loaded.model.diffusion_model, dense)
    return loaded, comfy.sd.load_diffusion_model_state_dict(dense, {"dtype": torch.float32})


def imitated(architecture, weights, kind):
    """A MODEL of these weights, and the fp32 values that it holds."""
    dense = write(path := _new_file("diffusion_models", "gguf"), architecture, weights, kind)
    return gguf_imitation.load_unet(path.name)[0], dense


def inputs(family):
    """A LATENT and a CONDITIONING for it."""
    conditioning = zoo.conditioning(family, 0, width={"flux": WIDTH, "wan21": 4096}[family])
    conditioning[0][1]["pooled_output"] = conditioning[0][0][:, 0, : zoo.CLIP_WIDTH]
    return {"samples": zoo.latent(family, 0)}, conditioning


_T5 = {"d_model": WIDTH, "d_ff": WIDTH, "d_kv": 64, "num_heads": 4, "num_layers": 2}
_T5_LAYERS = {
    "0.SelfAttention.relative_attention_bias": "attn_rel_b",
    **{f"0.SelfAttention.{name}": f"attn_{name}" for name in "qkvo"},
    "0.layer_norm": "attn_norm",
    "1.DenseReluDense.wi_0": "ffn_gate",
    "1.DenseReluDense.wi_1": "ffn_up",
    "1.DenseReluDense.wo": "ffn_down",
    "1.layer_norm": "ffn_norm",
}


def _llama_cpp_name(key):
    if ".block." not in key:
        return "token_embd.weight" if key == "shared.weight" else "enc.output_norm.weight"
    block, _, layer = key.removeprefix("encoder.block.").removesuffix(".weight").partition(".layer.")
    return f"enc.blk.{block}.{_T5_LAYERS[layer]}.weight"


@contextlib.contextmanager
def _small_encoders():
    """No file says how large these encoders are, and ComfyUI would build them at full size."""
    build = comfy.sd.CLIP
    sizes = {"clip_l_model_config": zoo.CLIP, "t5xxl_model_config": _T5, "dtype": torch.float32}

    def small(*args, model_options, **options):
        clip = build(*args, model_options=model_options | sizes, **options)
        clip.tokenizer.t5xxl.min_length = 16
        return clip

    with patch.object(comfy.sd, "CLIP", small):
        yield


@torch.inference_mode()
def clip(kind, loader):
    """Flux's CLIP with T5 from a GGUF file, and its twin."""
    load = packs.nodes("ComfyUI-GGUF")["DualCLIPLoaderGGUF"]() if loader == "real" else gguf_imitation
    whole = zoo.flux_clip(**_T5)  # ComfyUI collects garbage at each load while a network outlives its CLIP
    source = whole.cond_stage_model
    clip_l, t5 = source.clip_l.transformer.state_dict(), source.t5xxl.transformer.state_dict()
    names = {_llama_cpp_name(key): key for key in t5}
    save_file(clip_l, first := _new_file("text_encoders", "safetensors"))
    dense = write(second := _new_file("text_encoders", "gguf"), "t5encoder", t5, kind, _llama_cpp_name)
    with _small_encoders():
        (loaded,) = load.load_clip(first.name, second.name, "flux", *([] if loader == "real" else [names]))
        if loader == "real":
            dense = _as_loaded(loaded.cond_stage_model.t5xxl.transformer, dense)
        twin = comfy.sd.load_text_encoder_state_dicts(
            [clip_l, dense], folder_paths.get_folder_paths("embeddings"), comfy.sd.CLIPType.FLUX, model_options={}
        )
    return loaded, twin
