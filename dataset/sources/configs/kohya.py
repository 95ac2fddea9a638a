"""The dataset file of kohya's sd-scripts and of musubi-tuner. Either may use the other's keys."""

import math
from dataclasses import replace
from pathlib import Path
from random import Random

from ... import limits
from ...items import Item
from ...media.buckets import Size
from ...options import Options
from ...rules import CaptionRules, Framing, MaskRules, Rules, TagDropout
from .. import kohya_folders
from ..folders import scan_folder, scan_table
from ..layout import BARE, Layout
from ..metadata import TableRules
from . import musubi
from .section import Section, side_of_square

OPTION_FOR_KEY = {
    "class_tokens": "class_words",
    "shuffle_caption": "shuffle_tags",
    "keep_tokens": "keep_tags",
    "caption_dropout_rate": "caption_dropout",
    "flip_aug": "flip",
    "alpha_mask": "alpha_mask",
    "target_fps": "fps",
}
PASSED_OVER = ("cache_info", "cache_directory", "debug_dataset", "token_warmup_min")
REFUSED = {
    "color_aug": False,
    "random_crop": False,
    "face_crop_aug_range": None,
    "token_warmup_step": 0,
    "caption_dropout_every_n_epochs": 0,
    "custom_attributes": None,
    "network_multiplier": 1,
    "resize_interpolation": "lanczos",
    **musubi.REFUSED,
}


def read(document: Section, command_line: Section) -> list[Item]:
    """The items of every subset. Keys are inherited from the command line, [general] and [[datasets]] in turn."""
    general = document.section("general")
    items = []
    for dataset in document.sections("datasets"):
        seen: set[Path] = set()
        for subset in dataset.sections("subsets") or [replace(dataset, keys={})]:  # musubi-tuner has no subsets
            items += _read_subset(subset.inheriting(command_line, document, general, dataset), seen)
    return items


def _read_subset(subset: Section, seen: set[Path]) -> list[Item]:
    if not any(key in subset for key in ("image_dir", "metadata_file", *musubi.SOURCE_KEYS)):
        raise subset.error("a dataset has no image_dir, image_directory or video_directory.")
    is_musubi = any(key in subset for key in musubi.SOURCE_KEYS)
    folders = [subset.take_folder(key) for key in ("image_dir", "image_directory", "video_directory")]
    tables = [subset.take_file(key) for key in ("metadata_file", "image_jsonl_file", "video_jsonl_file")]
    folder = next(filter(None, folders), None)
    table = next(filter(None, tables), None)
    repeats = subset.take("num_repeats", int, 1)
    split = subset.take_share("validation_split")
    seed = subset.take("validation_seed", int, 0)
    options, layout = take_settings(subset, is_musubi, repeats or 1)
    subset.finish()

    source = table or folder
    if source is None:  # a template's empty path
        return []
    if not repeats:
        subset.note(f"{source.name} is left out, since its num_repeats is 0.")
        if folder:
            subset.ledger.cover(folder)
            subset.ledger.leave_folder(folder, "its num_repeats is 0", expected=True)
        return []
    if source in seen:
        subset.note(f"{source.name} is in one dataset twice. As in kohya, only the first counts.")
        return []
    seen.add(source)

    if table:
        starts = (folder,) if folder else (table.parent, subset.file.parent)
        table_rules = TableRules(starts, is_kohyas=not is_musubi, repeats_files=is_musubi)
        items = scan_table(table, options, replace(layout, table_rules=table_rules), subset.ledger)
    else:
        items = scan_folder(source, options, layout, subset.ledger)
        _note_readings(subset, source, items)
    subset.warn_if_empty(items, source)
    return _split_off(items, split, seed) if items and split and options.role == "train" else items


def take_settings(subset: Section, is_musubi: bool = False, repeats: int = 1) -> tuple[Options, Layout]:
    """All of a subset but where its files are."""
    subset.refuse(REFUSED)
    subset.pass_over(PASSED_OVER)
    subset.pass_over_batch_size()
    given = _given_options(subset)
    size = subset.take_size("resolution")
    if size is None and is_musubi and "resolution" not in subset.base.chosen():
        size = musubi.RESOLUTION
    if size:
        given["resolution"] = side_of_square(size)
    options = subset.options(kohya_folders.DEFAULTS | (musubi.DEFAULTS if is_musubi else {}), given, repeats)
    return options, _layout(subset, is_musubi, size or (options.resolution, options.resolution))


def _given_options(subset: Section) -> dict[str, object]:
    given = subset.take_options(OPTION_FOR_KEY)
    if subset.take("is_reg", bool, False):
        given |= {"role": "regularisation", "trigger": ""}
    if subset.take("enable_multiline_caption", bool, False):
        given["caption_lines"] = "join"
    elif subset.take("enable_wildcard", bool, False):
        given["caption_lines"] = "each"
    given["upscale"] = not _keeps_small_pictures(subset) or (subset.base.upscale and "bucket_no_upscale" not in subset)
    return given


def _keeps_small_pictures(subset: Section) -> bool:
    """bucket_no_upscale does nothing without buckets."""
    no_upscale = subset.take("bucket_no_upscale", bool, False)
    return subset.take("enable_bucket", bool, False) and no_upscale


