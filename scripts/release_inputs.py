"""Writes the datasets and the adapter that the runs of release_workflows.py read."""

import shutil
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from PIL import Image
from release_workflows import ONE_LAYER
from safetensors.torch import save_file


def write_pictures(datasets: Path, toadstools: list[Path]) -> None:
    for name in ("plain", "controls", "masked/masks"):
        (datasets / name).mkdir(parents=True)

    for path, control in zip(toadstools[:3], toadstools[3:6], strict=True):
        shutil.copy(path, datasets / "plain")
        shutil.copy(path.with_suffix(".txt"), datasets / "plain")
        shutil.copy(control, datasets / "controls" / path.name)

    # No bucket has these shapes, so each picture is cropped.
    sizes = {"wide": (60, 44), "tall": (44, 60), "clear": (50, 64)}
    for (name, size), path in zip(sizes.items(), toadstools, strict=False):
        picture = Image.open(path).convert("RGB").resize(size)
        mask = Image.linear_gradient("L").rotate(90).resize(size)
        if name == "clear":
            picture.putalpha(mask)
        else:
            mask.save(datasets / "masked" / "masks" / f"{name}.png")
        picture.save(datasets / "masked" / f"{name}.png")
        (datasets / "masked" / f"{name}.txt").write_bytes(b"a toadstool, red, small")


def write_video(folder: Path, frames: list[Path]) -> None:
    """In lossless RGB, which every build of FFmpeg decodes alike."""
    folder.mkdir()
    (folder / "toadstools.txt").write_bytes(b"a toadstool")
    with av.open(str(folder / "toadstools.mov"), "w") as container:
        stream: Any = container.add_stream("png", 16)
        encoder = stream.codec_context
        encoder.width = encoder.height = 32
        encoder.pix_fmt = "rgb24"
        for path in frames:
            pixels = np.asarray(Image.open(path).convert("RGB").reduce(2))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def write_rescaled_boft(folder: Path) -> None:
    """Graft starts no BOFT with a `rescale`, but continues one from another trainer."""
    folder.mkdir(parents=True)
    generator = torch.Generator().manual_seed(0)
    layer = "lora_unet_" + ONE_LAYER.replace(".", "_")
    tensors = {
        f"{layer}.oft_blocks": 0.01 * torch.randn(2, 64, 2, 2, generator=generator),
        f"{layer}.rescale": 1 + 0.01 * torch.randn(128, 1, generator=generator),
        f"{layer}.alpha": torch.tensor(0.0),
    }
    save_file(tensors, folder / "rescaled.safetensors")


def write_given(given: Path, release: Path) -> None:
    toadstools = sorted((release / "practice" / "toadstools").glob("*.png"))
    write_pictures(given / "datasets", toadstools)
    write_video(given / "datasets" / "video", toadstools[:10])
    write_rescaled_boft(given / "models" / "loras")
