"""diffusion-pipe's dataset TOML."""

import math
from dataclasses import replace

import numpy as np

from ... import limits
from ...items import Item
from ...rules import CaptionRules, Clipping, Framing, MaskRules, Rules
from ..folders import scan_folder
from ..layout import BARE
from .section import Section, side_of_square

_DEFAULTS = {"caption_dropout": 0, "upscale": True, "keep_tags": 0}
_PASSED_OVER = ("shuffle_metadata", "online_captions")
_REFUSED = {"size_buckets": None, "subsample_ratio": 1}
_MOST_SHUFFLES = 100
_MOST_ASPECTS = 1000
_WIDEST_ASPECT = 100


def read(document: Section) -> list[Item]:
    """The items of every [[directory]], which inherits the keys at the top of the file."""
    directories = document.sections("directory")
    return [item for directory in directories for item in _read_directory(directory.inheriting(document))]


def _read_directory(directory: Section) -> list[Item]:
    directory.refuse(_REFUSED)
    directory.pass_over(_PASSED_OVER)
    folder = directory.take_folder("path")
    controls = directory.take_folder("control_path")
    shuffle_tags = directory.take("shuffle_tags", bool, False)
    shuffles = directory.take("cache_shuffle_num", int, 0) or int(shuffle_tags)
    # Each shuffle of each caption is a sample of its own.
    samples = directory.check_count("cache_shuffle_num", shuffles or 1, _MOST_SHUFFLES)
    repeats = samples * directory.take_repeats("num_repeats")
    delimiter = directory.take_separator("cache_shuffle_delimiter", ", ")
    captions = CaptionRules(
        keep_line_breaks=True,
        separator=delimiter,
        joiner=delimiter,
        orders=max(samples, 2),  # the first is as it was written
        final_prefix=directory.take("caption_prefix", str, ""),
    )
    lengths = [
        directory.check_count("frame_buckets", n, limits.FRAMES) for n in directory.take_list("frame_buckets", int)
    ]
    clip_lengths = tuple(length for length in lengths if length > 1)
    aspects = _aspects(directory)
    resolutions = directory.take("resolutions", list, [directory.base.resolution])
    sides = sorted({side_of_square(directory.check_size("resolutions", size)) for size in resolutions})
    masks = directory.take_folder("mask_path")
    default_mask = directory.take_file("default_mask_file")
    needs_caption = directory.take("skip_empty_caption", bool, True)
    directory.finish()
    if folder is None:
        raise directory.error("a [[directory]] has no path.")

    items = []
    for side in sides:
        shapes = tuple((side * math.sqrt(aspect), side / math.sqrt(aspect)) for aspect in aspects)
        layout = replace(
            BARE,
            reader="diffusion-pipe",
            rules=Rules(captions, Framing(shapes), Clipping("longest", clip_lengths), MaskRules(red_only=True)),
            subfolders=False,
            tables=("captions.json",),
            videos=bool(clip_lengths),
            needs_caption=needs_caption,
            repeats_per_caption=True,
            masks=masks,
            default_mask=default_mask,
            controls=(controls,) if controls else directory.layout.controls,
        )
        given = {"resolution": side} | ({"shuffle_tags": True} if shuffles else {})
        items += scan_folder(folder, directory.options(_DEFAULTS, given, repeats), layout, directory.ledger)
    directory.warn_if_empty(items, folder)
    return items


def _aspects(directory: Section) -> list[float]:
    """Width over height, for each bucket."""
    listed = directory.take("ar_buckets", list, [])
    limits_of_range = [directory.take("min_ar", float, 0.5), directory.take("max_ar", float, 2.0)]
    count = directory.take_count("num_ar_buckets", 7, _MOST_ASPECTS)
    if not directory.take("enable_ar_bucket", bool, False):
        if "enable_ar_bucket" not in directory:
            directory.note("it has no enable_ar_bucket, so every picture is cropped to a square. Add it, set to true.")
        return [1.0]

    aspects = []
    for entry in listed:
        if isinstance(entry, list):
            width, height = directory.check_size("ar_buckets", entry)
            aspects.append(width / height)
        else:
            aspects.append(directory.check("ar_buckets", entry, float))
    if not all(1 / _WIDEST_ASPECT <= aspect <= _WIDEST_ASPECT for aspect in aspects or limits_of_range):
        raise directory.error(f"ar_buckets, min_ar and max_ar should be from 1/{_WIDEST_ASPECT} to {_WIDEST_ASPECT}.")
    narrowest, widest = limits_of_range
    return aspects or np.geomspace(narrowest, widest, count).tolist()
