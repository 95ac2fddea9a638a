"""What musubi-tuner adds to kohya's dataset file: clips and control pictures."""

from typing import Literal

from ... import limits
from ...rules import Clipping
from .section import Section, side_of_square

SOURCE_KEYS = ("image_directory", "video_directory", "image_jsonl_file", "video_jsonl_file")
RESOLUTION = (960, 544)
DEFAULTS = {"caption_lines": "join"}
REFUSED = {
    "multiple_target": False,
    "fp_latent_window_size": 9,
    "fp_1f_clean_indices": None,
    "fp_1f_target_index": -1,  # 0 is a value here, and not "off"
    "fp_1f_no_post": False,
}

type _Way = Literal["head", "chunk", "slide", "uniform", "full"]
_WAYS: tuple[_Way, ...] = ("head", "chunk", "slide", "uniform", "full")
_VIDEO_KEYS = ("video_directory", "video_jsonl_file", "target_frames", "frame_extraction", "max_frames")
# The longer names are from its earlier versions.
_NO_RESIZE_KEYS = ("no_resize_control", "qwen_image_edit_no_resize_control", "flux_kontext_no_resize_control")
_CONTROL_RESOLUTION_KEYS = ("control_resolution", "qwen_image_edit_control_resolution")


def take_clipping(dataset: Section) -> Clipping | None:
    """None for a dataset of pictures."""
    extraction = dataset.take("frame_extraction", str, "head")
    way = next((way for way in _WAYS if way == extraction), None)
    if way is None:
        raise dataset.error(f"frame_extraction should be one of {', '.join(_WAYS)}, not {extraction!r}.")
    lengths = [dataset.check_count("target_frames", n, limits.FRAMES) for n in dataset.take_list("target_frames", int)]
    longest = dataset.take_count("max_frames", 129, limits.FRAMES)
    stride = dataset.take_count("frame_stride", 1, limits.CLIPS)
    count = dataset.take_count("frame_sample", 1, limits.CLIPS)
    source_fps = dataset.take("source_fps", float, 0.0)
    if not any(key in dataset for key in _VIDEO_KEYS):
        return None

    if dataset.base.chosen().keys() & {"frames", "clips"}:
        dataset.note("it cuts the clips itself, so Load Dataset's `frames` and `clips` are not used there.")
    lengths = [longest] if way == "full" else lengths or [1]
    return Clipping(way, tuple(lengths), stride, count, counts_frames=True, source_fps=source_fps)


def take_control_resolution(dataset: Section) -> int | None:
    sizes = [dataset.take_size(key) for key in _CONTROL_RESOLUTION_KEYS]
    keeps_size = [dataset.take(key, bool, False) for key in _NO_RESIZE_KEYS]
    for size in filter(None, sizes):
        return dataset.check_count("control_resolution", side_of_square(size), limits.RESOLUTION)
    return limits.RESOLUTION if any(keeps_size) else None
