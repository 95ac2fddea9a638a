"""The models that kohya's trainers have a script for. A file does not name its script, so its keys have to tell."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ....training.sigmas import expert_boundary
from ...graphs import node
from ..files import last_part, take_model, take_part
from ..keys import Keys
from ..recipe import Outcome

type Part = tuple[str, str]  # a loader's key, and its input

_VAE = ("vae", "vae_name")
_TEXT = ("clip", "clip_name")
_TEXTS = [("clip", f"clip_name{number}") for number in (1, 2, 3)]
_WHOLE_BLOCKS = {"adapter.layers": "whole blocks"}


@dataclass(frozen=True)
class Architecture:
    model: str  # in MODELS
    parts: Mapping[str, Part] = field(default_factory=dict)  # by the key that names the file
    layers: Mapping[str, object] = field(default_factory=dict)  # the settings that choose what its LoRA adapts
    defaults: Mapping[str, object] = field(default_factory=dict)  # of its script
    is_unet: bool = False
    is_musubi: bool = False


def _flow(shift: float, sampling: str = "sigma", **more: object) -> dict[str, object]:
    return {"discrete_flow_shift": shift, "timestep_sampling": sampling, **more}


def _musubi(model: str, layers: Mapping[str, object] | None = None, **parts: Part) -> Architecture:
    files = {"vae": _VAE} | (parts or {"text_encoder": _TEXT})
    return Architecture(model, files, layers or {}, _flow(1), is_musubi=True)


def _wan(model: str) -> Architecture:
    if model == "Wan 2.1 I2V":
        return _musubi(model, t5=_TEXT, clip=("clip_vision", "clip_name"))
    return _musubi(model, t5=_TEXT)


_SD1 = Architecture("SD1.5", {"vae": _VAE}, _WHOLE_BLOCKS, is_unet=True)
_SDXL = replace(_SD1, model="SDXL")
_FLUX_DEFAULTS = _flow(3, model_prediction_type="sigma_scaled", guidance_scale=3.5, t5xxl_max_token_length=512)
_FLUX = Architecture("Flux.1", {"ae": _VAE, "clip_l": _TEXTS[0], "t5xxl": _TEXTS[1]}, _WHOLE_BLOCKS, _FLUX_DEFAULTS)
_SD3_TEXTS = dict(zip(("clip_l", "clip_g", "t5xxl"), _TEXTS, strict=True))
_LUMINA_LAYERS = {"adapter.include": "layers, noise_refiner, context_refiner, final_layer"}

# The first pattern that is found in the clues decides. None is a model that Graft has no loaders for.
_OF_SD_SCRIPTS: dict[str, Architecture | None] = {
    "chroma": Architecture("Chroma", {"ae": _VAE, "t5xxl": _TEXT}, _WHOLE_BLOCKS, _FLUX_DEFAULTS),
    "flux.*schnell": replace(_FLUX, model="Flux.1 schnell", defaults=_FLUX_DEFAULTS | {"t5xxl_max_token_length": 256}),
    "flux": _FLUX,
    "sd3|^3": Architecture("SD3.5", {"vae": _VAE, **_SD3_TEXTS}, _WHOLE_BLOCKS, {"t5xxl_max_token_length": 256}),
    "lumina": Architecture("Lumina 2", {"ae": _VAE, "gemma2": _TEXT}, _LUMINA_LAYERS, _flow(6, "shift")),
    "anima": Architecture("Anima", {"vae": _VAE, "qwen3": _TEXT}, {}, _flow(1, "sigmoid")),
    "hunyuan|moss": None,
    "sdxl": _SDXL,
    "sd_?v?[12]": _SD1,
}
_OF_MUSUBI: dict[str, Architecture | None] = {
    "framepack|kandinsky|hidream|ideogram|layered|-fc|flf2v": None,
    r"ref2va|(hv_1_5|hunyuan).*i2v": None,
    "i2v-a14b|wan2.2.*i2v": _wan("Wan 2.2 I2V"),
    "a14b|wan2.2": _wan("Wan 2.2"),
    "wan.*i2v": _wan("Wan 2.1 I2V"),
    r"wan.*1\.3b": _wan("Wan 2.1 1.3B"),
    "wan": _wan("Wan 2.1 14B"),
    r"qwen.*\boriginal\b": _musubi("Qwen-Image", _WHOLE_BLOCKS),
    "qwen.*2511": _musubi("Qwen-Image-Edit 2511", _WHOLE_BLOCKS),
    "qwen.*(2509|edit_plus)": _musubi("Qwen-Image-Edit 2509", _WHOLE_BLOCKS),
    "qwen.*edit": _musubi("Qwen-Image-Edit", _WHOLE_BLOCKS),
    "qwen": _musubi("Qwen-Image", _WHOLE_BLOCKS),
    "klein.*9b": _musubi("Flux.2 klein 9B"),
    "klein": _musubi("Flux.2 klein"),
    "flux_?2": _musubi("Flux.2"),
    "flux|kontext": _musubi("Flux Kontext", text_encoder1=_TEXTS[1], text_encoder2=_TEXTS[0]),
    r"z_?image.*(?<!de)(?<!de.)turbo": _musubi("Z-Image Turbo"),
    "z_?image": _musubi("Z-Image"),
    "krea": _musubi("Krea 2", {"adapter.layers": "everything"}),
    "minimax": _musubi("MiniMax H3"),
    r"hv_1_5|hunyuan_?video_?1.5": _musubi("HunyuanVideo 1.5", text_encoder=_TEXTS[0], byt5=_TEXTS[1]),
    r"hunyuan|networks\.lora\b": _musubi("HunyuanVideo", text_encoder1=_TEXTS[1], text_encoder2=_TEXTS[0]),
}
_MUSUBIS_OWN = re.compile("musubi|lora_(wan|qwen|flux_2|zimage|krea|minimax|hv_|framepack|kandinsky|hidream|ideogram)")
# Keys that only one script takes, for a file whose network_module serves several.
_SCRIPT_OF_KEY = {"clip_g": "sd3", "gemma2": "lumina", "qwen3": "anima", "ae": "flux", "byt5": "hunyuan"}
_NAMES_OF_SDXL = re.compile("xl|pony|illustrious|noob")


def take_architecture(keys: Keys) -> Architecture:
    """Also chooses the model's files."""
    recipe = keys.recipe
    is_musubi = "dit" in keys.names() or bool(_MUSUBIS_OWN.search(keys.text("network_module")))
    recipe.trainer = recipe.trainer or ("musubi-tuner" if is_musubi else "sd-scripts")
    model_key = "dit" if is_musubi else "pretrained_model_name_or_path"
    file = last_part(recipe.choices.model or keys.text(model_key)).lower()
    clues = _musubi_clues(keys, file) if is_musubi else _sd_scripts_clues(keys, file)

    architecture = _first_match(_OF_MUSUBI if is_musubi else _OF_SD_SCRIPTS, clues)
    if architecture is None:
        raise recipe.error(
            f"Graft has no loaders for its model ({clues.strip()[:100]}). If ComfyUI loads it, wire it to Train LoRA "
            "and copy the settings by hand."
        )
    recipe.choose_model(architecture.model)
    keys.assume(architecture.defaults)
    keys.judge("architecture model_type task model_version edit edit_plus", Outcome.MAPPED, architecture.model)
    keys.idle("training_type", "It only tells the program which form to show")

    _take_files(keys, architecture, model_key)
    return architecture


