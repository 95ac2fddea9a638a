"""Tiny, random, real VAEs and text encoders for the models that take pictures, video and sound."""

import io
import json
import pkgutil
from contextlib import ExitStack
from functools import cache, partial
from unittest.mock import patch

import comfy.clip_vision
import comfy.memory_management
import comfy.sd
import comfy.supported_models_base
import comfy.taesd.taesd
import sentencepiece
import torch
import zoo

WIDTH = 128  # of every language model here: one head, whose size is fixed
_LANGUAGE_MODEL = {
    "hidden_size": WIDTH,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
}


def _shrunk(stack, path, **sizes):
    kind = pkgutil.resolve_name(path)
    stack.enter_context(patch(path, lambda *args, **kwargs: kind(*args, **kwargs | sizes)))


@torch.inference_mode()
def _vae(path, sizes, metadata=None, parts=(), arguments=()):
    """Through ComfyUI's detection, which is made to build the network at these sizes."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        for part, part_sizes in [*parts, (path, sizes)]:
            if part_sizes:
                _shrunk(stack, part, **part_sizes)
        network = pkgutil.resolve_name(path)(**dict(arguments))
        zoo.fill(network, seed=0)
        weights = network.state_dict()
        for key, tensor in weights.items():
            if "std" in key:
                tensor.fill_(1)
        return comfy.sd.VAE(weights, metadata=metadata, dtype=torch.float32)


@cache
def wan22_vae():
    sizes = {"dim": 4, "dec_dim": 4, "z_dim": 48, "temperal_downsample": [False, True, True]}
    return _vae("comfy.ldm.wan.vae2_2.WanVAE", sizes)


@cache
@torch.inference_mode()
def hunyuan15_vae():
    """ComfyUI tells it by the channels of one layer, and builds it from a configuration of its own."""
    sizes = {"block_out_channels": [64] * 5, "num_res_blocks": 1}
    weights = {"decoder.conv_in.conv.weight": torch.zeros(64, 32, 3, 3, 3)}
    with ExitStack() as stack:
        for part in ("Encoder", "Decoder"):
            _shrunk(stack, f"comfy.ldm.hunyuan_video.vae_refiner.{part}", **sizes)
        vae = comfy.sd.VAE(weights, dtype=torch.float32)
    zoo.fill(vae.first_stage_model, seed=0)
    return vae


@cache
def ltx_vae():
    blocks = [["res_x", 1], ["compress_all", 1], ["compress_all", 1], ["compress_all", 1], ["res_x", 1]]
    config = {"dims": 3, "latent_channels": 128, "blocks": blocks, "patch_size": 4, "norm_layer": "pixel_norm"}
    config |= {"latent_log_var": "uniform", "encoder_base_channels": 8, "decoder_base_channels": 8}
    path = "comfy.ldm.lightricks.vae.causal_video_autoencoder.VideoVAE"
    return _vae(path, {}, {"config": json.dumps({"vae": config})}, arguments={"config": config})


@cache
def ltx_audio_vae():
    sizes = {"double_z": True, "mel_bins": 64, "z_channels": 8, "resolution": 256, "in_channels": 2, "out_ch": 2}
    sizes |= {"ch": 8, "ch_mult": [1, 2, 4], "num_res_blocks": 1, "attn_resolutions": []}
    sizes |= {"mid_block_add_attention": False, "norm_type": "pixel", "causality_axis": "height"}
    vocoder = {"upsample_initial_channel": 64, "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3, 5]]}
    config = {"audio_vae": {"model": {"params": {"ddconfig": sizes}}}, "vocoder": vocoder}
    metadata = {"config": json.dumps(config)}
    return _vae("comfy.ldm.lightricks.vae.audio_vae.AudioVAE", {}, metadata, arguments={"metadata": metadata})


@cache
def h3_vae():
    decoder = "comfy.ldm.minimax.vae.ViT3DDecoder", {"num_layers": 1, "heads": 1}
    sizes = {"ch": 32, "ch_mult": (1, 1, 1, 1, 1, 1), "num_res_blocks": 1}
    return _vae("comfy.ldm.minimax.vae.MiniMaxH3VideoVAE", sizes, parts=[decoder])


@cache
def h3_audio_vae():
    sizes = {"encoder_dim": 2, "latent_dim": 64, "decoder_dim": 128}
    return _vae("comfy.ldm.minimax.audio_vae.MiniMaxH3AudioVAE", sizes)


@cache
def stable_audio_vae():
    """Its encoder draws from the global generator, as the real one does."""
    return _vae("comfy.sd.AudioOobleckVAE", {"channels": 2})


@cache
def ace_step15_vae():
    return _vae("comfy.sd.AudioOobleckVAE", {"channels": 2, "strides": [2, 4, 4, 6, 10]})


@torch.inference_mode()
def _language_model(module, tokenizer, model, name, **sizes):
    module = pkgutil.resolve_name(f"comfy.text_encoders.{module}")
    tower = {"hidden_size": 64, "intermediate_size": 32, "depth": 1, "deepstack_visual_indexes": [0]}
    towers = pkgutil.resolve_name("comfy.text_encoders.qwen3vl:QWEN3VL_VISION")
    with ExitStack() as stack:
        stack.enter_context(patch.object(comfy.memory_management, "aimdo_enabled", False))
        stack.enter_context(patch.dict(towers, dict.fromkeys(towers, tower)))
        older_tower = {"hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "num_layers": 1}
        _shrunk(stack, "comfy.text_encoders.qwen_vl.Qwen2VLVisionTransformer", **older_tower)
        target = comfy.supported_models_base.ClipTarget(getattr(module, tokenizer), getattr(module, model)())
        config = _LANGUAGE_MODEL | sizes
        options = {f"{name}_model_config": config, "_model_config": config, "dtype": torch.float32}
        clip = comfy.sd.CLIP(target, model_options=options, disable_dynamic=True)
    zoo.fill(clip.cond_stage_model, seed=0)
    return clip


qwen_image_clip = cache(partial(_language_model, "qwen_image", "QwenImageTokenizer", "te", "qwen25_7b"))
qwen_image21_clip = cache(
    partial(_language_model, "qwen_image21", "QwenImage21Tokenizer", "te", "qwen3vl_8b", num_hidden_layers=2)
)
h3_clip = cache(partial(_language_model, "minimax", "MiniMaxH3Tokenizer", "te", "qwen3vl_32b"))
anima_clip = cache(partial(_language_model, "anima", "AnimaTokenizer", "te", "qwen3_06b"))
ace_step15_clip = cache(partial(_language_model, "ace15", "ACE15Tokenizer", "te", "qwen3_06b"))
# These give the outputs of layers before the last: twelve side by side, three, and one.
krea2_clip = cache(partial(_language_model, "krea2", "Krea2Tokenizer", "te", "qwen3vl_4b", num_hidden_layers=36))
klein_clip = cache(partial(_language_model, "flux", "KleinTokenizer", "klein_te", "qwen3_4b", num_hidden_layers=28))
z_image_clip = cache(partial(_language_model, "z_image", "ZImageTokenizer", "te", "qwen3_4b", num_hidden_layers=3))


@cache
@torch.inference_mode()
def small_captioner():
    """Krea 2's, too shallow to encode. With its last norm negated it writes words, and not the prompt's line break."""
    clip = _language_model("krea2", "Krea2Tokenizer", "te", "qwen3vl_4b")
    clip.cond_stage_model.qwen3vl_4b.transformer.model.norm.weight.neg_()
    return clip


@cache
def flux3_clip():
    """The model's text width is fixed, so this one's output is repeated to fill it."""
    clip = _language_model("flux", "Flux3Tokenizer", "flux3_te", "qwen3vl_4b", num_hidden_layers=33)
    encode = clip.cond_stage_model.encode_token_weights

    def widened(tokens):
        embedding, *rest = encode(tokens)
        return embedding.repeat(1, 1, 20), *rest

    clip.cond_stage_model.encode_token_weights = widened
    return clip


@cache
def stable_audio_clip():
    module = pkgutil.resolve_name("comfy.text_encoders.sa_t5")
    return zoo._text_encoder(module.SAT5Tokenizer, module.SAT5Model, t5base=zoo.T5 | {"d_model": 768})


@cache
def ace_step_vae():
    return _vae("comfy.ldm.ace.vae.music_dcae_pipeline.MusicDCAE", {})  # at full size


def _tokenizer_data():
    """For a tokenizer that comes in its model's file. This one is made of a few words."""
    words, pieces = ["a cup of coffee, turning", "the quick brown fox jumps over the lazy dog"], io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(words), model_writer=pieces, model_type="char")
    return {"spiece_model": pieces.getvalue()}


