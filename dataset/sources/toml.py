"""Reads the dataset TOML of kohya's sd-scripts and of musubi-tuner."""

import math
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import limits
from ..items import Dataset, nothing_usable
from ..options import Options
from .folders import CAPTION_SUFFIXES, Layout, scan_folder, scan_table
from .roots import Roots
from .text import read_text

# The TOML keys that mean just the same as a field of `Options`.
_OPTION_FOR_KEY = {
    "class_tokens": "class_words",
    "shuffle_caption": "shuffle_tags",
    "keep_tokens": "keep_tags",
    "caption_dropout_rate": "caption_dropout",
    "flip_aug": "flip",
    "alpha_mask": "alpha_mask",
    "target_fps": "fps",
    "max_frames": "frames",
}
_FOLDER_KEYS = ("image_dir", "image_directory", "video_directory")
_TABLE_KEYS = ("image_jsonl_file", "video_jsonl_file")
_TYPE_NAMES: dict[type, str] = {str: 'text in "quotes"', int: "a whole number", bool: "true or false"}
_FULL_VIDEO_FRAMES = 129  # musubi-tuner's default for `max_frames`

type _Section = dict[str, object]


class _Subset:
    """The keys of one subset. Taking a key removes it, so those left in `unread` are the ones without effect."""

    def __init__(self, file: Path, keys: _Section) -> None:
        self.file = file
        self.unread = keys

    def take[Value](self, key: str, kind: type[Value], default: Value) -> Value:
        if key not in self.unread:
            return default
        value = self.unread.pop(key)
        if type(value) is not kind:  # not isinstance, to which `true` is a whole number
            raise ValueError(f"{self.file}: {key} should be {_TYPE_NAMES[kind]}, not {value!r}.")
        return value

    def take_numbers(self, key: str) -> list[int]:
        """One positive whole number, or a list of them. Empty if the key is absent."""
        value = self.unread.pop(key, [])
        values = value if isinstance(value, list) else [value]
        numbers = [number for number in values if type(number) is int and number > 0]
        if len(numbers) < len(values):
            raise ValueError(f"{self.file}: {key} should be a whole number or a [list] of them, not {values!r}.")
        return numbers

    def take_path(self, keys: Sequence[str], roots: Roots) -> Path | None:
        """The path under the first of `keys` that is filled in. A relative path starts beside the TOML."""
        texts = [self.take(key, str, "").strip() for key in keys]
        filled = [text for text in texts if text]
        if not filled:
            return None
        try:
            return roots.find(filled[0], self.file.parent)
        except (OSError, ValueError) as error:
            raise type(error)(f"{self.file}: {error}") from None


def read_toml(file: Path, base: Options, roots: Roots, controls: Path | None) -> Dataset:
    """The items of every subset. The file's settings win over the node's `base`, except that repeats multiply."""
    parts = []
    unused: set[str] = set()
    for subset in _read_subsets(file):
        if not any(key in subset.unread for key in _FOLDER_KEYS + _TABLE_KEYS):
            raise ValueError(f"{file}: a dataset has no image_dir, image_directory or video_directory.")
        folder = subset.take_path(_FOLDER_KEYS, roots)
        table = subset.take_path(_TABLE_KEYS, roots)
        layout = _take_layout(subset, roots, controls)
        source = table or folder
        if source is None:  # a template's empty path
            continue
        if folder and not folder.is_dir():
            raise ValueError(f"{file}: {folder} is not a folder.")

        scan = scan_table if table else scan_folder
        for options in _take_options(subset, base):
            part = scan(source, options, layout, roots)
            if not part.items:
                raise nothing_usable(f"{source}, which {file.name} names", part.skipped)
            parts.append(part)
        unused.update(subset.unread)

    if unused:
        note = f"{file.name}: these keys have no effect: {', '.join(sorted(unused))}."
        parts.append(Dataset(notes=(note,)))
    return Dataset.join(parts)


