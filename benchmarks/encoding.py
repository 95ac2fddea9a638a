"""Times the way from a folder to encoded data, through the nodes."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av
import folder_paths
import numpy as np
import skimage.data
import torch
from comfy_extras import nodes_dataset
from measure import peak_memory
from PIL import Image

from graft.nodes.datasets import EncodeDataset, LoadDataset
from graft.nodes.practice import PracticeModel


def make_pictures(base: str, count: int, width: int, height: int) -> None:
    """A photograph with a camera's grain, different in each file, and a caption each."""
    folder, rng = Path(base, "input", "set"), np.random.default_rng(0)
    folder.mkdir(parents=True)
    photograph = np.asarray(Image.fromarray(skimage.data.coffee()).resize((width, height))).clip(0, 247)
    for number in range(count):
        Image.fromarray(photograph + rng.integers(0, 8, photograph.shape, np.uint8)).save(
            folder / f"{number}.jpg", quality=92
        )
        (folder / f"{number}.txt").write_text(f"cup {number}", "utf-8")
    time.sleep(2)  # the cache does not trust the times of newer files


def make_video(base: str, name: str, frames: int, stride: int) -> None:
    """A pan across a photograph at 720p, and musubi-tuner's settings for a clip of 17 frames every `stride` frames."""
    folder = Path(base, "input", "set")
    folder.mkdir(parents=True)
    photograph = np.asarray(Image.fromarray(skimage.data.coffee()).resize((1600, 720)))
    with av.open(str(folder / name), "w") as container:
        stream: Any = container.add_stream("libx264", 16, {"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = 1280, 720
        for number in range(frames):
            pixels = np.ascontiguousarray(photograph[:, number % 320 :][:, :1280])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    keys = f"target_frames = [17]\nframe_extraction = 'slide'\nframe_stride = {stride}\nresolution = [112, 64]"
    (folder / "clips.toml").write_text(f"[[datasets]]\nvideo_directory = '.'\n{keys}", "utf-8")


@torch.inference_mode()
def time_video(base: str) -> tuple[float, int, int]:
    """Seconds, peak bytes and clips."""
    vae, clip = _encoders(base, "Wan's at width 4")
    results = []

    def work() -> None:
        results.append(EncodeDataset.execute(LoadDataset.execute("set/clips.toml")[0], vae=vae, clip=clip)[0])

    return *_timed(work), len(results[0].examples)


def _encoders(base: str, vae_name: str) -> tuple[Any, Any]:
    folder_paths.set_input_directory(f"{base}/input")
    folder_paths.set_user_directory(f"{base}/user")
    _, clip, vae, _ = PracticeModel.execute().args
    if vae_name != "practice":
        import zoo

        vae = zoo.taesd(4) if vae_name == "TAESD" else zoo.wan_vae()
    return vae, clip


def _timed(work: Callable[[], Any]) -> tuple[float, int]:
    with peak_memory() as peak:
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
    return seconds, peak[0]


@torch.inference_mode()
def time_graft(base: str, stage: str, resolution: int, vae_name: str) -> tuple[float, int, int, int]:
    """Seconds, peak bytes, and how many pictures and texts were encoded, in a process that has just started."""
    vae, clip = _encoders(base, vae_name)
    if "edited" in stage:
        Path(base, "input", "set", "0.txt").write_text("a saucer", "utf-8")
    counts, encode_pictures, encode_text = [0, 0], vae.encode, clip.encode_from_tokens

    def pictures(pixels: torch.Tensor) -> Any:
        counts[0] += len(pixels)
        return encode_pictures(pixels)

    def text(*args: Any, **kwargs: Any) -> Any:
        counts[1] += 1
        return encode_text(*args, **kwargs)

    def work() -> None:
        LoadDataset.fingerprint_inputs("set", resolution=resolution)
        EncodeDataset.execute(LoadDataset.execute("set", resolution=resolution)[0], vae=vae, clip=clip)

    with patch.object(vae, "encode", pictures), patch.object(clip, "encode_from_tokens", text):
        return *_timed(work), counts[0], counts[1]


@torch.inference_mode()
def time_comfyui(base: str, longer_edge: int, vae_name: str) -> tuple[float, int]:
    vae, clip = _encoders(base, vae_name)

    def work() -> None:
        images, texts = nodes_dataset.LoadImageTextDataSetFromFolderNode.execute("set").args
        small = [
            nodes_dataset.ResizeImagesByLongerEdgeNode.execute(image, longer_edge=longer_edge)[0] for image in images
        ]
        nodes_dataset.MakeTrainingDataset.execute(small, [vae], [clip], texts)

    return _timed(work)
