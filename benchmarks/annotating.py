"""The server's peak memory, and the time, to mask datasets of several sizes through Update Dataset. For Linux."""

import argparse
import os
import re
import tempfile
import time
from pathlib import Path

import skimage.data
from harness import Server, node
from PIL import Image

# ComfyUI's own nodes. The first makes another picture of each, as a node that prepares it for a model would.
_GRAPH = {
    "load": node("GraftLoadDataset", folder="set", trigger="", repeats=1, resolution=1024, role="train"),
    "items": node("GraftDatasetItems", dataset=["load", 0]),
    "invert": node("ImageInvert", image=["items", 0]),
    "mask": node("ImageToMask", image=["invert", 0], channel="blue"),
    "update": node("GraftUpdateDataset", items=["items", 2], masks=["mask", 0]),
}


def _peak_mb(server: Server) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text("utf-8")
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) // 1000


def _seconds_to_run(server: Server) -> float:
    start = time.perf_counter()
    server.wait(server.queue(_GRAPH), seconds=7200)
    return time.perf_counter() - start


def measure(count: int, side: int, base: Path) -> str:
    folder = base / "datasets/set"
    folder.mkdir(parents=True)
    Image.fromarray(skimage.data.coffee()).resize((side, side * 3 // 4)).save(base / "photograph.jpg")
    for number in range(count):
        os.link(base / "photograph.jpg", folder / f"{number}.jpg")
    with Server(base) as server:
        idle = _peak_mb(server)
        first = _seconds_to_run(server)
        peak = _peak_mb(server)
        again = _seconds_to_run(server)
    assert len(list(folder.glob("*.png"))) == count
    return f"{count:,} pictures: {peak - idle} MB over idle, {first:.0f} s, and {again:.1f} s when queued again"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[100, 1000])
    parser.add_argument("--side", type=int, default=1024)
    arguments = parser.parse_args()
    for size in arguments.counts:
        with tempfile.TemporaryDirectory() as temporary:
            print(measure(size, arguments.side, Path(temporary)), flush=True)
