"""Pictures, clips and sound to train on."""

import math

import av
import numpy as np
import torch
from files import picture


def pixels(image):
    return torch.from_numpy(np.array(image))[None] / 255


def moving(count, size=(96, 64), start=0):
    """A pan across a photograph."""
    return [picture(start + 2 * index, size) for index in range(count)]


def tone(seconds, hertz=440, rate=48000):
    """[2, samples]"""
    wave = 0.3 * torch.sin(2 * math.pi * hertz * torch.arange(round(seconds * rate)) / rate)
    return torch.stack([wave, wave / 2])


def write_media(path, frames=(), fps=24, sound=None, rate=48000):
    """Without loss, so that a test knows every pixel. For a clip, the name ends in .mkv."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        contents = {}
        if frames:
            video = container.add_stream("ffv1", fps, width=frames[0].width, height=frames[0].height, pix_fmt="bgr0")
            contents[video] = [av.VideoFrame.from_image(frame) for frame in frames]
        if sound is not None:
            layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(sound)]
            samples = av.AudioFrame.from_ndarray(sound.contiguous().numpy(), "fltp", layout)
            samples.rate, samples.pts = rate, 0
            contents[container.add_stream("pcm_f32le", rate, layout=layout)] = [samples]
        for stream, parts in contents.items():
            for part in [*parts, None]:
                container.mux(stream.encode(part))
