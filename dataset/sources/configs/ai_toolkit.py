"""The `datasets` of an ai-toolkit job, in YAML or JSON."""

from dataclasses import replace
from pathlib import Path

from ... import limits
from ...items import Item
from ...options import Options
from ...rules import CaptionRules, Clipping, Colour, Framing, MaskRules, Rules, SoundRules, TagDropout
from ..folders import scan_folder, scan_table
from ..layout import BARE, Layout
from ..samples import MissingControl
from .section import Section

_DEFAULTS = {"caption_dropout": 0, "keep_tags": 0, "resolution": 512}
OPTION_FOR_KEY = {
    "default_caption": "class_words",
    "caption_dropout_rate": "caption_dropout",
    "shuffle_tokens": "shuffle_tags",
    "keep_tokens": "keep_tags",
    "flip_x": "flip",
    "alpha_mask": "alpha_mask",
    "do_i2v": "first_frame",
}
PASSED_OVER = (
    *("cache_latents", "cache_latents_to_disk", "cache_tensors_to_disk", "cache_clip_vision_to_disk"),
    *("cache_text_embeddings", "load_image_when_caching_latents", "cache_latents_num_workers", "fast_image_size"),
    *("num_workers", "prefetch_factor", "pin_memory", "batch_load_threads", "debug"),
    # These only act together with a key that is refused.
    *("random_triggers_max", "num_controls_from_same_folder", "shuffle_augmentations", "replay_transforms"),
    *("clip_image_shuffle_augmentations", "diff_output_preservation_class", "guidance_type"),
    "audio_preserve_pitch",  # Graft never stretches sound
)
REFUSED = {
    **dict.fromkeys(("random_scale", "random_crop", "flip_y", "augments", "augmentations", "standardize_images")),
    **dict.fromkeys(("random_triggers", "replacements", "use_short_captions", "extra_values", "poi", "prior_reg")),
    **dict.fromkeys(("inpaint_path", "unconditional_path", "control_from_same_folder")),
    **dict.fromkeys(("clip_image_path", "clip_image_from_same_folder", "clip_image_augmentations")),
    "diff_output_preservation": None,
    "type": "image",
    "scale": 1,
    "network_weight": 1,
    "loss_multiplier": 1,
    "full_size_control_images": True,
    "trim_auto_frame_count_tail": True,
}
_FPS = 24.0


def read(document: Section) -> list[Item]:
    """A whole job, or a file with only `datasets`."""
    processes = document.section("config").sections("process") or [document]
    if processes != [document]:
        document.note("only its datasets and its trigger_word are read. Set the rest on Train LoRA.")
    items = []
    for process in processes:
        trigger = process.take("trigger_word", str, "")
        for dataset in process.sections("datasets"):
            items += _read_dataset(dataset, trigger)
    return items


def _read_dataset(dataset: Section, job_trigger: str) -> list[Item]:
    written = dataset.take_list("dataset_path", str) or dataset.take_list("folder_path", str)
    dataset.pass_over(["folder_path"])
    sources = [dataset.path("folder_path", path, is_folder=None) for path in written]
    resolutions = [{"resolution": side} for side in dataset.take_list("resolution", int)]
    copies = [take_settings(dataset, job_trigger, resolution) for resolution in resolutions or [{}]]
    dataset.finish()
    if not any(sources):
        raise dataset.error("a dataset has no folder_path.")
    if not all(source.is_dir() or source.suffix.lower() == ".json" for source in filter(None, sources)):
        raise dataset.error("folder_path should be a folder or a JSON file.")

    items = []
    for source in filter(None, sources):
        scan = scan_folder if source.is_dir() else scan_table
        for options, layout in copies:
            try:
                found = scan(source, options, layout, dataset.ledger)
            except MissingControl as error:
                raise dataset.error(str(error)) from None
            dataset.warn_if_empty(found, source)
            items += found
    return items


