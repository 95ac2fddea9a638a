"""The dataset's arguments, and how its captions are encoded."""

from pathlib import Path

from ....dataset.limits import SETTINGS_BYTES
from ....dataset.sources.configs import kohya as dataset_file
from ....dataset.sources.configs.parsing import parse
from ....dataset.sources.configs.section import side_of_square
from ....dataset.sources.text import read_text
from ..datasets import BOTH_IN_A_STEP, NOT_AUGMENTED, carry, refuse_all, set_trainer_keys
from ..files import name_of, take_data, take_dataset
from ..keys import Keys
from ..recipe import Outcome
from .architectures import Architecture

_WIDGETS: dict[str, tuple[str, bool | int | float]] = {
    "shuffle_caption": ("load.shuffle_tags", False),
    "keep_tokens": ("load.keep_tags", 0),
    "caption_dropout_rate": ("load.caption_dropout", 0.0),
    "caption_tag_dropout_rate": ("load.tag_dropout", 0.0),
    "flip_aug": ("load.flip", False),
    "alpha_mask": ("load.alpha_mask", False),
}
_CARRIED: dict[str, type] = {
    **dict.fromkeys(("caption_extension", "caption_prefix", "caption_suffix", "caption_separator"), str),
    **dict.fromkeys(("keep_tokens_separator", "secondary_separator", "multiline_caption_separator"), str),
    **dict.fromkeys(("enable_wildcard", "enable_multiline_caption", "enable_bucket", "bucket_no_upscale"), bool),
    **dict.fromkeys(("min_bucket_reso", "max_bucket_reso", "bucket_reso_steps"), int),
}
_BUCKET_LIMITS = "min_bucket_reso max_bucket_reso"
_USUAL_EXTENSIONS = (".txt", ".caption")
_CLIP_TOKENS = 75


def take_datasets(keys: Keys, architecture: Architecture) -> None:
    has_file = "dataset_config" in keys
    source = "dataset_config" if has_file else "in_json" if "in_json" in keys else "train_data_dir"
    found = take_dataset(keys, source, "load")
    keys.idle("train_data_dir reg_data_dir in_json dataset_repeats", "Another key takes its place")
    keys.copy(_WIDGETS)
    keys.copy({"train_batch_size": ("train.batch_size", 1), "validation_split": ("train.validation_share", 0.0)})
    if found and found.suffix.lower() == ".toml":
        _take_batch_size(keys, found)
    if "class_tokens" in keys:
        keys.map("class_tokens", {"load.class_words": keys.text("class_tokens")})
    if source == "in_json":
        keys.copy({"dataset_repeats": ("load.repeats", 1)})

    if architecture.is_musubi and has_file:
        return  # its dataset file has all the rest
    set_trainer_keys(keys, "load", "kohya", _carried(keys, architecture))
    refuse_all(keys, dataset_file.REFUSED)
    keys.refuse("weighted_captions train_inpainting dataset_class", NOT_AUGMENTED)
    keys.idle("token_warmup_min", "Only for token_warmup_step")
    if "reg_data_dir" in keys and not has_file:
        _take_regularisation(keys)


def _carried(keys: Keys, architecture: Architecture) -> dict[str, object]:
    """What goes into `trainer_keys`."""
    keys.rename("caption_extention", "caption_extension")  # an early misspelling that it still takes
    if not keys.flag("enable_bucket"):
        keys.discard(f"{_BUCKET_LIMITS} bucket_reso_steps bucket_no_upscale", "Only for enable_bucket")
    elif keys.flag("bucket_no_upscale"):
        keys.discard(_BUCKET_LIMITS, "Not used with bucket_no_upscale")
    carried = carry(keys, _CARRIED)
    carried.setdefault("enable_bucket", False)
    if architecture.is_musubi and carried["enable_bucket"] and not keys.flag("bucket_no_upscale"):
        carried["bucket_reso_steps"] = 16

    extension = f".{keys.text('caption_extension', '.txt').lstrip('.')}"
    if extension not in _USUAL_EXTENSIONS:
        keys.recipe.advice.append(
            f"Captions are read only from {extension} files, or else from folders' names such as 20_ohwx man. For .txt "
            "files, change caption_extension in Load Dataset's trainer_keys."
        )

    lines = "each" if keys.flag("enable_wildcard") else "join" if architecture.is_musubi else "first"
    keys.map("", {"load.caption_lines": lines})
    keys.map("bucket_no_upscale", {"load.upscale": not keys.flag("bucket_no_upscale")})
    if "resolution" in keys:
        width, height = _size(keys, "resolution")
        keys.map("resolution", {"load.resolution": side_of_square((width, height))})
        if width != height:
            carried["resolution"] = [width, height]
    if "skip_image_resolution" in keys:
        carried["skip_image_resolution"] = list(_size(keys, "skip_image_resolution"))
        keys.judge("skip_image_resolution", Outcome.MAPPED, "in trainer_keys")
    return carried | _masks(keys)


