"""Keeps what a release leaves on a user's disk, for the tests in tests/released/.

    python scripts/release_fixtures.py COMMIT

The commit's own code makes all of it, in tests/released/<its version>/:

    given/       the datasets and the adapter that the runs read, as in ComfyUI's base folder
    workflows/   each run's API workflow
    stopped/     ComfyUI's output folder, with each run cancelled halfway
    finished/    the same, with each run trained to its end without a break
    longer/      the files and metrics that the finished runs reach with half as many steps again
    templates/   the editor's templates
    exported/    what the editor exports from each template, and the practice workflow

It needs the Python of the tests, and Chromium.
"""

import argparse
import importlib
import io
import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av
import editor
import harness
import numpy as np
import torch
from bootstrap import COMFYUI, ROOT
from harness import Graph, node
from PIL import Image
from safetensors.torch import load_file, save_file

RELEASED = ROOT / "tests" / "released"
MODEL = ["practice", 0]
CLIP = ["practice", 1]
VAE = ["practice", 2]
TOADSTOOLS = ["practice", 3]
# These have one shape, so only their order tells their optimiser states apart.
TWO_LAYERS = "double_blocks.*.img_attn.proj"
ONE_LAYER = "double_blocks.0.img_attn.proj"
SAMPLING = {"clip": CLIP, "vae": VAE, "width": 32, "height": 32, "steps": 2, "cfg": 2.0}

EXPORT = """async (workflow) => {
    await app.loadGraphData(workflow);
    await new Promise((resolve) => setTimeout(resolve, 700));
    return (await app.graphToPrompt()).output;
}"""


def training(algorithm: str = "LoRA", rank: int = 1, **inputs: Any) -> Graph:
    """Eight steps on one layer of the practice model."""
    links = {"model": MODEL, "data": ["encode", 0], "adapter": ["adapter", 0], "performance": ["performance", 0]}
    settings = {"steps": 8, "batch_size": 2, "learning_rate": 0, "seed": 7, "save_every": 0}
    return {
        "practice": node("GraftPracticeModel"),
        "encode": node("GraftEncodeDataset", dataset=TOADSTOOLS, vae=VAE, clip=CLIP),
        "adapter": node("GraftAdapterSettings", include=ONE_LAYER),
        "performance": node("GraftPerformanceSettings", compile="never"),
        "train": node("GraftTrainLora", algorithm=algorithm, rank=rank, **links | settings | inputs),
    }


def connect(graph: Graph, socket: str, kind: str, **inputs: Any) -> None:
    graph[socket] = node(kind, **inputs)
    graph["train"]["inputs"][socket] = [socket, 0]


def read_from(graph: Graph, folder: str, **options: Any) -> None:
    required = {"trigger": "", "repeats": 1, "resolution": 32, "role": "train"}
    graph["load"] = node("GraftLoadDataset", folder=folder, **required | options)
    graph["encode"]["inputs"]["dataset"] = ["load", 0]


def algorithm_runs() -> dict[str, Graph]:
    def run(algorithm: str, rank: int, **adapter: Any) -> Graph:
        graph = training(algorithm, rank)
        read_from(graph, "plain")
        connect(graph, "adapter", "GraftAdapterSettings", **{"include": TWO_LAYERS} | adapter)
        return graph

    return {
        "lora": run("LoRA", 2, alpha=1.0, dropout=0.1),
        "lora_to_k": run("LoRA", 1, include="to_k", blocks="0, 2"),
        "loha": run("LoHa", 2, include=ONE_LAYER),
        "lokr_low_rank": run("LoKr", 2),
        "lokr_full": run("LoKr", 2, full_matrix=True),
        "dora": run("DoRA", 1),
        "oft": run("OFT", 2, constraint=1e-4),
        "boft": run("BOFT", 4, include=ONE_LAYER),
        "boft_rescale": run("BOFT", 2, include="", continue_from="rescaled.safetensors"),
    }