def take_settings(
    dataset: Section, job_trigger: str = "", resolution: dict[str, int] | None = None
) -> tuple[Options, Layout]:
    """All of a dataset but where its files are, at one resolution."""
    dataset.refuse(REFUSED)
    dataset.pass_over(PASSED_OVER)
    dataset.pass_over_batch_size()
    given = _given_options(dataset, job_trigger)
    # It adds a mirrored copy of each picture.
    repeats = dataset.take_repeats("num_repeats") * (2 if given.get("flip") else 1)
    options = dataset.options(_DEFAULTS, given | (resolution or {}), repeats)
    return options, _layout(dataset, _framing(dataset, options.resolution))


def _framing(dataset: Section, resolution: int) -> Framing:
    step = dataset.take_count("bucket_tolerance", 1, limits.RESOLUTION)
    is_square = [dataset.take("square_crop", bool, False), not dataset.take("buckets", bool, True)]
    shapes = ((resolution, resolution),) if any(is_square) else ()
    return Framing(shapes, step, control_background=_control_background(dataset))


def _given_options(dataset: Section, job_trigger: str) -> dict[str, object]:
    given = dataset.take_options(OPTION_FOR_KEY)
    if not given.get("class_words"):  # its editor writes an empty one
        given.pop("class_words", None)
    trigger = dataset.take("trigger_word", str, "")
    if dataset.take("is_reg", bool, False):
        given |= {"role": "regularisation", "trigger": trigger}
    elif trigger or job_trigger:
        given["trigger"] = trigger or job_trigger
    fps = dataset.take("fps", float, _FPS)
    if dataset.take("auto_frame_count", bool, False):
        given["fps"] = fps
    return given


def _layout(dataset: Section, framing: Framing) -> Layout:
    generated = [kind.strip() for kind in dataset.take_list("controls", str) if kind.strip()]
    if "inpaint" in generated:
        raise dataset.unsupported("inpaint among the controls")
    captions = CaptionRules(
        keep_line_breaks=True,
        dropout=TagDropout(dataset.take_share("token_dropout_rate")),
        shuffle_kept_tags=True,
        placeholders=("[trigger]", "[name]"),
        after_trigger=" ",
    )
    masks = MaskRules(invert=dataset.take("invert_mask", bool, False), floor=dataset.take_share("mask_min_value"))
    clipping = _clipping(dataset)
    sound = SoundRules(dataset.take("do_audio", bool, False), dataset.take("audio_normalize", bool, False))
    suffixes = dataset.take_caption_suffix("caption_ext", (".txt",))
    return replace(
        BARE,
        reader="ai-toolkit",
        rules=Rules(captions, framing, clipping, masks, sound=sound),
        videos=clipping is not None,
        audio=True,
        caption_suffixes=dataset.take_caption_suffix("caption_type", suffixes),  # its earlier name
        masks=dataset.take_folder("mask_path"),
        controls=_control_folders(dataset) or dataset.layout.controls,
        generated=tuple(generated),
    )


def _control_folders(dataset: Section) -> tuple[Path, ...]:
    numbered = [dataset.take_folder(f"control_path_{number}") for number in (1, 2, 3)]
    listed = [dataset.path("control_path", path, is_folder=True) for path in dataset.take_list("control_path", str)]
    return tuple(filter(None, numbered)) or tuple(filter(None, listed))


def _control_background(dataset: Section) -> Colour:
    channels = dataset.take_list("control_transparent_color", int) or [0, 0, 0]
    if len(channels) != 3 or max(channels) > 255:
        raise dataset.error("control_transparent_color should be [red, green, blue], each from 0 to 255.")
    red, green, blue = channels
    return red, green, blue


def _clipping(dataset: Section) -> Clipping | None:
    frames = dataset.take_count("num_frames", 1, limits.FRAMES)
    shrinks = dataset.take("shrink_video_to_frames", bool, True)
    if dataset.take("auto_frame_count", bool, False):
        return Clipping("full", (limits.FRAMES,))
    if frames == 1:
        return None
    if not shrinks:
        raise dataset.unsupported("shrink_video_to_frames = false, which takes a random clip in each step,")
    return Clipping("spread", (frames,))
