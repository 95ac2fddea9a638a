"""What a layer's key says by itself: whose style it is in, and whether it is a text encoder's."""

import re
from typing import Literal

type Style = Literal["kohya", "ComfyUI", "diffusers"]

_TEXT = re.compile(r"lora_(prior_)?te\d?_|text_encoder")
# A key's start, the style that it shows, and what stands for it in a plain name. The first that fits counts.
_PREFIXES = (
    ("lora_unet_", "kohya", ""),
    ("lora_te_", "kohya", "first_"),
    ("lora_te1_", "kohya", "first_"),
    ("lora_te2_", "kohya", "second_"),
    ("lora_te3_", "kohya", "third_"),
    ("diffusion_model.", "ComfyUI", ""),
    ("text_encoders.", "ComfyUI", ""),
    ("transformer.", "diffusers", ""),
    ("unet.", "diffusers", ""),
    ("text_encoder.", "diffusers", "first_"),
    ("text_encoder_2.", "diffusers", "second_"),
    ("lora_transformer_", "OneTrainer", ""),
    ("lycoris_", "LyCORIS", ""),
    ("base_model.model.", "PEFT", ""),
    ("", "bare", ""),
)


def is_text_encoder(key: str) -> bool:
    return _TEXT.match(key) is not None


def style_of(key: str) -> str:
    return next(style for prefix, style, _ in _PREFIXES if key.startswith(prefix))


def plain_name(key: str) -> str:
    """What is left of a key without its style. Within one network, keys with one plain name mean one layer."""
    prefix, _, replacement = next(row for row in _PREFIXES if key.startswith(row[0]))
    return replacement + key.removeprefix(prefix).replace(".", "_")