def _first_match(table: Mapping[str, Architecture | None], clues: str) -> Architecture | None:
    return next((row for pattern, row in table.items() if re.search(pattern, clues)), None)


def _musubi_clues(keys: Keys, file: str) -> str:
    """The file's name may tell which variant it is, but never overrules the keys: swan.safetensors is no Wan."""
    names = [keys.text(name) for name in ("network_module", "architecture", "task", "model_version")]
    flags = [name for name in ("edit", "edit_plus") if keys.flag(name)]
    clues = " ".join([*names, *flags]).lower()
    by_keys = _first_match(_OF_MUSUBI, clues)
    with_file = _first_match(_OF_MUSUBI, f"{clues} {file}")
    is_overruled = by_keys and not (with_file and _family(with_file) == _family(by_keys))
    return clues if is_overruled else f"{clues} {file}"


def _family(architecture: Architecture) -> str:
    return re.split(r"\W", architecture.model)[0]


def _sd_scripts_clues(keys: Keys, file: str) -> str:
    """A checkpoint's name says little, since people call theirs anything."""
    variants = " ".join([keys.text("model_type"), "schnell" * ("schnell" in file)])
    named = keys.text("architecture")
    module = re.search("flux|sd3|lumina|anima|hunyuan", keys.text("network_module"))
    by_key = next((script for key, script in _SCRIPT_OF_KEY.items() if key in keys), "")
    script = named or (module[0] if module else by_key) or _guess_unet(keys, file)
    return f"{script} {variants}".lower()


