"""ai-toolkit's `network` section."""

import re

from ..files import take_lora
from ..keys import Keys
from .models import Architecture

_ALGORITHMS = {"lora": "LoRA", "locon": "LoRA", "lycoris": "LoRA", "lokr": "LoKr", "dora": "DoRA"}
_HIDREAMS_ROUTER = "ff_i.gate"  # which is no linear layer, so neither trainer would adapt it
_NAME_OF_NETWORK = re.compile(r"^(transformer|unet)\.")  # which Graft's names of layers do not start with


def take_network(job: Keys, architecture: Architecture) -> None:
    keys = job.within("network")
    keys.assume({"type": "lora"})
    kind = keys.text("type", "lora").lower()
    keys.map("", architecture.layers)
    difference = "Its magnitudes are per input, and ai-toolkit's per output." if kind == "dora" else ""
    keys.map("type", {"train.algorithm": _ALGORITHMS.get(kind, "LoRA")}, difference)
    if kind not in _ALGORITHMS:
        keys.unsupported("type", "Graft lacks this kind of adapter, so a LoRA is trained.")

    is_whole = kind == "lokr" and keys.flag("lokr_full_rank", True)
    if kind == "lokr":
        keys.map("lokr_factor", {"adapter.factor": max(0, keys.whole("lokr_factor", -1)), "adapter.lycoris_init": True})
        keys.map("lokr_full_rank", {"adapter.full_matrix": is_whole})
    if not is_whole:
        _take_ranks(keys, architecture.is_unet)
    if architecture.is_unet:
        _take_unet_layers(keys, is_whole)
    keys.idle("lokr_factor lokr_full_rank rank linear alpha linear_alpha conv conv_alpha", "Not used with this network")

    if architecture.model == "Lumina 2":
        keys.map("type", {}, "A layer's q, k and v share one adapter, as ComfyUI holds them in one piece.")
    _take_patterns(keys.within("network_kwargs"))
    take_lora(keys, "pretrained_lora_path", "adapter.continue_from")
    if keys.number("dropout"):
        difference = "A rank sits out for the whole step, where ai-toolkit draws anew for each token."
        keys.map("dropout", {"adapter.rank_dropout": keys.number("dropout")}, difference)
    keys.idle("dropout")
    keys.refuse("transformer_only", "Set Adapter Settings' layers to everything.", neutral=1)
    keys.refuse("all_layers", "Only linear and convolution layers are adapted.")
    keys.automatic(
        "layer_offloading old_lokr_format split_multistage_loras", "The adapter is saved as ComfyUI loads it"
    )


def _take_ranks(keys: Keys, is_unet: bool) -> None:
    name = "rank" if "rank" in keys else "linear"
    keys.map(name, {"train.rank": keys.whole(name, 4)})
    name = "linear_alpha" if "linear_alpha" in keys else "alpha"
    if is_unet:
        keys.map(name, {"adapter.alpha": keys.number(name, 1)})
    else:
        keys.idle("alpha linear_alpha conv_alpha", "For a transformer, alpha is always the rank")


def _take_unet_layers(keys: Keys, is_whole: bool) -> None:
    """It adapts every linear layer and 1x1 convolution, and with `conv` the other convolutions too."""
    conv_rank = 1 if is_whole else keys.whole("conv")
    if not conv_rank:
        keys.map("type", {}, "Layers outside the UNet's transformers, such as its time embedding, are not adapted.")
        return
    settings = {"adapter.layers": "everything", "adapter.conv_rank": conv_rank, "adapter.conv_1x1_as_linear": True}
    keys.map("conv", settings)
    if not is_whole:
        keys.map("conv_alpha", {"adapter.conv_alpha": keys.number("conv_alpha") or conv_rank})


def _take_patterns(keys: Keys) -> None:
    """Its patterns are found anywhere in a name, and Graft's are whole words unless they have a *."""
    for name, setting in {"only_if_contains": "adapter.include", "ignore_if_contains": "adapter.exclude"}.items():
        patterns = [_pattern(text) for text in keys.texts(name) if text and text != _HIDREAMS_ROUTER]
        keys.idle(name, "Nothing that they apply to is trained")
        if patterns:
            keys.map(name, {setting: ", ".join(patterns)})


def _pattern(text: str) -> str:
    from_start = _NAME_OF_NETWORK.sub("", text)
    return f"*{text}*" if from_start == text else f"{from_start}*"
