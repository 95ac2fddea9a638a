"""Translates a file of kohya_ss into the arguments that it would give sd-scripts."""

from ..keys import Keys
from ..recipe import Outcome
from .arguments import split_command_line

# What its fields hold at first, where that is not sd-scripts' own default.
_DEFAULTS = {
    "LoRA_type": "Standard",
    "learning_rate": 1e-4,
    "unet_lr": 1e-4,
    "text_encoder_lr": 1e-4,
    "lr_scheduler": "cosine",
    "lr_warmup": 10,
    "network_dim": 8,
    "conv_dim": 1,
    "conv_alpha": 1,
    "max_resolution": "512,512",
    "enable_bucket": True,
    "bucket_no_upscale": True,
    "max_bucket_reso": 2048,
    "caption_extension": ".txt",
    "save_every_n_epochs": 1,
    "noise_offset_type": "Original",
}
_RENAMED = {
    "optimizer": "optimizer_type",
    "max_resolution": "resolution",
    "lora_network_weights": "network_weights",
    "lowvram": "lowram",
    "LyCORIS_preset": "preset",
    "constrain": "constraint",
}

# In the order in which it looks at them: the box to tick, the architecture, and the prefix of that one's own fields.
_ARCHITECTURES = [
    ("sdxl", "sdxl", "sdxl_"),
    ("flux1_checkbox", "flux1", "flux1_"),
    ("sd3_checkbox", "sd3", "sd3_"),
    ("hunyuan_image_checkbox", "hunyuan_image", "hunyuan_"),
    ("anima_checkbox", "anima", "anima_"),
    ("lumina_checkbox", "lumina", "lumina_"),
]
_FIELDS_WITHOUT_PREFIX = {
    "flux1": "model_type ae clip_l t5xxl discrete_flow_shift model_prediction_type timestep_sampling split_mode "
    "t5xxl_max_token_length guidance_scale apply_t5_attn_mask",
    "sd3": "clip_g clip_g_dropout_rate logit_mean logit_std mode_scale pos_emb_random_crop_rate weighting_scheme",
}
_NOISE_FIELDS = {
    "Original": "noise_offset noise_offset_random_strength adaptive_noise_scale",
    "Multires": "multires_noise_iterations multires_noise_discount",
}

_DROPOUTS = "rank_dropout module_dropout"
_BY_BLOCK = (
    "down_lr_weight mid_lr_weight up_lr_weight block_lr_zero_threshold block_dims block_alphas conv_block_dims "
    f"conv_block_alphas {_DROPOUTS}"
)
_CONV = "conv_dim conv_alpha"
_LYCORIS = f"preset {_CONV} use_tucker {_DROPOUTS} train_norm"
_DECOMPOSED = f"{_LYCORIS} bypass_mode dora_wd use_scalar"
_FLUX = (
    "img_attn_dim img_mlp_dim img_mod_dim single_dim txt_attn_dim txt_mlp_dim txt_mod_dim single_mod_dim in_dims "
    f"train_double_block_indices train_single_block_indices split_qkv train_t5xxl train_lora_ggpo {_DROPOUTS}"
)
# By `LoRA_type`: the module, LyCORIS's algorithm, and the fields that are passed to it.
_NETWORKS = {
    "Standard": ("networks.lora", "", _BY_BLOCK),
    "Kohya LoCon": ("networks.lora", "", f"{_BY_BLOCK} {_CONV}"),
    "Kohya LoHa": ("networks.loha", "", f"{_CONV} use_tucker {_DROPOUTS}"),
    "Kohya LoKr": ("networks.lokr", "", f"{_CONV} use_tucker factor {_DROPOUTS}"),
    "Kohya DyLoRA": ("networks.dylora", "", f"{_BY_BLOCK} {_CONV}"),
    "LoRA-FA": ("networks.lora_fa", "", _BY_BLOCK),
    "Flux1": ("networks.lora_flux", "", _FLUX),
    "Flux1 OFT": ("networks.oft_flux", "", ""),
    "HunyuanImage-2.1": ("networks.lora_hunyuan_image", "", _DROPOUTS),
    "Anima": ("networks.lora_anima", "", _DROPOUTS),
    "Lumina": ("networks.lora_lumina", "", _DROPOUTS),
    "LoCon": ("lycoris.kohya", "locon", _DECOMPOSED),
    "LyCORIS/LoCon": ("lycoris.kohya", "locon", _DECOMPOSED),
    "LyCORIS/LoHa": ("lycoris.kohya", "loha", _DECOMPOSED),
    "LyCORIS/LoKr": ("lycoris.kohya", "lokr", f"{_DECOMPOSED} factor use_cp decompose_both"),
    "LyCORIS/BOFT": ("lycoris.kohya", "boft", _LYCORIS),
    "LyCORIS/Diag-OFT": ("lycoris.kohya", "diag-oft", f"{_LYCORIS} constraint rescaled"),
    "LyCORIS/DyLoRA": ("lycoris.kohya", "dylora", _LYCORIS),
    "LyCORIS/GLoRA": ("lycoris.kohya", "glora", _LYCORIS),
    "LyCORIS/iA3": ("lycoris.kohya", "ia3", f"preset {_CONV}"),
    "LyCORIS/Native Fine-Tuning": ("lycoris.kohya", "full", f"preset {_DROPOUTS} train_norm"),
}
_OF_EVERY_NETWORK = "loraplus_lr_ratio loraplus_unet_lr_ratio loraplus_text_encoder_lr_ratio"
_NETWORK_FIELDS = (
    " ".join(fields for _, _, fields in _NETWORKS.values())
    + " unit train_on_input enable_all_linear ggpo_beta ggpo_sigma train_blocks rank_dropout_scale"
)
_NEVER_PASSED = (
    "model_list save_as_bool no_token_padding stop_text_encoder_training stop_text_encoder_training_pct headless "
    "print_only file_path"
)


