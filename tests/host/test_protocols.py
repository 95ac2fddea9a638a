"""The Protocols that stand in for ComfyUI's classes, against ComfyUI's own objects."""

import comfy.clip_vision
import pytest
import torch
from typing_extensions import get_protocol_members, is_protocol

from graft.host import practice, protocols
from graft.practice import WEIGHTS

PROTOCOLS = [value for value in vars(protocols).values() if is_protocol(value)]
SET_BY_THE_CALLER = {"latent_shapes"}
SMALL_CLIP_VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "hidden_act": "gelu",
    "num_attention_heads": 1,
    "num_hidden_layers": 2,
    "num_channels": 3,
    "image_size": 8,
    "patch_size": 4,
    "projection_dim": 8,
    "model_type": "clip_vision_model",
}


@pytest.fixture(scope="module")
def real_objects():
    parts = practice.load(WEIGHTS)
    clip_vision = comfy.clip_vision.ClipVisionModel(SMALL_CLIP_VISION)
    model = parts.model.model
    return {
        protocols.ModelPatcher: [parts.model, parts.clip.patcher, parts.vae.patcher, clip_vision.patcher],
        protocols.Module: [model, parts.clip.cond_stage_model],
        protocols.DiffusionModel: [model],
        protocols.ModelConfig: [model.model_config],
        protocols.ModelSampling: [model.model_sampling],
        protocols.LatentFormat: [model.latent_format],
        protocols.CLIP: [parts.clip],
        protocols.Tokenizer: [parts.clip.tokenizer],
        protocols.TextModel: [parts.clip.cond_stage_model],
        protocols.TextEncoder: [parts.clip.cond_stage_model.clip_l],
        protocols.VAE: [parts.vae],
        protocols.ClipVision: [clip_vision],
        protocols.ClipVisionOutput: [clip_vision.encode_image(torch.zeros(1, 8, 8, 3))],
    }


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_comfyuis_objects_have_every_member_of_their_protocol(protocol, real_objects):
    members = get_protocol_members(protocol) - SET_BY_THE_CALLER
    for real in real_objects[protocol]:
        assert not [name for name in members if not hasattr(real, name)]
