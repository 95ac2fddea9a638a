"""Makes dataset files, and runs them through the dataset nodes with the practice model's real VAE and CLIP."""

import contextlib
import io
import struct
from collections import Counter
from functools import cache
from unittest.mock import patch

import comfy.sd
import practice_kit
import pytest
import skimage.data
import torch
from PIL import Image

from graft.dataset.encode import open_cache
from graft.dataset.media.plan import plan_cuts
from graft.host import folders
from graft.host.conditioning.geometry import geometry
from graft.nodes.datasets import EncodeDataset, LoadDataset, PreviewDataset


@cache
def _photograph():
    return Image.fromarray(skimage.data.coffee())


def picture(seed=0, size=(96, 64)):
    """A different part of a photograph for each seed."""
    return _photograph().resize(size, box=(seed, 0, seed + 450, 300))


def unlike_others(seed):
    """Patches of colour, where `picture` gives near-duplicates."""
    patches = torch.randint(256, (4, 4, 3), generator=torch.Generator().manual_seed(seed), dtype=torch.uint8)
    return Image.fromarray(patches.numpy()).resize((64, 64))


# A tag's number, the type that it is stored as, and its value: text or a fraction where a number should be.
MISTYPED_TAGS = [(0x011A, 2, b"72\0\0"), (0x0128, 2, b"in\0\0"), (0x0213, 11, struct.pack("<f", 1.5))]


def sideways_exif(tag, kind, value):
    """EXIF data with the orientation 6 and one more tag."""
    count = 1 if kind == 11 else 3
    entries = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI", tag, kind, count) + value
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)


def png_bytes():
    content = io.BytesIO()
    picture(size=(32, 32)).save(content, "PNG")
    return content.getvalue()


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


def load(folder="set", dataset=None, **options):
    return LoadDataset.execute(str(folder), dataset, **options)[0]


def captions(dataset):
    return {item.name.removeprefix("set/"): " | ".join(item.captions) for item in dataset.items}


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
def preview(dataset, vae=None, page=1, clip=None):
    """The sheet and the report."""
    return PreviewDataset.execute(dataset, vae or practice_kit.parts()[2], page, clip).args


def plan(dataset, vae=None):
    """The cuts, with nothing decoded."""
    cache = open_cache(dataset, folders.cache(), "test")
    return plan_cuts(dataset, geometry(vae or practice_kit.parts()[2]), cache, lambda done, total: None)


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
