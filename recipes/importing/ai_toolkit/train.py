"""ai-toolkit's `train` section."""

import math
from dataclasses import replace

from .. import optimizers
from ..keys import Keys
from ..noise_levels import FLUX_MODELS, levels, take_flux_shift
from ..optimizers import Optimizer, take_optimizer
from ..reasons import CACHING, MEMORY, PRECISION, SPEED
from .models import BY_SIZE, Architecture


def _with_its_epsilon(optimizer: Optimizer) -> Optimizer:
    return replace(optimizer, arguments={**optimizer.arguments, "eps": 1e-6})


_OPTIMIZERS = {
    "adamw": _with_its_epsilon(optimizers.ADAMW),
    "adamw8bit": _with_its_epsilon(optimizers.ADAMW_8BIT),
    "prodigy": _with_its_epsilon(optimizers.PRODIGY),
    "dadaptation": _with_its_epsilon(optimizers.DADAPT_ADAM),
    "adafactor": optimizers.ADAFACTOR,
    "lion": optimizers.LION,
}
_ESTIMATING = ("prodigy", "dadaptation")
_LOWEST_ESTIMATED_RATE = 0.1  # a lower one becomes 1
_LAST_TIMESTEP = 999
_SHIFTED = ("shift", "flux_shift", "lumina2_shift")

_LACKING = "Graft's loss lacks this."
_OFF_AT_0 = (
    "train_turbo snr_gamma learnable_snr_gos weight_jitter merge_network_on_save free_u adapter_assist_name_or_path "
    "random_noise_multiplier random_noise_shift do_signal_correction_noise do_batch_noise_correction "
    "do_signal_amplification adaptive_scaling_factor prompt_dropout_prob match_noise_norm short_and_long_captions "
    "blank_prompt_preservation standardize_images dynamic_noise_offset do_cfg do_random_cfg correct_pred_norm "
    "t0_loss_target do_fft_loss prompt_saturation_chance do_prior_divergence target_norm_std first_timestep_chance "
    "do_paramiter_swapping latent_feature_extractor_path diffusion_feature_extractor_path force_consistent_noise "
    "blended_blur_noise do_guidance_loss_cfg_zero do_differential_guidance do_blank_stabilization max_loss start_step "
    "unconditional_prompt ema_config.use_feedback"
)
_OFF_AT_1 = (
    "noise_multiplier target_noise_multiplier img_multiplier noisy_latent_multiplier pred_scaler audio_loss_multiplier "
    "optimal_noise_pairing_samples ema_config.param_multiplier"
)
_WITH_ANOTHER_KEY = (
    "unet_lr text_encoder_lr refiner_lr embedding_lr adapter_lr train_refiner differential_guidance_scale "
    "guidance_loss_target diff_output_preservation_multiplier diff_output_preservation_class "
    "blank_prompt_preservation_multiplier inverted_mask_prior_multiplier ema_config.ema_decay ema_config.feedback_rate "
    "switch_boundary_every timestep_type linear_timesteps linear_timesteps2 cfg_scale bypass_guidance_embedding"
)


def take_training(job: Keys, architecture: Architecture) -> None:
    keys = job.within("train")
    _take_length(keys)
    _take_optimizer(keys)
    _take_schedule(keys)
    _take_loss(keys, architecture)
    _take_guidance(keys, architecture)
    if architecture.is_unet:
        keys.map("noise_scheduler", levels("even", 1))
    else:
        _take_flow_levels(keys, architecture)
    _take_range(keys, architecture)

    keys.refuse(_OFF_AT_0, _LACKING)
    keys.refuse(_OFF_AT_1, _LACKING, neutral=1)
    keys.refuse("train_unet", "The model's adapter is trained too.", neutral=1)
    keys.refuse("content_or_style", "Use shift in Loss Settings.", neutral="balanced")
    keys.refuse("loss_target", _LACKING, neutral="noise")
    keys.refuse("guidance_loss_schedule", _LACKING, neutral="constant")
    keys.refuse("num_train_timesteps", _LACKING, neutral=1000)
    keys.idle(_WITH_ANOTHER_KEY, "Not used with these settings")
    keys.automatic("gradient_checkpointing single_item_batching", MEMORY)
    keys.automatic("dtype", PRECISION)
    keys.automatic("xformers sdp attention_backend", SPEED)
    keys.automatic("cache_text_embeddings unload_text_encoder", CACHING)