def _size(keys: Keys, name: str) -> tuple[int, int]:
    sides = keys.numbers(name)
    if len(sides) not in (1, 2) or not all(side >= 1 and side.is_integer() for side in sides):
        raise keys.error(name, "one number, or width,height")
    return int(sides[0]), int(sides[-1])


def _masks(keys: Keys) -> dict[str, object]:
    keys.idle("masked_loss conditioning_data_dir")
    if not keys.flag("masked_loss"):
        return {}
    keys.automatic("masked_loss", "A dataset's masks are always used")
    masks = take_data(keys, "conditioning_data_dir", "Put the masks in a subfolder of the pictures' named masks.")
    keys.judge("conditioning_data_dir", Outcome.MAPPED, "in trainer_keys")
    return {"conditioning_data_dir": name_of(masks)} if masks else {}


def _take_batch_size(keys: Keys, file: Path) -> None:
    """The dataset file's wins. Load Dataset reads all else in that file."""
    document = parse(file, read_text(file, SETTINGS_BYTES).content)
    assert isinstance(document, dict)
    datasets = document.get("datasets")
    sections = [*(datasets if isinstance(datasets, list) else []), document.get("general")]
    sizes = [section["batch_size"] for section in sections if isinstance(section, dict) and "batch_size" in section]
    if sizes:
        keys.add("batch_size", sizes[0], written=f"batch_size in {file.name}")
        keys.copy({"batch_size": ("train.batch_size", 1)})


def _take_regularisation(keys: Keys) -> None:
    settings = keys.recipe.settings
    same = {f"load_2.{name}": value for name, value in keys.recipe.inputs_of("load").items()}
    settings.update(same)
    keys.recipe.origins.update(dict.fromkeys(same, "reg_data_dir"))
    take_dataset(keys, "reg_data_dir", "load_2")
    keys.map("reg_data_dir", {"load_2.role": "regularisation"}, BOTH_IN_A_STEP)


def take_text_encoding(keys: Keys, architecture: Architecture) -> None:
    skip = keys.whole("clip_skip", 1)
    is_sd1 = architecture.model == "SD1.5" and not keys.flag("v2")
    if is_sd1 and not 0 <= skip <= 12:
        raise keys.error("clip_skip", "from 1 to 12")
    if is_sd1 and skip > 1:
        keys.map("clip_skip", {"clip_skip.stop_at_clip_layer": -skip})
    elif architecture.model == "SD1.5":
        keys.refuse("clip_skip", "SD2's usual layer is used.", neutral=1)
    keys.idle("clip_skip", "Not used with this model or setting")

    if architecture.is_unet:
        keys.assume({"max_token_length": _CLIP_TOKENS})
        length = keys.whole("max_token_length", _CLIP_TOKENS)
        pads = "" if length == _CLIP_TOKENS else " and pads them to that"
        difference = f"Captions are encoded whole, as ComfyUI does prompts. kohya cuts them at {length} tokens{pads}."
        keys.map("max_token_length", {}, difference)
    elif architecture.model.startswith("Flux.1") and keys.flag("apply_t5_attn_mask"):
        # Both T5 and the model mask the padding, which comes to the same as having none.
        keys.map("apply_t5_attn_mask", {"t5.min_length": 0, "t5.min_padding": 0})
    elif "t5xxl_max_token_length" in keys and architecture.model != "Chroma":  # which masks its padding
        keys.map("t5xxl_max_token_length", {"t5.min_length": keys.whole("t5xxl_max_token_length"), "t5.min_padding": 0})
        keys.refuse("apply_t5_attn_mask apply_lg_attn_mask", "The padding is not masked, as in ComfyUI's sampling.")
    keys.idle("max_token_length", "Not used with this model or setting")
    keys.automatic(
        "t5xxl_max_token_length apply_t5_attn_mask gemma2_max_token_length qwen3_max_token_length t5_max_token_length",
        "Captions are encoded as ComfyUI encodes prompts",
    )
    keys.refuse("clip_l_dropout_rate clip_g_dropout_rate t5_dropout_rate", "Try Load Dataset's caption_dropout.")
    keys.refuse("system_prompt", "Add it as caption_prefix in Load Dataset's trainer_keys.")
