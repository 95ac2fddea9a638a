"""Reads the dataset TOML of kohya's sd-scripts and of musubi-tuner."""

import math
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import limits
from ..items import Dataset, nothing_usable
from ..options import Options
from .folders import Finder, Layout
from .roots import Roots
from .text import read_text

_RENAMED = {
    "class_tokens": "class_words",
    "shuffle_caption": "shuffle_tags",
    "keep_tokens": "keep_tags",
    "caption_dropout_rate": "caption_dropout",
    "flip_aug": "flip",
    "alpha_mask": "alpha_mask",
    "target_fps": "fps",
    "max_frames": "frames",
}
_FOLDERS = ("image_dir", "image_directory", "video_directory")
_LISTS = ("image_jsonl_file", "video_jsonl_file")


def _tables(file: Path, parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    value = parent.pop(key, [])
    tables = [value] if isinstance(value, dict) else value
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError(f"{file}: {key} should be a section, such as [[datasets]] or [[datasets.subsets]].")
    return tables


def _subsets(file: Path) -> Iterator[dict[str, Any]]:
    """Each subset's keys, with those that it inherits."""
    try:
        document = tomllib.loads(read_text(file, limits.TABLE_BYTES).replace("\r\n", "\n").replace("\r", "\n"))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f'{file} is not valid TOML: {error}. Use straight "quotes", and write paths with / instead of \\.'
        ) from None
    general, datasets = _tables(file, document, "general"), _tables(file, document, "datasets")
    if not datasets:
        raise ValueError(f"{file} has no [[datasets]] section. Choose the dataset TOML, not the training settings.")
    for dataset in datasets:
        for subset in _tables(file, dataset, "subsets") or [{}]:
            yield document | (general[0] if general else {}) | dataset | subset


def _take(file: Path, keys: dict[str, Any], name: str, kind: type, default: Any = None) -> Any:
    """Remove a key, so that those left over can be reported."""
    value = keys.pop(name, default)
    if value is not default and type(value) is not kind:
        wanted = {str: 'text in "quotes"', int: "a whole number", bool: "true or false"}[kind]
        raise ValueError(f"{file}: {name} should be {wanted}, not {value!r}.")
    return value


def _numbers(file: Path, keys: dict[str, Any], name: str) -> list[int]:
    values = keys.pop(name, [])
    values = values if isinstance(values, list) else [values]
    if not all(type(value) is int and value > 0 for value in values):
        raise ValueError(f"{file}: {name} should be a whole number or a [list] of them, not {values!r}.")
    return values


def _options(file: Path, keys: dict[str, Any], base: Options) -> list[Options]:
    """One for each clip length."""
    changes = {new: keys.pop(old) for old, new in _RENAMED.items() if old in keys}
    changes["repeats"] = base.repeats * _take(file, keys, "num_repeats", int, 1)
    changes["upscale"] = not _take(file, keys, "bucket_no_upscale", bool, not base.upscale)
    if changes.get("shuffle_tags"):
        changes.setdefault("keep_tags", 0)
    if sides := _numbers(file, keys, "resolution"):
        if len(sides) > 2:
            raise ValueError(f"{file}: resolution should be one number or [width, height], not {sides}.")
        changes["resolution"] = math.isqrt(sides[0] * sides[-1])
    if _take(file, keys, "is_reg", bool):
        changes |= {"role": "regularisation", "trigger": ""}
    if keys.get("enable_bucket") is True:  # as Graft always does
        del keys["enable_bucket"]
    extraction = keys.get("frame_extraction")
    if extraction in ("head", "full", "chunk"):
        changes["clips"] = "all" if keys.pop("frame_extraction") == "chunk" else "first"
    if extraction == "full":
        changes.setdefault("frames", 129)
    lengths = [] if extraction == "full" else _numbers(file, keys, "target_frames")
    return [base.changed(str(file), **changes | one) for one in [{"frames": n} for n in lengths] or [{}]]


def read_toml(file: Path, base: Options, roots: Roots, controls: Path | None) -> Dataset:
    """What the file says wins over the node's widgets, except that repeats multiply."""
    parts = []
    unused: set[str] = set()

    def path(keys: dict[str, Any], *names: str) -> Path | None:
        texts = [text for name in names if (text := _take(file, keys, name, str, "").strip())]
        try:
            return roots.find(texts[0], file.parent) if texts else None
        except (OSError, ValueError) as error:
            raise type(error)(f"{file}: {error}") from None

    for keys in _subsets(file):
        if not any(name in keys for name in _FOLDERS + _LISTS):
            raise ValueError(f"{file}: a dataset has no image_dir, image_directory or video_directory.")
        folder, table = path(keys, *_FOLDERS), path(keys, *_LISTS)
        suffix = _take(file, keys, "caption_extension", str)
        layout = Layout(
            Layout.caption_suffixes if suffix is None else ("." + suffix.lower().lstrip("."),),
            masks=path(keys, "conditioning_data_dir"),
            controls=path(keys, "control_directory") or controls,
            repeats_in_names="num_repeats" not in keys,
        )
        if (place := table or folder) is None:  # left unfilled
            continue
        if folder and not folder.is_dir():
            raise ValueError(f"{file}: {folder} is not a folder.")
        for options in _options(file, keys, base):
            finder = Finder(roots, layout)
            parts.append(finder.table(place, options) if table else finder.folder(place, options))
            if not parts[-1].items:
                raise nothing_usable(f"{place}, which {file.name} names", parts[-1].skipped)
        unused.update(keys)
    notes = (f"{file.name}: these keys have no effect: {', '.join(sorted(unused))}.",) if unused else ()
    return Dataset.join([*parts, Dataset(notes=notes)])