def _layout(subset: Section, is_musubi: bool, size: Size) -> Layout:
    masks = subset.take_folder("conditioning_data_dir")
    if masks:
        subset.note(
            "conditioning_data_dir holds masks, as with kohya's --masked_loss. "
            "For an edit model's input pictures, write control_directory."
        )
    controls = subset.take_folder("control_directory")
    clipping = musubi.take_clipping(subset)
    rules = Rules(
        _caption_rules(subset, is_musubi), _framing(subset, is_musubi, size), clipping, MaskRules(red_only=True)
    )
    return replace(
        BARE,
        reader="musubi-tuner" if is_musubi else "kohya",
        rules=rules,
        subfolders=False,
        pictures="video_directory" not in subset,
        videos=clipping is not None,
        soundtracks_beside=is_musubi,
        # kohya's default is .caption, but most people give it .txt on its command line.
        caption_suffixes=subset.take_caption_suffix("caption_extension", (".caption", ".txt")),
        needs_caption="image_directory" in subset and "caption_extension" in subset,
        masks=masks,
        numbered_controls=True,
        controls=(controls,) if controls else subset.layout.controls,
    )


def _caption_rules(subset: Section, is_musubi: bool) -> CaptionRules:
    prefix = subset.take("caption_prefix", str, "")
    suffix = subset.take("caption_suffix", str, "")
    separator = subset.take_separator("caption_separator", ",")
    multiline = subset.take("enable_multiline_caption", bool, False)
    block_separator = subset.take_separator("multiline_caption_separator", "---===---")
    return CaptionRules(
        keep_line_breaks=multiline or is_musubi,
        block_separator=block_separator if multiline else "",
        prefix=f"{prefix} " if prefix else "",
        suffix=f" {suffix}" if suffix else "",
        wildcards=subset.take("enable_wildcard", bool, False),
        separator=separator,
        joiner=f"{separator} ",
        keep_separator=subset.take("keep_tokens_separator", str, ""),
        dropout=TagDropout(subset.take_share("caption_tag_dropout_rate")),
        group_separator=subset.take("secondary_separator", str, ""),
    )


def _framing(subset: Section, is_musubi: bool, size: Size) -> Framing:
    step = subset.take_count("bucket_reso_steps", 64, limits.RESOLUTION)
    shortest = subset.take_count("min_bucket_reso", 256, limits.RESOLUTION)
    longest = subset.take_count("max_bucket_reso", 1024, 4 * limits.RESOLUTION)
    skipped = subset.take_size("skip_image_resolution")
    framing = Framing(
        skip_area=math.prod(skipped) if skipped else 0, control_resolution=musubi.take_control_resolution(subset)
    )

    if not subset.take("enable_bucket", bool, False):
        if "enable_bucket" not in subset:
            subset.note(
                f"it has no enable_bucket, so every picture is cropped to {size[0]}x{size[1]}. "
                "To keep their shapes, add enable_bucket = true."
            )
        return replace(framing, shapes=(size,))
    if is_musubi:  # its buckets are as fine as Graft's own
        return framing
    step = min(step, *size)
    if _keeps_small_pictures(subset):
        return replace(framing, step=step)
    return replace(framing, shapes=_buckets(size, min(shortest, *size), max(longest, *size), step))


def _buckets(size: Size, shortest: int, longest: int, step: int) -> tuple[Size, ...]:
    """The square, and for each side within the limits the largest bucket whose area fits, both ways up."""
    area = math.prod(size)
    square = math.isqrt(area) // step * step
    shortest = max(step, shortest // step * step)
    longest = math.ceil(longest / step) * step
    buckets = {(square, square)}
    for side in range(shortest, longest + 1, step):
        other = min(longest, area // side // step * step)
        if other >= shortest:
            buckets |= {(side, other), (other, side)}
    return tuple(sorted(buckets))


def _note_readings(subset: Section, folder: Path, items: list[Item]) -> None:
    """Where the file leaves something to kohya's command line, or to a default that people do not expect."""
    if "num_repeats" not in subset and kohya_folders.options_from_name(folder, subset.base):
        subset.note(f"as in kohya, the number in {folder.name} is not its repeats. For that, add num_repeats.")
    reads_txt = any(name.lower().endswith(".txt") for item in items for name, _ in item.companions)
    if "caption_extension" not in subset and reads_txt:
        subset.note('it has no caption_extension, so .txt files are read. For kohya\'s default, set it to ".caption".')


def _split_off(items: list[Item], share: float, seed: int) -> list[Item]:
    """Hold out the pictures that kohya does: the last ones after a shuffle, each shown once."""
    shuffled = sorted(items, key=lambda item: item.name)
    Random(seed).shuffle(shuffled)
    held_out = set(shuffled[len(items) - round(len(items) * share) :])
    options = items[0].options.held_out()
    rules = replace(items[0].rules, split_off=share < 1)  # all of a folder is the user's own choice
    return [replace(item, options=options, rules=rules) if item in held_out else item for item in items]
