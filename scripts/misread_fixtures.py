"""Keeps runs that release 0.1.0 started on datasets which it read wrongly, for tests/released/test_misread_runs.py.

    python scripts/misread_fixtures.py

That release's own code makes them, in tests/released/0.1.0/misread/: `given/` has the datasets, `graphs/` each run's
API workflow, and `stopped/` each run's folder, cancelled halfway.
"""

import importlib
import os
import runpy
import shutil
import struct
import sys
import tempfile
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from bootstrap import COMFYUI
from environment import extract
from harness import Graph, node
from PIL import Image
from release_fixtures import RELEASED, cancelling_halfway, keep, write_json
from release_workflows import CLIP, MODEL, SAMPLING, connect, read_from, training

COMMIT = "0970304"
TARGET = RELEASED / "0.1.0" / "misread"

# A number is that toadstool.
FILES: dict[str, str | int] = {
    "kohya/d.toml": "[[datasets]]\nresolution = 32\n[[datasets.subsets]]\nimage_dir = 'x'\ncaption_extension = '.txt'\n"
    "caption_prefix = 'mira,'\nshuffle_caption = true\n",
    **{"kohya/x/a.png": 0, "kohya/x/a.txt": "red, small\nA toadstool.", "kohya/x/b.png": 1, "kohya/x/rejects/c.png": 2},
    **{f"costume/{name}/1.png": number for number, name in enumerate(("hat", "mask", "shoes"))},
    **{f"costume/{name}/1.txt": f"a {name}" for name in ("hat", "mask", "shoes")},
    **{"controls/1.png": 0, "controls/control/1.png": 1, "controls/control/1_1.png": 2},
    **{"trigger/a.png": 0, "trigger/a.txt": "por la mañana", "trigger/b.png": 1},
    **{f"twins/{copy}{number}.png": number for number in range(1, 4) for copy in "ab"},
    "exif/a.png": 0,
    "epochs/d.toml": "[[datasets]]\nresolution = 32\n[[datasets.subsets]]\nimage_dir = '8_x'\n",
    "epochs/8_x/a.png": 0,
    "project/captions.json": '{"version": 1}',
    **{"project/img/2_ohwx/a.png": 0, "project/reg/1_man/r.png": 1, "project/model/sample/s.png": 2},
    "video/d.toml": "[[datasets]]\nvideo_directory = '.'\nresolution = 32\ntarget_frames = [5]\n"
    "frame_extraction = 'uniform'\nframe_sample = 2\n",
}


def write_given(datasets: Path, toadstools: list[Path]) -> None:
    for name, content in FILES.items():
        (datasets / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            Image.open(toadstools[content]).reduce(2).save(datasets / name)
        else:
            (datasets / name).write_bytes(content.encode())

    # On its side, and with text for its resolution.
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.open(toadstools[1]).convert("RGB").reduce(2).save(datasets / "exif" / "b.jpg", exif=exif)
    (datasets / "exif" / "damaged.png").write_bytes((datasets / "exif" / "a.png").read_bytes()[:200])

    write_video(datasets / "video" / "a.mp4", "libx264", dict(enumerate(toadstools)))
    # With frames missing, which the release took for an early end.
    write_video(datasets / "dropped" / "b.avi", "mpeg4", {n: toadstools[n] for n in (0, 1, 2, 3, 12, 13, 14, 15, 16)})
    shutil.copy(datasets / "video" / "a.mp4", datasets / "dropped")


def write_video(path: Path, codec: str, pictures: dict[int, Path]) -> None:
    """`pictures` are by their frames' numbers."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as container:
        stream: Any = container.add_stream(codec, Fraction(30))
        stream.codec_context.width = stream.codec_context.height = 32
        for number, picture in pictures.items():
            frame = av.VideoFrame.from_ndarray(np.asarray(Image.open(picture).convert("RGB").reduce(2)), "rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def workflows() -> dict[str, Graph]:
    def run(folder: str, train: dict[str, Any] | None = None, **options: Any) -> Graph:
        graph = training(steps=4, **train or {})
        read_from(graph, folder, **options)
        return graph

    def on_video(folder: str) -> Graph:
        graph = run(folder, {"model": ["wan", 0], "batch_size": 1})
        graph["wan"] = node("ExactVideoModel")
        graph["encode"]["inputs"]["vae"] = ["wan", 1]
        connect(graph, "adapter", "GraftAdapterSettings", include="self_attn.v")
        return graph

    chained = run("trigger", {"data": ["class", 0]}, trigger="Ana", class_words="woman")
    drawing = {"model": MODEL, "count": 1, "prompts": "a red star", **SAMPLING, "clip": CLIP}
    chained["class"] = node("GraftClassImages", data=["encode", 0], role="regularisation", **drawing)
    in_epochs = run("epochs/d.toml")
    connect(in_epochs, "optimizer", "GraftOptimizerSettings", epochs=1)
    graphs = {
        "epochs": in_epochs,
        "project": run("project"),
        "dropped": on_video("dropped"),
        "kohya": run("kohya/d.toml"),
        "costume": run("costume"),
        "controls": run("controls"),
        "trigger": chained,
        "twins": run("twins", {"validation_share": 0.2}),
        "exif": run("exif"),
        "frame_rate": on_video("video"),
        "musubi": on_video("video/d.toml"),
    }
    for name, graph in graphs.items():
        graph["train"]["inputs"]["name"] = name
    return graphs


def main() -> None:
    if TARGET.exists():
        sys.exit(f"{TARGET} exists. Delete it to make it again.")
    os.environ["COMFYUI_DIR"] = str(COMFYUI)  # the release has no ComfyUI of its own
    with tempfile.TemporaryDirectory(prefix="graft-release-", ignore_cleanup_errors=True) as name:
        release = Path(name).resolve() / "release"
        base = release.with_name("base")
        extract(COMMIT, release)
        write_given(TARGET / "given" / "datasets", sorted((release / "practice" / "toadstools").glob("*.png")))
        shutil.copytree(TARGET / "given", base)

        # From here on, `graft` is the release.
        runpy.run_path(str(release / "scripts" / "bootstrap.py"))["load"]("--base-directory", str(base))
        sys.path.append(str(RELEASED))
        comfyui = importlib.import_module("in_process")
        with comfyui.installed():
            for run, graph in workflows().items():
                write_json(TARGET / "graphs" / f"{run}.json", graph)
                with cancelling_halfway(base / "output", graph), suppress(comfyui.Cancelled):
                    comfyui.run(graph)
                    raise RuntimeError(f"The run {run} was not cancelled.")
        keep(base / "output", TARGET / "stopped")


if __name__ == "__main__":
    main()