def _guess_unet(keys: Keys, file: str) -> str:
    if "sdxl" in keys or keys.flag("v2"):
        keys.judge("sdxl", Outcome.MAPPED, "it chooses between SD1.5 and SDXL")
        return "sdxl" if keys.flag("sdxl") else "sd1"
    is_large = max(keys.numbers("resolution"), default=0) >= 1024
    is_sdxl = is_large or bool(_NAMES_OF_SDXL.search(file)) or keys.flag("cache_text_encoder_outputs")
    guess, other = ("SDXL", "false") if is_sdxl else ("SD1.5", "true")
    keys.recipe.advice.append(
        f"The file does not say whether it is for SD1.5 or SDXL. If {guess} is wrong, add sdxl = {other} to it."
    )
    return "sdxl" if is_sdxl else "sd1"


def _take_files(keys: Keys, architecture: Architecture, model_key: str) -> None:
    recipe = keys.recipe
    if architecture.model == "SD3.5" and any(key in keys for key in _SD3_TEXTS):
        usual = [f"{stem}.safetensors" for stem in ("clip_l", "clip_g", "t5xxl_fp16")]
        recipe.set_loader("clip", node("TripleCLIPLoader", **{part[1]: usual.pop(0) for part in _TEXTS}))
    if "low_noise_model" in recipe.model.loaders:
        _take_experts(keys)
    else:
        take_model(keys, model_key)
    if model_key not in keys and not recipe.choices.model:
        recipe.advice.append(f"It names no model, so the usual {architecture.model} is loaded. Choose yours.")
    for key, (loader, own_input) in architecture.parts.items():
        take_part(keys, key, loader, own_input)


def _take_experts(keys: Keys) -> None:
    """Wan 2.2. With one file, the range of timesteps tells which expert it is."""
    recipe = keys.recipe
    if "dit_high_noise" in keys:
        take_model(keys, "dit", "low_noise_model")
        take_model(keys, "dit_high_noise")
        recipe.advice.append("Each expert gets its own adapter, and all the steps, one after the other.")
        usual = expert_boundary(recipe.model_name.endswith("I2V"))
        if keys.number("timestep_boundary", usual) in (usual, 1000 * usual):
            keys.automatic("timestep_boundary", "Each expert trains on the noise levels that it samples")
        else:
            keys.unsupported("timestep_boundary", f"The experts meet at {usual}, as they do in sampling.")
        return
    is_high = keys.number("min_timestep") > 0 or "high" in last_part(keys.text("dit")).lower()
    if not is_high:
        recipe.set_loader("model", recipe.model.loaders["low_noise_model"])
    recipe.set_loader("low_noise_model", None)
    take_model(keys, "dit")
    keys.idle("timestep_boundary", "Only for two experts at once")