def optimizer_runs() -> dict[str, Graph]:
    def run(steps: int = 8, **optimizer: Any) -> Graph:
        graph = training(steps=steps)
        read_from(graph, "plain")
        connect(graph, "optimizer", "GraftOptimizerSettings", **optimizer)
        return graph

    return {
        "no_ema": run(ema=0, schedule="cosine", warmup_steps=2, accumulation=2, lora_plus=4.0),
        "prodigy": run(optimizer="Prodigy", steps=24),  # its first steps are hardly more than rounding
        "adafactor": run(optimizer="Adafactor"),
        "sgd": run(optimizer="SGD"),
    }


def text_runs() -> dict[str, Graph]:
    def run(**text: Any) -> Graph:
        graph = training()
        read_from(graph, "plain", trigger="ohwx")
        graph["clip"] = node("ExactTextEncoder")
        graph["encode"]["inputs"]["clip"] = ["clip", 0]
        connect(graph, "text", "GraftTextSettings", clip=["clip", 0], token=True, token_start="star", **text)
        return graph

    return {
        # The token has stopped when the run is cancelled, and the adapter stops two steps later.
        "text": run(token_until=0.25, adapter_until=0.75),
        # With nothing left to train in it, the text encoder is put away in the longer run's first step.
        "token": run(adapter=False, token_until=0.7),
    }


def data_runs() -> dict[str, Graph]:
    watched = training(validation_share=0.1, save_every=3)
    connect(watched, "optimizer", "GraftOptimizerSettings", ema=0.3)
    connect(watched, "previews", "GraftPreviewSettings", prompts="a toadstool on sky", **SAMPLING)

    masked = training()
    read_from(masked, "masked", flip=True, alpha_mask=True, shuffle_tags=True, caption_dropout=0.2)
    connect(masked, "loss", "GraftLossSettings", outside_mask=0.1)

    controls = training()
    read_from(controls, "plain", control_folder="controls", flip=True)

    video = training(model=["wan", 0], batch_size=1)
    video["wan"] = node("ExactVideoModel")
    video["encode"]["inputs"]["vae"] = ["wan", 1]
    read_from(video, "video", frames=5, clips="all")
    connect(video, "adapter", "GraftAdapterSettings", include="self_attn.v")

    drawing = {"model": MODEL, "count": 2, "prompts": "a red star on navy", **SAMPLING}
    regularised = training(data=["class", 0])
    read_from(regularised, "plain")
    regularised["class"] = node("GraftClassImages", data=["encode", 0], role="regularisation", **drawing)

    slider = training(data=["slider", 0])
    del slider["encode"]
    slider["class"] = node("GraftClassImages", role="train", **drawing)
    ends = {"towards": "a red star", "away": "a blue star", "distance": 1.0}
    slider["slider"] = node("GraftSliderPrompts", data=["class", 0], clip=CLIP, **ends)

    return {
        "validation_previews": watched,
        "masked_flipped": masked,
        "controls": controls,
        "video": video,
        "class_images": regularised,
        "slider": slider,
    }


def workflows() -> dict[str, Graph]:
    graphs = algorithm_runs() | optimizer_runs() | text_runs() | data_runs()
    for name, graph in graphs.items():
        graph["train"]["inputs"]["name"] = name
    return graphs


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


def write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content) + "\n", "utf-8", newline="\n")


@contextmanager
def cancelling_halfway(output: Path, graph: Graph) -> Iterator[None]:
    """Presses Cancel when Train LoRA's progress bar is half full."""
    import comfy.model_management
    import comfy.utils

    train = graph["train"]["inputs"]
    metrics = output / "graft" / train["name"] / "metrics.jsonl"

    def update(bar: Any, done: int, total: int | None = None, preview: Any = None) -> None:
        is_training = metrics.exists() and total == train["steps"]
        if is_training and done == train["steps"] // 2:
            comfy.model_management.interrupt_current_processing()

    with patch.object(comfy.utils.ProgressBar, "update_absolute", update):
        yield


