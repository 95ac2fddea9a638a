"""The noise, its levels, and how errors count."""

import math

from ..keys import Keys
from ..noise_levels import levels, take_flux_shift
from ..recipe import Outcome
from .architectures import Architecture

_TIMESTEPS = 1000
_H3_VIDEO_SHIFT = 12
_H3_AUDIO_SHIFT = 3
_LACKING = "Graft's loss lacks this."
_OF_UNETS = (
    "noise_offset noise_offset_random_strength adaptive_noise_scale multires_noise_iterations multires_noise_discount "
    "min_snr_gamma debiased_estimation_loss scale_v_pred_loss_like_noise_pred v_pred_like_loss zero_terminal_snr "
    "v_parameterization v2"
)
_OF_LEVELS = (
    "timestep_sampling discrete_flow_shift training_shift sigmoid_scale weighting_scheme logit_mean logit_std "
    "mode_scale timestep_cutoff timestep_uniform_ratio min_timestep max_timestep preserve_distribution_shape"
)
# By `timestep_sampling`: the models whose own shift by size it is.
_SHIFT_BY_SIZE = {"flux2_shift": "Flux.2", "qwen_shift": "Qwen-Image", "krea2_shift": "Krea 2"}
_LOSS_WEIGHTS = ("sigma_sqrt", "cosmap")


def take_loss(keys: Keys, architecture: Architecture) -> None:
    kind = keys.text("loss_type", "l2")
    keys.map("loss_type", {"loss.loss": {"l2": "MSE", "l1": "L1"}.get(kind, "Huber")})
    if kind not in ("l2", "l1"):
        keys.unsupported("loss_type", "Graft's plain Huber loss is used, which has no schedule.")
    keys.idle("huber_c huber_scale huber_schedule", "Only for the Huber loss")
    keys.refuse("ip_noise_gamma", _LACKING)
    keys.idle("ip_noise_gamma_random_strength")
    keys.copy({"prior_loss_weight": ("loss.regularisation_weight", 1.0)})

    if architecture.is_unet:
        _take_unet_noise(keys)
        _take_prediction(keys)
        keys.map("", levels("even", 1))
        _take_range(keys)
    elif architecture.model == "MiniMax H3":
        _take_h3(keys)
    else:
        _take_flow(keys, architecture)
    keys.harmless("num_timestep_buckets", "Each step draws its noise level by itself")
    keys.idle(f"{_OF_UNETS} {_OF_LEVELS} guidance_scale model_prediction_type", "Not used with this model or setting")


def _take_unet_noise(keys: Keys) -> None:
    keys.copy(
        {
            "noise_offset": ("loss.noise_offset", 0.0),
            "multires_noise_iterations": ("loss.multires_noise_iterations", 0),
            "min_snr_gamma": ("loss.min_snr_gamma", 0.0),
            "debiased_estimation_loss": ("loss.debiased_estimation", False),
        }
    )
    if keys.number("noise_offset"):
        keys.copy({"adaptive_noise_scale": ("loss.adaptive_noise_scale", 0.0)})
        keys.refuse("noise_offset_random_strength", "The offset always has its full strength.")
    if keys.whole("multires_noise_iterations"):
        keys.copy({"multires_noise_discount": ("loss.multires_noise_discount", 0.3)})
    keys.refuse("scale_v_pred_loss_like_noise_pred v_pred_like_loss", _LACKING)


def _take_prediction(keys: Keys) -> None:
    is_v = keys.flag("v_parameterization") or keys.text("architecture").endswith("_v")
    if is_v or keys.flag("zero_terminal_snr"):
        sampling = "v_prediction" if is_v else "eps"
        settings = {"prediction.sampling": sampling, "prediction.zsnr": keys.flag("zero_terminal_snr")}
        keys.map("v_parameterization zero_terminal_snr", settings)
    if keys.flag("v2"):
        keys.judge("v2", Outcome.MISSING, "Check that the checkpoint is your SD2 one. ComfyUI tells its kind itself.")


def _take_range(keys: Keys) -> None:
    for name, setting, neutral in (("min_timestep", "loss.lowest", 0), ("max_timestep", "loss.highest", _TIMESTEPS)):
        if keys.is_off(name, neutral):
            keys.idle(name, "At the value that changes nothing")
        else:
            keys.map(name, {setting: keys.number(name) / _TIMESTEPS})


def _take_flow(keys: Keys, architecture: Architecture) -> None:
    scheme = keys.text("weighting_scheme")
    prediction = keys.text("model_prediction_type", "raw")
    if prediction == "raw":
        keys.judge("model_prediction_type", Outcome.MAPPED, "the model predicts the velocity")
    else:
        keys.unsupported("model_prediction_type", "Graft trains as raw does, which is how the model is sampled.")

    if architecture.model == "SD3.5":
        _take_by_scheme(keys, "training_shift", mean_sign=1)
        # Its script compares clean latents, which weights the velocity's error by sigma², and sigma_sqrt undoes that.
        keys.assume({"weighting_scheme": "uniform"})
        if scheme != "sigma_sqrt":
            keys.unsupported("weighting_scheme", "The levels are drawn alike, but their losses not weighted by sigma².")
    else:
        _take_sampling(keys, architecture)
        if scheme in _LOSS_WEIGHTS and (architecture.is_musubi or architecture.model == "Anima"):
            keys.unsupported("weighting_scheme", "All noise levels count alike.")
    if architecture.is_musubi or architecture.model == "SD3.5":
        _take_flow_range(keys)

    if architecture.model in ("Flux.1", "HunyuanVideo"):
        keys.copy({"guidance_scale": ("loss.guidance", 1.0)})


