"""Turns a decoded frame into what a player shows, with FFmpeg's filters: progressive, upright and in sRGB."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import av
from av.filter import Graph
from PIL import Image

from .buckets import Box, Size
from .pictures import on_background

# FFmpeg's names for the code points of ITU-T H.273. Any other counts as missing.
_MATRICES = {1: "bt709", 4: "fcc", 5: "bt470bg", 6: "smpte170m", 7: "smpte240m", 9: "bt2020nc", 10: "bt2020nc"}
_PRIMARIES = {
    1: "bt709",
    4: "bt470m",
    5: "bt470bg",
    6: "smpte170m",
    7: "smpte240m",
    9: "bt2020",
    11: "smpte431",
    12: "smpte432",
}
_HDR_TRANSFERS = {16: "smpte2084", 18: "arib-std-b67"}
_LIMITED_RANGE = 1
_FULL_RANGE = 2
_SRGB = "iec61966-2-1"
_EXACT = "flags=lanczos+accurate_rnd+full_chroma_int+full_chroma_inp"
_DEEP = "format=yuv444p12"
TRANSPOSE = "transpose=cclock_flip"  # swaps x and y, and nothing else

type Timed = tuple[av.VideoFrame, float]


@dataclass(frozen=True)
class _Input:
    """What a filter graph has to know about the frames that it will be given."""

    width: int
    height: int
    pixel_format: str
    matrix: int
    colour_range: int

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "_Input":
        return cls(frame.width, frame.height, frame.format.name, int(frame.colorspace), int(frame.color_range))


def deinterlaced(frames: Iterable[Timed]) -> Iterator[Timed]:
    """One whole frame for each that is marked as two fields. Others pass unchanged."""
    for fields, run in groupby(frames, lambda timed: _Input.of(timed[0]) if timed[0].interlaced_frame else None):
        if fields is None:
            yield from run
            continue
        graph = _graph(fields, ("bwdif=mode=send_frame",))
        times: deque[float] = deque()
        for number, (frame, time) in enumerate(run):
            times.append(time)
            frame.pts = number
            graph.vpush(frame)
            if len(times) > 1:  # it looks one frame ahead
                yield graph.vpull(), times.popleft()
        graph.vpush(None)
        yield graph.vpull(), times.popleft()


class Display:
    """Converts frames, one at a time. It keeps its latest graphs, since one for HDR takes seconds to make."""

    def __init__(self) -> None:
        self._graph = lru_cache(8)(_graph)

    def image(
        self, frame: av.VideoFrame, codec: av.VideoCodecContext, turns: tuple[str, ...], box: Box, size: Size
    ) -> Image.Image:
        """The `box` of the upright frame, scaled to `size`. `turns` are the video's `upright_filters`."""
        left, top, right, bottom = box
        width, height = size
        # The whole frame is scaled first, so that the costly conversions work on few pixels. One needs even sides.
        whole = (2 * round(width / (right - left) / 2), 2 * round(height / (bottom - top) / 2))
        x = min(round(left * whole[0]), whole[0] - width)
        y = min(round(top * whole[1]), whole[1] - height)
        stored_width, stored_height = reversed(whole) if TRANSPOSE in turns else whole
        resize = f"scale={stored_width}:{stored_height}:{_EXACT}"

        filters = (*_to_srgb(frame, codec, resize), *turns, f"crop={width}:{height}:{x}:{y}")
        graph = self._graph(_Input.of(frame), filters)
        graph.vpush(frame)
        image = Image.fromarray(graph.vpull().to_ndarray())
        return on_background(image.convert("RGB"), image.getchannel("A")) if image.mode == "RGBA" else image


def upright_filters(frame: av.VideoFrame) -> tuple[str, ...]:
    """The filters that turn and mirror a video as its display matrix says."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return ()
    # The point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(side_data))
    is_sideways = abs(b) > abs(a)
    across, down = (c, b) if is_sideways else (a, d)
    wanted = {TRANSPOSE: is_sideways, "hflip": across < 0, "vflip": down < 0}
    return tuple(name for name, is_wanted in wanted.items() if is_wanted)


def _to_srgb(frame: av.VideoFrame, codec: av.VideoCodecContext, resize: str) -> list[str]:
    """The filters that resize a frame and give 8-bit sRGB, with a player's assumptions where tags are missing."""
    pixel_format = frame.format
    has_alpha = any(component.is_alpha for component in pixel_format.components)
    is_rgb = pixel_format.is_rgb or pixel_format.has_palette
    transfer = _HDR_TRANSFERS.get(codec.color_trc)
    primaries = _PRIMARIES.get(codec.color_primaries, "bt2020" if transfer or frame.colorspace == 9 else "bt709")

    # The filters convert by a frame's tags. With these, they apply its matrix and range and nothing more.
    tags = f"setparams=color_primaries=bt709:color_trc={_SRGB}"
    if not is_rgb:
        tags += f":colorspace={_matrix(frame, primaries)}:range={_range(frame)}"
    to_rgb = f"format={'rgba' if has_alpha else 'rgb24'}"

    if transfer:
        # HDR's reference white becomes white, and what is brighter is clipped.
        # It is made RGB first, because FFmpeg 9 applies BT.601's matrix to any video when one filter does both.
        mapping = f"in_primaries={primaries}:in_transfer={transfer}:out_primaries=bt709:out_transfer={_SRGB}"
        return [tags, resize, "format=rgb48", f"scale={mapping}:intent=relative_colorimetric", to_rgb]
    # On a computer's screen, players show SDR video's values as sRGB, whatever its transfer is tagged as.
    if primaries != "bt709" and not has_alpha:
        mapping = f"iprimaries={primaries}:itrc={_SRGB}:primaries=bt709:trc={_SRGB}:space=bt709:range=tv"
        to_yuv = f"{resize}:out_color_matrix=bt709:out_range=tv"
        return [tags, to_yuv, _DEEP, f"colorspace={mapping}", f"scale={_EXACT}", to_rgb]
    return [tags, resize, to_rgb]


def _matrix(frame: av.VideoFrame, primaries: str) -> str:
    if frame.colorspace in _MATRICES:
        return _MATRICES[frame.colorspace]
    if primaries == "bt2020":
        return "bt2020nc"
    is_hd = frame.width >= 1280 or frame.height > 576
    return "bt709" if is_hd else "smpte170m"


def _range(frame: av.VideoFrame) -> str:
    if frame.color_range in (_LIMITED_RANGE, _FULL_RANGE):
        return "pc" if frame.color_range == _FULL_RANGE else "tv"
    return "pc" if frame.format.name.startswith(("yuvj", "gray", "ya")) else "tv"


def _graph(source: _Input, filters: tuple[str, ...]) -> Graph:
    graph = Graph()
    description = (
        f"video_size={source.width}x{source.height}:pix_fmt={source.pixel_format}:time_base=1/1000"
        f":colorspace={source.matrix}:range={source.colour_range}"
    )
    nodes = [graph.add("buffer", description)]
    for text in filters:
        name, _, arguments = text.partition("=")
        nodes.append(graph.add(name, arguments or None))
    graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    return graph