def keep(output: Path, place: Path, *left_out: str) -> None:
    """A report inlines a chart library, and is written anew at each checkpoint."""
    shutil.copytree(output, place, ignore=shutil.ignore_patterns(".*", "report.html", *left_out))


def require_learning(loras: Path) -> None:
    """A tensor that is still zero would make its test pass whatever the code does."""
    for path in loras.iterdir():
        for key, tensor in load_file(path).items():
            if not (key.endswith(".alpha") or tensor.any()):
                raise RuntimeError(f"The run {path.stem} has learnt nothing in {key}.")


def make_runs(release: Path, base: Path, target: Path) -> None:
    write_given(target / "given", release)
    shutil.copytree(target / "given", base)
    graphs = workflows()
    for name, graph in graphs.items():
        write_json(target / "workflows" / f"{name}.json", graph)

    # From here on, `graft` is the release.
    runpy.run_path(str(release / "scripts" / "bootstrap.py"))["load"]("--base-directory", str(base))
    sys.path.append(str(RELEASED))
    comfyui = importlib.import_module("in_process")
    output = base / "output"

    with comfyui.installed():
        for name, graph in graphs.items():
            with cancelling_halfway(output, graph), suppress(comfyui.Cancelled):
                comfyui.run(graph)
                raise RuntimeError(f"The run {name} was not cancelled.")
        keep(output, target / "stopped")
        shutil.rmtree(output)

        for graph in graphs.values():
            comfyui.run(graph)
        require_learning(output / "loras")
        keep(output, target / "finished")
        for published in ("loras", "embeddings"):
            shutil.rmtree(output / published)

        for graph in graphs.values():
            graph["train"]["inputs"]["steps"] += graph["train"]["inputs"]["steps"] // 2
            comfyui.run(graph)
        keep(output, target / "longer", "settings.json", "checkpoints", "resume", "previews")
        for of_checkpoints in (target / "longer").glob("graft/*/embeddings"):
            shutil.rmtree(of_checkpoints)


def export_templates(release: Path, base: Path, target: Path) -> None:
    shutil.copytree(release / "example_workflows", target / "templates", ignore=shutil.ignore_patterns("*.jpg"))
    shutil.copytree(release, base / "custom_nodes" / "graft")
    with (
        patch.object(harness, "install_pack"),  # it would put this checkout in the release's place
        harness.Server(base) as server,
        editor.browser() as chromium,
    ):
        page = editor.open_editor(chromium, server)
        for path in sorted((target / "templates").glob("*.json")):
            graph = page.evaluate(EXPORT, json.loads(path.read_bytes()))
            write_json(target / "exported" / path.name, graph)
    shutil.copy(release / "practice" / "workflow.json", target / "exported")


def extract(commit: str, folder: Path) -> None:
    command = ["git", "-c", "core.autocrlf=false", "archive", commit]
    content = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(folder, filter="data")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit", help="the commit or tag of the release")
    commit = parser.parse_args().commit
    os.environ["COMFYUI_DIR"] = str(COMFYUI)  # the release has no ComfyUI of its own

    with tempfile.TemporaryDirectory(prefix="graft-release-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        release = folder / "release"
        extract(commit, release)
        version = tomllib.loads((release / "pyproject.toml").read_text("utf-8"))["project"]["version"]
        target = RELEASED / version
        if target.exists():
            sys.exit(f"{target} exists. A release's fixtures are made once; delete them to make them again.")

        make_runs(release, folder / "runs", folder / "made")
        export_templates(release, folder / "editor", folder / "made")
        shutil.copytree(folder / "made", target)

    size = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
    print(f"Wrote {size / 1e6:.2f} MB to {target}.")


if __name__ == "__main__":
    main()
