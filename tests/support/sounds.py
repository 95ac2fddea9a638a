"""Writes audio files and videos with sound, and reads them back through Graft with no VAE."""

from dataclasses import replace
from fractions import Fraction

import av
import numpy as np

from graft.dataset.encode import open_cache
from graft.dataset.media.cuts import Geometry
from graft.dataset.media.decode import decode_cuts
from graft.dataset.media.plan import plan_cuts
from graft.dataset.sheet import preview
from graft.host import folders

SILENT_MODEL = Geometry(8, lambda frames: (frames - 1) // 4 * 4 + 1)
TOLD_THE_RATE = replace(SILENT_MODEL, sound="soundtracks")  # as LTX-2 is
AT_24_FPS = replace(TOLD_THE_RATE, fps=24)  # as MiniMax H3 is
MUSIC_MODEL = Geometry(1, sound="only", seconds=240)
_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}
_CODECS = {".wav": "pcm_s16le", ".flac": "flac", ".mp3": "libmp3lame", ".m4a": "aac"}


def tone(seconds, rate=16000, pitch=440, channels=1):
    wave = 0.5 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)
    return np.tile(wave.astype(np.float32), (channels, 1))


def beeps(seconds, times, rate=48000, channels=2):
    """A faint hum, and a beep of 50 ms at each of these times."""
    waveform = 0.02 * tone(seconds, rate, 200, channels)
    beep = tone(0.05, rate, 1000)
    for time in times:
        start = round(time * rate)
        waveform[:, start : start + beep.shape[1]] = beep
    return waveform


def beep_times(sound):
    loud = np.flatnonzero(sound.waveform[0].abs().numpy() > 0.15) / sound.rate
    return loud[np.diff(loud, prepend=-1) > 0.1].tolist()


def flash_times(frames, fps):
    return [index / fps for index, frame in enumerate(frames) if np.asarray(frame).mean() > 128]


def _add_audio(container, codec, waveform, rate):
    bit_rate = 64_000 if codec in ("libmp3lame", "wmav2") else 192_000  # higher, LAME fails to flush some lengths
    return container.add_stream(
        codec, rate, {"strict": "experimental"}, layout=_LAYOUTS[len(waveform)], bit_rate=bit_rate
    )


def _audio_packets(stream, waveform, rate, start=0):
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(waveform.T).reshape(1, -1), "flt", _LAYOUTS[len(waveform)])
    frame.sample_rate = rate
    frame.time_base = Fraction(1, rate)
    frame.pts = round(start * rate)
    return [*stream.encode(frame), *stream.encode()]


def write_audio(path, waveform, rate=16000, codec=None, has_cover=False):
    """`waveform` is float32 [channels, samples]."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = _add_audio(container, codec or _CODECS[path.suffix.lower()], waveform, rate)
        if has_cover:
            cover = container.add_stream("png", width=32, height=32, pix_fmt="rgb24")
            cover.disposition = av.stream.Disposition.attached_pic
            container.mux([*cover.encode(av.VideoFrame(32, 32, "rgb24")), *cover.encode()])
        container.mux(_audio_packets(stream, waveform, rate))
    return path


def write_film(
    path, seconds, waveform, flashes=(), fps=24, rate=48000, codecs=("libx264", "aac"), starts=(0, 0), gap=(0, 0)
):
    """A dark video with a white frame at each of `flashes`, which count from its first frame.

    `starts` are the times of the first frame and the first sample. The sound's packets within `gap` are lost.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    white = {round(time * fps) for time in flashes}
    with av.open(str(path), "w") as container:
        video = container.add_stream(codecs[0], fps, {"g": "12"}, width=64, height=48)
        audio = _add_audio(container, codecs[1], waveform, rate)
        packets = []
        for index in range(round(seconds * fps)):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 255 if index in white else 30, np.uint8), "rgb24")
            frame.time_base = Fraction(1, fps)
            frame.pts = round(starts[0] * fps) + index
            packets += video.encode(frame)
        packets += video.encode()
        for packet in _audio_packets(audio, waveform, rate, starts[1]):
            if not gap[0] <= packet.pts * packet.time_base < gap[1]:
                packets.append(packet)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def plan(dataset, geometry):
    return plan_cuts(dataset, geometry, open_cache(dataset, folders.cache(), "test"), lambda done, total: None)


def decoded(dataset, geometry):
    """Each cut with what it decodes to, in the plan's order."""
    cuts = plan(dataset, geometry).cuts
    results = dict(decode_cuts(cuts))
    return [(cut, results[cut]) for cut in cuts]


def sheet_and_report(dataset, geometry):
    return preview(dataset, geometry, None, folders.cache(), 1, lambda done, total: None)


def report(dataset, geometry):
    return sheet_and_report(dataset, geometry)[1]
