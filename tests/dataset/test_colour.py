"""A colour chart in each common video format comes out as a player shows it.

The charts are encoded here from the formulas of BT.601, BT.709 and BT.2100, with no help from FFmpeg.
"""

import shutil
import subprocess
from dataclasses import dataclass

import av
import kit
import numpy as np
import pytest
from videos import clips, write_frames

CHART = np.array(
    [
        *([255, 255, 255], [128, 128, 128], [20, 20, 20], [0, 0, 0]),
        *([200, 60, 40], [60, 160, 80], [40, 60, 200], [230, 190, 160]),
    ]
)
# By H.273's code points: the shares of red and blue in luma, and the primaries' chromaticities.
LUMA = {1: (0.2126, 0.0722), 5: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
PRIMARIES = {
    1: [(0.64, 0.33), (0.30, 0.60), (0.15, 0.06)],
    5: [(0.64, 0.33), (0.29, 0.60), (0.15, 0.06)],
    6: [(0.63, 0.34), (0.31, 0.595), (0.155, 0.07)],
    9: [(0.708, 0.292), (0.170, 0.797), (0.131, 0.046)],
    12: [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)],
}
PQ, HLG = 16, 18
SD, HD = (640, 480), (1280, 720)


@dataclass(frozen=True)
class Format:
    size: tuple
    matrix: int
    reference: str  # the filters with which FFmpeg converts it, when it is told what the file is
    primaries: int = 1
    transfer: int = 1
    full: bool = False
    bits: int = 8
    tagged: bool = True


# In two steps: in one, FFmpeg 9 applies BT.601's matrix whatever the file says, and is 11 off on this chart.
TO_SRGB = "scale,format=rgb48,scale=out_primaries=bt709:out_transfer=srgb:intent=relative_colorimetric"
PRIMARIES_TO_SRGB = "colorspace=itrc=srgb:trc=srgb:primaries=bt709:space=bt709:range=tv:format=yuv444p12,scale"
SDR = {
    "SD, untagged": Format(SD, 6, "scale=in_color_matrix=bt601", tagged=False),
    "HD, untagged": Format(HD, 1, "scale=in_color_matrix=bt709", tagged=False),
    "upright HD, untagged": Format(HD[::-1], 1, "scale=in_color_matrix=bt709", tagged=False),
    "NTSC": Format(SD, 6, PRIMARIES_TO_SRGB, primaries=6, transfer=6),
    "PAL": Format((720, 576), 5, PRIMARIES_TO_SRGB, primaries=5, transfer=6),
    "SD with HD's tags": Format(SD, 1, "scale"),
    "SD, full range": Format(SD, 5, "scale", full=True),
    "HD": Format(HD, 1, "scale"),
    "HD with SD's matrix": Format(HD, 6, "scale"),
    "HD, full range": Format(HD, 1, "scale", full=True),
    "HD, 10 bits": Format(HD, 1, "scale", bits=10),
    "HD, 10 bits, full range": Format(HD, 1, "scale", bits=10, full=True),
    "Display P3": Format(SD, 1, PRIMARIES_TO_SRGB, primaries=12, transfer=13),
    "BT.2020": Format(SD, 9, PRIMARIES_TO_SRGB, primaries=9, transfer=14, bits=10),
}
HDR = {
    "HLG": Format(SD, 9, TO_SRGB, primaries=9, transfer=HLG, bits=10),
    "PQ": Format(SD, 9, TO_SRGB, primaries=9, transfer=PQ, bits=10),
    "PQ, full range": Format(HD, 9, TO_SRGB, primaries=9, transfer=PQ, bits=10, full=True),
}
FORMATS = SDR | HDR


def to_xyz(primaries):
    columns = np.array([[x / y, 1, (1 - x - y) / y] for x, y in PRIMARIES[primaries]]).T
    return columns * np.linalg.solve(columns, [0.3127 / 0.3290, 1, 0.3583 / 0.3290])


def signal(form):
    """The chart's R'G'B' in 0..1. HDR's reference white is 203 nits."""
    srgb = CHART / 255
    light = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    light = np.maximum(light @ np.linalg.solve(to_xyz(form.primaries), to_xyz(1)).T, 1e-9)
    if form.transfer == PQ:
        power = (light * 203 / 10000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    if form.transfer == HLG:
        shown = light * 203 / 1000
        scene = shown * (shown @ to_xyz(9)[1])[:, None] ** (-0.2 / 1.2)
        bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def write_chart(path, form):
    red, green, blue = signal(form).T
    red_share, blue_share = LUMA[form.matrix]
    luma = red_share * red + (1 - red_share - blue_share) * green + blue_share * blue
    chroma = np.array([(blue - luma) / (2 - 2 * blue_share), (red - luma) / (2 - 2 * red_share)])
    unit = 2 ** (form.bits - 8)
    if form.full:
        codes = [luma * (256 * unit - 1), *(128 * unit + chroma * (256 * unit - 1))]
    else:
        codes = [unit * (16 + 219 * luma), *(unit * (128 + 224 * chroma))]

    frame = av.VideoFrame(*form.size, "yuv420p" if form.bits == 8 else "yuv420p10le")
    for plane, values in zip(frame.planes, codes, strict=True):
        kind = np.dtype("u1" if form.bits == 8 else "<u2")
        row = np.resize(
            np.repeat(values.round().astype(kind), plane.width // len(CHART)), plane.line_size // kind.itemsize
        )
        plane.update(np.tile(row, plane.height).tobytes())
    tags = {}
    if form.tagged:
        tags = {"colorspace": form.matrix, "color_primaries": form.primaries, "color_trc": form.transfer}
        tags["color_range"] = 2 if form.full else 1
    for name, value in tags.items():
        setattr(frame, name, value)
    write_frames(path, [frame], options={"qp": "1", "preset": "ultrafast"}, pix_fmt=frame.format.name, **tags)


def patches(pixels):
    height, width, _ = pixels.shape
    return pixels[height // 2, (2 * np.arange(len(CHART)) + 1) * width // (2 * len(CHART))].astype(int)


def through_graft(path, form):
    write_chart(path, form)
    return patches(clips(resolution=256)[0][0])


@pytest.mark.parametrize("name", kit.slow_but([*SDR, "HLG", "PQ"], FORMATS))
def test_each_format_gives_the_chart(folder, name):
    assert np.abs(through_graft(folder / "a.mp4", FORMATS[name]) - CHART).max() <= 3


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program, version 8 or later")
@pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
def test_each_format_is_within_4_of_the_ffmpeg_program(folder, form):
    found = through_graft(folder / "a.mp4", form)
    command = ["ffmpeg", "-v", "error", "-i", folder / "a.mp4", "-vf", f"{form.reference},format=rgb24"]
    content = subprocess.check_output([*command, "-f", "rawvideo", "-"])
    expected = patches(np.frombuffer(content, np.uint8).reshape(*form.size[::-1], 3))
    assert np.abs(found - expected).max() <= 4