def _read_subsets(file: Path) -> Iterator[_Subset]:
    """Each subset, with the keys that it inherits from its dataset, from [general] and from the top level."""
    document = _parse(file)
    general_sections = _take_sections(file, document, "general")
    datasets = _take_sections(file, document, "datasets")
    if not datasets:
        raise ValueError(f"{file} has no [[datasets]] section. Choose the dataset TOML, not the training settings.")
    general = general_sections[0] if general_sections else {}
    for dataset in datasets:
        subsets = _take_sections(file, dataset, "subsets") or [{}]  # musubi-tuner's datasets have no subsets
        for subset in subsets:
            yield _Subset(file, document | general | dataset | subset)


def _parse(file: Path) -> _Section:
    text = read_text(file, limits.TABLE_BYTES)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f'{file} is not valid TOML: {error}. Use straight "quotes", and write paths with / instead of \\.'
        ) from None


def _take_sections(file: Path, parent: _Section, key: str) -> list[_Section]:
    """Remove and return the one [key] section, or all the [[key]] sections."""
    value = parent.pop(key, [])
    sections = [value] if isinstance(value, dict) else value
    if not isinstance(sections, list) or not all(isinstance(section, dict) for section in sections):
        raise ValueError(f"{file}: {key} should be a section, such as [[datasets]] or [[datasets.subsets]].")
    return sections


def _take_layout(subset: _Subset, roots: Roots, default_controls: Path | None) -> Layout:
    caption_suffixes: tuple[str, ...] = CAPTION_SUFFIXES
    if "caption_extension" in subset.unread:
        extension = subset.take("caption_extension", str, "")
        caption_suffixes = ("." + extension.lower().lstrip("."),)
    return Layout(
        caption_suffixes=caption_suffixes,
        masks=subset.take_path(["conditioning_data_dir"], roots),
        controls=subset.take_path(["control_directory"], roots) or default_controls,
        repeats_in_names="num_repeats" not in subset.unread,
    )


def _take_options(subset: _Subset, base: Options) -> list[Options]:
    """The subset's options: one set for each clip length in `target_frames`, or else just one."""
    changes = _take_changes(subset, base)

    extraction = subset.unread.get("frame_extraction")
    if extraction in ("head", "full", "chunk"):  # any other kind stays unread, and is reported
        del subset.unread["frame_extraction"]
        changes["clips"] = "all" if extraction == "chunk" else "first"
    if extraction == "full":
        changes.setdefault("frames", _FULL_VIDEO_FRAMES)
        clip_lengths = []
    else:
        clip_lengths = subset.take_numbers("target_frames")

    where = str(subset.file)
    if not clip_lengths:
        return [base.changed(where, **changes)]
    return [base.changed(where, **(changes | {"frames": length})) for length in clip_lengths]


def _take_changes(subset: _Subset, base: Options) -> dict[str, object]:
    """New values for the fields of `Options`, apart from how videos are cut into clips."""
    changes = {}
    for key, option in _OPTION_FOR_KEY.items():
        if key in subset.unread:
            changes[option] = subset.unread.pop(key)
    changes["repeats"] = base.repeats * subset.take("num_repeats", int, 1)
    changes["upscale"] = not subset.take("bucket_no_upscale", bool, not base.upscale)
    if changes.get("shuffle_tags"):
        changes.setdefault("keep_tags", 0)  # kohya's default

    sides = subset.take_numbers("resolution")
    if len(sides) > 2:
        raise ValueError(f"{subset.file}: resolution should be one number or [width, height], not {sides}.")
    if sides:
        changes["resolution"] = math.isqrt(sides[0] * sides[-1])  # the side of a square with the same area

    if subset.take("is_reg", bool, False):
        changes["role"] = "regularisation"
        changes["trigger"] = ""
    if subset.unread.get("enable_bucket") is True:  # Graft always buckets, so only `false` is reported
        del subset.unread["enable_bucket"]
    return changes
