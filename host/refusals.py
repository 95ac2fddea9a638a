"""The models that ComfyUI loads and Graft cannot train, each with its reason.

Classes are named and not imported, since only some versions of ComfyUI have them. A subclass shares its parent's
reason.
"""

from collections.abc import Mapping

from .protocols import ModelPatcher

_NO_NOISE = "maps one picture to another without noise, so it has no denoising loss"

# By the class in `comfy.supported_models`.
_FAMILIES = {
    "DepthAnything3": "estimates depth, and is no diffusion model",
    "RT_DETR_v4": "detects objects, and is no diffusion model",
    "SAM3": "detects and segments objects, and is no diffusion model",
    "SVD_img2vid": "takes a clip's frames as a batch, and Graft would train on each frame as a clip of its own",
    "WAN21_CausalAR_T2V": (
        "is autoregressive: it makes a few frames at a time from those before, and a training step would let it see "
        "them all"
    ),
}

# By the class in `comfy.model_sampling`, which comes with the family or from a ModelSampling node.
_SAMPLING_KINDS = {
    "IMG_TO_IMG": _NO_NOISE,
    "IMG_TO_IMG_FLOW": _NO_NOISE,
    "IMG_TO_IMG_VELOCITY": _NO_NOISE,
    "CONST_NOISY_LATENT": "starts from the picture to restore and not from noise, so it has no denoising loss",
}


def check_trainable(patcher: ModelPatcher) -> None:
    """Raises ValueError for a MODEL that a denoising loss cannot train."""
    config = patcher.model.model_config
    name = type(config).__name__
    reason = _reason_for(config, _FAMILIES)
    if reason:
        raise ValueError(f"Graft cannot train {name}. It {reason}.")

    reason = _reason_for(patcher.get_model_object("model_sampling"), _SAMPLING_KINDS)
    if reason and "model_sampling" in patcher.object_patches:
        raise ValueError(f"Graft cannot train {name} as its ModelSampling node sets it up. It then {reason}.")
    if reason:
        raise ValueError(f"Graft cannot train {name}. It {reason}.")


def _reason_for(value: object, reasons: Mapping[str, str]) -> str | None:
    names = (kind.__name__ for kind in type(value).__mro__)
    return next((reasons[name] for name in names if name in reasons), None)
