"""Makes dataset files, and runs them through the dataset nodes with the practice model's real VAE and CLIP."""

import contextlib
from collections import Counter
from fractions import Fraction
from functools import cache
from unittest.mock import patch

import av
import comfy.sd
import numpy as np
import practice_kit
import pytest
import skimage.data
import torch
from PIL import Image

from graft.nodes.datasets import EncodeDataset, LoadDataset, PreviewDataset


@cache
def _photograph():
    return Image.fromarray(skimage.data.coffee())


def picture(seed=0, size=(96, 64)):
    """A different part of a photograph for each seed."""
    return _photograph().resize(size, box=(seed, 0, seed + 450, 300))


def write(folder, files):
    """Text, bytes or pictures by relative path. A number is that seed's picture."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int | Image.Image):
            (picture(content) if isinstance(content, int) else content).save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def write_video(path, frames, fps=16, size=(64, 48), codec="libx264", rotation=0):
    """Frame n is an even grey of 2n + 20, under a white top edge."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        quality = {"crf": "4"} if codec.startswith("lib") else {}
        stream = container.add_stream(codec, Fraction(fps).limit_denominator(1001), {"g": "12", **quality})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.bit_rate = *size, 4_000_000
        if rotation:
            stream.set_display_rotation(rotation)
        for index in range(frames):
            pixels = np.full((size[1], size[0], 3), 2 * index + 20, np.uint8)
            pixels[:8] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def load(folder="set", dataset=None, **options):
    return LoadDataset.execute(str(folder), dataset, **options)[0]


def captions(dataset):
    return {item.name.removeprefix("set/"): item.caption for item in dataset.items}


def link(place, target):
    """Skips the test where links cannot be made, as on Windows outside its developer mode."""
    with contextlib.suppress(OSError):
        place.symlink_to(target)
    if not place.is_symlink():
        pytest.skip("this system makes no links")


@torch.inference_mode()
def encode(dataset, vae=None, clip=None, **inputs):
    _, own_clip, own_vae, _ = practice_kit.parts()
    return EncodeDataset.execute(dataset, vae=vae or own_vae, clip=clip or own_clip, **inputs)[0]


@torch.inference_mode()
def preview(dataset, vae=None, page=1):
    """The sheet and the report."""
    return PreviewDataset.execute(dataset, vae or practice_kit.parts()[2], page).args


def samples(data):
    """Each example's plain sample, by file name."""
    return {e.name.rpartition("/")[2]: e.variants[0].sample(e.name, e.variants[0].texts[0]) for e in data.examples}


@contextlib.contextmanager
def counting():
    """Counts the pictures and the texts that reach a real VAE or CLIP."""
    counts, vae, clip = Counter(), comfy.sd.VAE.encode, comfy.sd.CLIP.encode_from_tokens

    def count_pictures(self, pixels):
        counts["pictures"] += len(pixels)
        return vae(self, pixels)

    def count_texts(self, *args, **kwargs):
        counts["texts"] += 1
        return clip(self, *args, **kwargs)

    with (
        patch.object(comfy.sd.VAE, "encode", count_pictures),
        patch.object(comfy.sd.CLIP, "encode_from_tokens", count_texts),
    ):
        yield counts