@torch.inference_mode()
def gemma3_clip():
    module = pkgutil.resolve_name("comfy.text_encoders.lt")
    tower = pkgutil.resolve_name("comfy.text_encoders.llama:GEMMA3_VISION_CONFIG")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "image_size": 224}
    target = comfy.supported_models_base.ClipTarget(module.Gemma3_12BTokenizer, module.gemma3_te())
    options = {"_model_config": _LANGUAGE_MODEL, "dtype": torch.float32}
    with patch.dict(tower, sizes), patch.object(comfy.memory_management, "aimdo_enabled", False):
        clip = comfy.sd.CLIP(target, tokenizer_data=_tokenizer_data(), model_options=options, disable_dynamic=True)
    zoo.fill(clip.cond_stage_model, seed=0)
    return clip


@cache
@torch.inference_mode()
def ace_step_clip():
    module = pkgutil.resolve_name("comfy.text_encoders.ace")
    target = comfy.supported_models_base.ClipTarget(module.AceT5Tokenizer, module.AceT5Model)
    options = {"_model_config": zoo.T5 | {"vocab_size": 64}, "dtype": torch.float32}
    clip = comfy.sd.CLIP(target, tokenizer_data=_tokenizer_data(), model_options=options)
    zoo.fill(clip.cond_stage_model, seed=0)
    return clip


@cache
@torch.inference_mode()
def qwen_image21_vae():
    network = comfy.taesd.taesd.TAESD(latent_channels=64)
    zoo.fill(network, seed=0)
    network.vae_scale.fill_(1)
    return comfy.sd.VAE(network.state_dict(), metadata={"tae_latent_channels": 64})


@cache
@torch.inference_mode()
def clip_vision(width=1280):
    config = {"hidden_size": width, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    config |= {"hidden_act": "gelu", "image_size": 28, "patch_size": 14, "num_channels": 3, "projection_dim": 8}
    with patch.object(comfy.memory_management, "aimdo_enabled", False):
        vision = comfy.clip_vision.ClipVisionModel(config | {"model_type": "clip_vision_model"})
    zoo.fill(vision.model, seed=0)
    return vision