def _take_length(keys: Keys) -> None:
    keys.copy({"batch_size": ("train.batch_size", 1), "gradient_accumulation": ("optimizer.accumulation", 1)})
    steps = keys.whole("steps", 1000)
    batches = keys.whole("gradient_accumulation_steps", 1)
    if batches > 1:  # which its `steps` count
        steps = math.ceil(steps / batches)
        keys.map("gradient_accumulation_steps", {"optimizer.accumulation": batches})
    else:
        keys.refuse("gradient_accumulation_steps", "Each batch is a step.", neutral=1)
    if "low_noise_model" in keys.recipe.model.loaders:
        steps = math.ceil(steps / 2)
        keys.automatic("switch_boundary_every", "The experts train one after the other, each for half of the steps")
    keys.map("steps", {"train.steps": steps})


def _take_optimizer(keys: Keys) -> None:
    """A network's text encoder has `lr` too, whatever `text_encoder_lr` is."""
    name = keys.text("optimizer", "adamw").lower()
    rate = keys.number("lr", 1e-6)
    rate = 1.0 if name in _ESTIMATING and rate < _LOWEST_ESTIMATED_RATE else rate
    keys.map("lr", {"train.learning_rate": rate})
    if keys.flag("train_text_encoder"):
        keys.map("train_text_encoder", {"text.adapter_learning_rate": rate})
    keys.idle("train_text_encoder")
    take_optimizer(keys, "optimizer", _OPTIMIZERS.get(name), keys.within("optimizer_params"))

    if name == "adafactor":
        keys.map("", {"optimizer.clip_norm": 0})
        keys.idle("max_grad_norm", "Not used with these settings")
    else:
        keys.copy({"max_grad_norm": ("optimizer.clip_norm", 1.0)})

    ema = keys.within("ema_config")
    if ema.flag("use_ema"):
        ema.map("use_ema ema_decay", {"optimizer.ema": ema.number("ema_decay", 0.999), "optimizer.ema_warmup": False})
    else:
        ema.map("use_ema", {"optimizer.ema": 0})


def _take_schedule(keys: Keys) -> None:
    name = keys.text("lr_scheduler", "constant")
    parameters = keys.within("lr_scheduler_params")
    if name in ("cosine", "cosine_with_restarts"):  # whose one cycle is as long as the run
        keys.map("lr_scheduler", {"optimizer.schedule": "cosine"})
        rate = keys.number("lr", 1e-6)
        if parameters.number("eta_min") and rate:
            parameters.map("eta_min", {"optimizer.min_lr_ratio": parameters.number("eta_min") / rate})
        parameters.idle("eta_min")
    elif name in ("constant", "constant_with_warmup"):
        keys.map("lr_scheduler", {"optimizer.schedule": "constant"})
    else:
        keys.unsupported("lr_scheduler", "Graft lacks this schedule, so the rate is constant.")
    if name == "constant_with_warmup":
        parameters.copy({"num_warmup_steps": ("optimizer.warmup_steps", 1000)})


