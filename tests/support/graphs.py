"""Workflows on the practice model, for a real server."""

import json
import time

from bootstrap import ROOT
from harness import node
from PIL import Image

from graft import practice


def training(name, **changes):
    whole = json.loads((ROOT / "practice" / "workflow.json").read_text("utf-8"))
    whole["train"]["inputs"] |= {"name": name, "rank": 4, "batch_size": 2, **changes}
    whole["train"]["inputs"]["performance"] = ["eager", 0]  # an endless run would compile
    eager = {"eager": node("GraftPerformanceSettings", compile="never")}
    return {key: whole[key] for key in ("practice", "encode", "train")} | eager


def generation(seed=1, model="practice"):
    whole = json.loads((ROOT / "practice" / "workflow.json").read_text("utf-8"))
    whole["sample_before"]["inputs"] |= {"seed": seed, "steps": 2, "model": [model, 0]}
    return {
        k: whole[k] for k in ("practice", "prompt", "no_prompt", "empty", "sample_before", "decode_before", "before")
    }


def with_previews(graph, prompts, **settings):
    graph["train"]["inputs"]["previews"] = ["previews", 0]
    settings = {"width": 64, "height": 64, "steps": 8, "cfg": 2, **settings}
    return graph | {
        "previews": node("GraftPreviewSettings", clip=["practice", 1], vae=["practice", 2], prompts=prompts, **settings)
    }


def with_mixed_folder(graph, base):
    """Mixed sizes, flips, shuffled tags and caption dropout."""
    folder = base / "input" / "mixed"
    if not folder.exists():
        folder.mkdir(parents=True)
        for index, path in enumerate(sorted(practice.DATASET.glob("*.png"))[:7]):
            Image.open(path).resize([(64, 64), (48, 64), (64, 32)][index % 3]).save(folder / path.name)
            (folder / path.name).with_suffix(".txt").write_text("a toadstool, red, small, on sky", "utf-8")
    options = {"shuffle_tags": True, "caption_dropout": 0.2, "flip": True}
    load = node("GraftLoadDataset", folder="mixed", trigger="", repeats=1, resolution=64, role="train", **options)
    graph["encode"]["inputs"]["dataset"] = ["load", 0]
    return graph | {"load": load}


def until(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def steps_done(server, name):
    """Of a run that is training now."""
    news = server.get(f"/graft/run?name={name}")
    return news["step"] if news.get("offered") else 0
