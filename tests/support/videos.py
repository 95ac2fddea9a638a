"""Writes videos as cameras and editors do, and reads them back through Graft."""

from fractions import Fraction

import av
import files
import numpy as np
from zoo import wan_vae

from graft.dataset.media.decode import decode_cuts


def write_frames(path, frames, fps=16, codec="libx264", options=None, times=None, display=None, **properties):
    """`frames` are arrays of RGB or VideoFrames, `times` are in seconds, and `properties` are the encoder's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [f if isinstance(f, av.VideoFrame) else av.VideoFrame.from_ndarray(f, "rgb24") for f in frames]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, Fraction(fps).limit_denominator(1001), options or {})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.bit_rate = frames[0].width, frames[0].height, 4_000_000
        if times:
            encoder.time_base = Fraction(1, 1000)
        if display:
            stream.set_display_rotation(**display)
        for name, value in properties.items():
            setattr(encoder, name, value)
        for index, frame in enumerate(frames):
            if times:
                frame.pts, frame.time_base = round(1000 * times[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def numbered(count, size=(64, 48)):
    """Frame n is an even grey of 2n + 20, under a white top edge."""
    frames = np.empty((count, size[1], size[0], 3), np.uint8)
    frames[:] = (2 * np.arange(count) + 20)[:, None, None, None]
    frames[:, :8] = 255
    return list(frames)


def write_video(path, count, fps=16, size=(64, 48), codec="libx264"):
    quality = {"crf": "4"} if codec.startswith("lib") else {}
    write_frames(path, numbered(count, size), fps, codec, {"g": "12", **quality})


def clips(vae=None, **options):
    """The frames of each clip in the dataset, as arrays."""
    cuts = files.plan(files.load(**options), vae or wan_vae()).cuts
    results = dict(decode_cuts(cuts))
    return [[np.asarray(frame) for frame in results[cut].frames] for cut in cuts]


def numbers(frames):
    """Which of `numbered`'s frames these are."""
    return [round((frame[24:].mean() - 20) / 2) for frame in frames]