def _take_loss(keys: Keys, architecture: Architecture) -> None:
    kind = {"mse": "MSE", "mae": "L1"}.get(keys.text("loss_type", "mse"))
    if kind:
        keys.map("loss_type", {"loss.loss": kind})
    else:
        keys.unsupported("loss_type", "Graft lacks this loss, so it is MSE.")
    keys.copy({"noise_offset": ("loss.noise_offset", 0.0), "reg_weight": ("loss.regularisation_weight", 1.0)})
    if architecture.is_unet:
        keys.copy({"min_snr_gamma": ("loss.min_snr_gamma", 0.0)})
    else:
        keys.refuse("min_snr_gamma", "All noise levels count alike.")

    if keys.flag("inverted_mask_prior"):
        weight = keys.number("inverted_mask_prior_multiplier", 0.5)
        keys.map("inverted_mask_prior inverted_mask_prior_multiplier", {"loss.preserve_outside_mask": weight})
    if keys.flag("diff_output_preservation"):
        weight = keys.number("diff_output_preservation_multiplier", 1)
        keys.map("diff_output_preservation diff_output_preservation_multiplier", {"loss.preservation_weight": weight})
        loads = [name.removesuffix(".folder") for name in keys.recipe.settings if name.endswith(".folder")]
        words = keys.text("diff_output_preservation_class")
        keys.map("diff_output_preservation_class", {f"{load}.class_words": words for load in loads})
    keys.idle("inverted_mask_prior diff_output_preservation")


def _take_guidance(keys: Keys, architecture: Architecture) -> None:
    if keys.flag("do_guidance_loss"):
        targets = keys.numbers("guidance_loss_target") or [3]
        difference = "That is the middle of its range, for every step." if len(targets) > 1 else ""
        settings = {"loss.distilled_cfg": sum(targets) / len(targets)}
        keys.map("do_guidance_loss guidance_loss_target", settings, difference)
    else:
        keys.map("", {"loss.distilled_cfg": 1} if architecture.model == "MiniMax H3" else {})  # Graft's is on there
        keys.idle("do_guidance_loss")

    if architecture.model not in FLUX_MODELS:
        return
    if keys.flag("bypass_guidance_embedding"):
        keys.map("bypass_guidance_embedding", {"loss.bypass_guidance": True})
    elif not keys.flag("do_guidance_loss"):
        keys.copy({"cfg_scale": ("loss.guidance", 1.0)})


def _take_flow_levels(keys: Keys, architecture: Architecture) -> None:
    keys.assume({"noise_scheduler": "flowmatch", "timestep_type": "sigmoid"})
    keys.automatic("noise_scheduler", "The model's own kind of noise is used")
    kind = keys.text("timestep_type", "sigmoid")
    bell = next((name for name in ("linear_timesteps", "linear_timesteps2") if keys.flag(name)), "")
    if bell:
        keys.map(bell, levels("logit-normal", 1, 1.2), "Levels are drawn along a curve like that of its loss weights.")
    elif kind == "sigmoid":
        keys.map("timestep_type", levels("logit-normal", 1, 1))
    elif kind == "linear":
        keys.map("timestep_type", levels("even", 1))
    elif kind == "weighted":
        keys.map(
            "timestep_type", levels("weighted", 1), "Levels are drawn along a curve like that of its loss weights."
        )
    elif kind not in _SHIFTED:
        keys.unsupported("timestep_type", "The noise levels are Graft's usual ones for the model.")
    elif architecture.shift is None:
        keys.map("timestep_type", levels("even", BY_SIZE), "The shift is Graft's for this model, which may differ.")
    elif architecture.model in FLUX_MODELS:
        take_flux_shift(keys, "timestep_type", "even")
    else:
        keys.map("timestep_type", levels("even", architecture.shift))


def _take_range(keys: Keys, architecture: Architecture) -> None:
    """Its ends are places in a table that starts at pure noise."""
    is_even = architecture.is_unet or keys.text("timestep_type") in ("linear", "weighted")
    for name, setting, neutral in (
        ("min_denoising_steps", "loss.highest", 0),
        ("max_denoising_steps", "loss.lowest", _LAST_TIMESTEP),
    ):
        place = min(keys.number(name, neutral), _LAST_TIMESTEP)
        if place == neutral:
            keys.idle(name, "At the value that changes nothing")
        elif is_even:
            keys.map(name, {setting: round(1 - place / (_LAST_TIMESTEP + 1), 4)})
        else:
            keys.unsupported(name, "Set lowest and highest in Loss Settings.")
