"""The items that release 0.1.0 made of a dataset TOML. It passed over most keys, and had Graft's defaults."""

import math
import tomllib
from pathlib import Path
from typing import Any

from .. import limits
from ..items import Item
from ..options import Options
from ..sources.layout import Layout
from ..sources.ledger import Ledger
from .folders import Scanner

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
_SOURCE_KEYS = ("image_jsonl_file", "video_jsonl_file", "image_dir", "image_directory", "video_directory")

type _Keys = dict[str, Any]  # today's reader has checked their types


def read_toml(file: Path, base: Options, controls: tuple[Path, ...], ledger: Ledger) -> list[Item]:
    document = tomllib.loads(
        ledger.read(file, file.name, limits.SETTINGS_BYTES).replace("\r\n", "\n").replace("\r", "\n")
    )
    items = []
    for dataset in _as_list(document.get("datasets", [])):
        for subset in _as_list(dataset.get("subsets", [])) or [{}]:
            keys = document | _as_list(document.get("general", {}))[0] | dataset | subset
            items += _read_subset(file, keys, base, controls, ledger)
    return items


def _read_subset(file: Path, keys: _Keys, base: Options, controls: tuple[Path, ...], ledger: Ledger) -> list[Item]:
    def path(*names: str) -> Path | None:
        written = [keys[name] for name in names if keys.get(name, "").strip()]
        return ledger.find(written[0], file) if written else None

    source = path(*_SOURCE_KEYS)
    if source is None:
        return []
    own_controls = path("control_directory")
    extension = keys.get("caption_extension")
    layout = Layout(
        caption_suffixes=Layout.caption_suffixes if extension is None else (f".{extension.lower().lstrip('.')}",),
        masks=path("conditioning_data_dir"),
        controls=(own_controls,) if own_controls else controls,
        kohya_names="num_repeats" not in keys,
    )

    changes = _changes(keys, base)
    lengths = [] if keys.get("frame_extraction") == "full" else _as_list(keys.get("target_frames", []))
    items = []
    for frames in [{"frames": length} for length in lengths] or [{}]:
        items += Scanner(base.changed(str(file), **changes | frames), layout, ledger).scan(source)
    return items


def _changes(keys: _Keys, base: Options) -> _Keys:
    changes = {option: keys[key] for key, option in _OPTION_FOR_KEY.items() if key in keys}
    changes["repeats"] = base.repeats * keys.get("num_repeats", 1)
    changes["upscale"] = not keys.get("bucket_no_upscale", not base.upscale)
    if changes.get("shuffle_tags"):
        changes.setdefault("keep_tags", 0)
    if "resolution" in keys:
        sides = _as_list(keys["resolution"])
        changes["resolution"] = math.isqrt(int(sides[0] * sides[-1]))
    if keys.get("is_reg"):
        changes |= {"role": "regularisation", "trigger": ""}
    extraction = keys.get("frame_extraction")
    if extraction in ("head", "full", "chunk"):
        changes["clips"] = "all" if extraction == "chunk" else "first"
    if extraction == "full":
        changes.setdefault("frames", 129)
    return changes


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