def translate(keys: Keys) -> None:
    keys.recipe.trainer = "kohya_ss"
    keys.assume(_DEFAULTS)
    for old, new in _RENAMED.items():
        keys.rename(old, new)
    keys.discard(_NEVER_PASSED, "It does not pass these on")
    _translate_architecture(keys)
    _translate_network(keys)
    if keys.raw("lr_scheduler_num_cycles") == "":  # which it takes for one in each epoch
        keys.change("lr_scheduler_num_cycles", keys.whole("epoch", 1))
    for name in keys.names():  # it leaves out every field that is 0 or off, so that sd-scripts' default counts
        if "." not in name and keys.is_off(name):
            keys.change(name, None)

    _translate_length(keys)
    _translate_rates(keys)
    kind = keys.text("noise_offset_type")
    keys.judge("noise_offset_type", Outcome.MAPPED, "it decides which noise keys count")
    for other, fields in _NOISE_FIELDS.items():
        if other != kind:
            keys.discard(fields, "For another noise_offset_type")
    keys.derive("prompt_lines", keys.text("sample_prompts").splitlines(), "sample_prompts")
    keys.change("sample_prompts", None)
    split_command_line(keys, "additional_parameters")


def _translate_architecture(keys: Keys) -> None:
    box, chosen, _ = next((row for row in _ARCHITECTURES if keys.flag(row[0])), ("", "sd1", ""))
    keys.derive("architecture", chosen, box)
    for name, fields in _FIELDS_WITHOUT_PREFIX.items():
        if name != chosen:
            keys.discard(fields, "For other models")

    for box, name, prefix in _ARCHITECTURES:
        keys.discard(box, "For other models")
        for field in keys.names():
            if field.startswith(prefix) and name == chosen:
                keys.rename(field, field.removeprefix(prefix).removeprefix("image_"))
            elif field.startswith(prefix):
                keys.discard(field, "For other models")


def _translate_network(keys: Keys) -> None:
    kind = keys.text("LoRA_type", "Standard")
    module, algorithm, fields = _NETWORKS.get(kind, (kind, "", ""))
    keys.derive("network_module", module, "LoRA_type")
    if algorithm:
        keys.derive("network_args.algo", algorithm, "LoRA_type")
    if kind == "Flux1" and keys.flag("split_mode"):
        keys.derive("network_args.train_blocks", "single", "split_mode")
    for field in f"{fields} {_OF_EVERY_NETWORK}".split():
        keys.rename(field, f"network_args.{field}")
    if kind == "LyCORIS/LoKr":  # it passes both even when they are off, and each then takes effect
        keys.assume({"network_args.use_cp": False, "network_args.decompose_both": False})
    keys.discard(_NETWORK_FIELDS, "Not used with this LoRA_type")


def _translate_length(keys: Keys) -> None:
    """Files from before it had `max_train_steps` take their length from `epoch`, as they did then."""
    if "max_train_steps" in keys or "max_train_epochs" in keys:
        keys.discard("epoch", "Another key takes its place")
    else:
        keys.rename("epoch", "max_train_epochs")

    if "lr_warmup_steps" in keys:
        keys.discard("lr_warmup", "Another key takes its place")
    else:
        keys.change("lr_warmup", min(keys.number("lr_warmup"), 99.99) / 100)
        keys.rename("lr_warmup", "lr_warmup_steps")


def _translate_rates(keys: Keys) -> None:
    """A rate of 0 beside another that is not means that this part is not trained."""
    if "unet_lr" in keys and "text_encoder_lr" not in keys:
        keys.derive("network_train_unet_only", True, "text_encoder_lr")
    elif "text_encoder_lr" in keys and "unet_lr" not in keys:
        keys.derive("network_train_text_encoder_only", True, "unet_lr")