def _take_h3(keys: Keys) -> None:
    """Its script draws evenly between the two timesteps, and then applies a shift of its own."""
    shift = keys.number("h3_shift_video", _H3_VIDEO_SHIFT)
    if shift <= 0:
        raise keys.error("h3_shift_video", "above 0")
    keys.map("h3_shift_video timestep_sampling", levels("even", shift))
    keys.refuse("h3_shift_audio", "The sound keeps the model's own shift.", neutral=_H3_AUDIO_SHIFT)
    for name, setting, default in (("min_timestep", "loss.lowest", 0), ("max_timestep", "loss.highest", _TIMESTEPS)):
        if not keys.is_off(name, default):
            keys.map(name, {setting: _shifted(_as_level(keys.number(name)), shift)})
    keys.map("h3_guidance_loss_scale", {"loss.distilled_cfg": keys.number("h3_guidance_loss_scale") or 1})


def _take_sampling(keys: Keys, architecture: Architecture) -> None:
    way = keys.text("timestep_sampling")
    spread = keys.number("sigmoid_scale", 1)
    names = "timestep_sampling sigmoid_scale"
    if way == "sigma":
        _take_by_scheme(keys, "discrete_flow_shift", mean_sign=-1)
    elif way == "uniform":
        keys.map("timestep_sampling", levels("even", 1))
    elif way == "sigmoid":
        keys.map(names, levels("logit-normal", 1, spread))
    elif way == "shift":
        keys.map(f"{names} discrete_flow_shift", levels("logit-normal", keys.number("discrete_flow_shift"), spread))
    elif way == "flux_shift":
        take_flux_shift(keys, names, "logit-normal", spread)
    elif way == "nextdit_shift":
        take_flux_shift(keys, "timestep_sampling", "even")
    elif way == "logsnr":
        settings = levels("logit-normal", _exp_of_mean(keys, -1 / 2), keys.number("logit_std", 1) / 2)
        keys.map("timestep_sampling logit_mean logit_std", settings)
    elif way in _SHIFT_BY_SIZE and architecture.model.startswith(_SHIFT_BY_SIZE[way]):
        keys.map(names, levels("logit-normal", 0, spread))
    else:
        keys.unsupported("timestep_sampling", "The noise levels are Graft's usual ones for the model.")


def _take_by_scheme(keys: Keys, shift_key: str, mean_sign: int) -> None:
    """`mean_sign` is -1 where the script's draw picks from a table that starts at pure noise."""
    names = f"timestep_sampling weighting_scheme {shift_key}"
    scheme = keys.text("weighting_scheme")
    shift = keys.number(shift_key, 1)
    if scheme == "logit_normal":
        settings = levels("logit-normal", shift * _exp_of_mean(keys, mean_sign), keys.number("logit_std", 1))
        keys.map(f"{names} logit_mean logit_std", settings)
    else:
        keys.map(names, levels("even", shift))
    if scheme == "mode":
        keys.unsupported("weighting_scheme", "The noise levels are even before their shift.")


def _exp_of_mean(keys: Keys, factor: float) -> float:
    mean = keys.number("logit_mean")
    if abs(mean) > 20:
        raise keys.error("logit_mean", "near 0")
    return math.exp(factor * mean)


def _take_flow_range(keys: Keys) -> None:
    if keys.is_off("min_timestep") and keys.is_off("max_timestep", _TIMESTEPS):
        return
    names = "min_timestep max_timestep"
    if keys.text("timestep_sampling") != "sigma":
        _take_range(keys)
        keys.map("preserve_distribution_shape", {"loss.squeeze_levels": not keys.flag("preserve_distribution_shape")})
        return

    # Here they are places in a shifted table that starts at pure noise.
    shift = keys.number("discrete_flow_shift")
    lowest, highest = (
        1 - _as_level(keys.number(name, default))
        for name, default in (("max_timestep", _TIMESTEPS), ("min_timestep", 0))
    )
    if shift <= 0:
        raise keys.error("discrete_flow_shift", "above 0")
    ends = {"loss.lowest": lowest, "loss.highest": highest}
    keys.map(names, {name: _shifted(level, shift) for name, level in ends.items()})


def _as_level(timestep: float) -> float:
    return min(max(timestep / _TIMESTEPS, 0), 1)


def _shifted(level: float, shift: float) -> float:
    return round(shift * level / (1 + (shift - 1) * level), 4)
