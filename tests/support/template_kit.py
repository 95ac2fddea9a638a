"""Sets up a server on which each template runs as it is saved, on small models and small datasets."""

import json
import shutil

import pytest
import small_models
import torch
import zoo
from bootstrap import ROOT
from models import moving, tone, write_media
from PIL import Image, ImageOps
from safetensors.torch import save_file
from setups import SETUPS
from template_graphs import SECTIONS, TEMPLATES

from graft import practice
from graft.recipes.downloads import DOWNLOADS
from graft.recipes.models import MODELS

# For the models whose small stand-in has another name.
_SETUP_NAMES = {
    "SDXL": "Illustrious",
    "SD3.5": "SD3",
    "Flux.1": "Flux Kontext",
    "Flux.2": "Flux.2 klein",
    "Z-Image Turbo": "Z-Image",
    "Krea 2 Turbo": "Krea 2",
    "Qwen-Image-Edit 2511": "Qwen-Image",
    "Wan 2.1 1.3B": "Wan",
    "Wan 2.2": "Wan",
}
# In place of every input of these names.
SMALL = {"steps": 2, "resolution": 64, "more_resolutions": "", "count": 2, "max_length": 4}


def saved(title):
    return json.loads((ROOT / "example_workflows" / f"{title}.json").read_text("utf-8"))


def setup_name(model):
    return _SETUP_NAMES.get(model, model)


def skip_unless_this_comfyui_has_the_model(title):
    model = TEMPLATES[title].model
    if model and SETUPS[setup_name(model)].family not in zoo.FAMILIES:
        assert f"needs ComfyUI {MODELS[model].needs_comfyui} or later" in TEMPLATES[title].note
        pytest.skip(f"this ComfyUI has no {model}")


def install(base):
    small_models.install(base, "small_loaders")
    rows = [
        own | {"setup": setup_name(template.model), "part": key}
        for template in TEMPLATES.values()
        for key, own in template.graph.items()
        if template.model and key in (*MODELS[template.model].loaders, "remover")
    ]
    (base / "small_loaders.json").write_text(json.dumps(rows), "utf-8")
    for download in DOWNLOADS.values():
        (base / "models" / download.directory).mkdir(parents=True, exist_ok=True)
        (base / "models" / download.directory / download.name).touch()
    for name in ("Z-Image Turbo", "Krea 2 Turbo"):
        _write_helper(base / "models/loras" / MODELS[name].helper, SETUPS[setup_name(name)].model())


def _write_helper(path, model):
    weights = model.model.diffusion_model.state_dict()
    name = next(name for name, weight in weights.items() if "attn" in name or "attention" in name if weight.ndim == 2)
    outputs, inputs = weights[name].shape
    stem = f"diffusion_model.{name.removesuffix('.weight')}"
    down, up = torch.full((1, inputs), 0.1), torch.full((outputs, 1), 0.1)
    save_file({f"{stem}.lora_down.weight": down, f"{stem}.lora_up.weight": up}, path)


def write_dataset(title, folder):
    """What the template's note asks for."""
    folder.mkdir(parents=True, exist_ok=True)
    pictures = sorted(practice.DATASET.glob("*.png"))[: 12 if title.startswith("Search") else 2]
    for index, path in enumerate(pictures):
        if title.startswith("ACE-Step"):
            write_media(folder / f"{path.stem}.wav", sound=tone(2, 440 * (1 + index)))
            (folder / f"{path.stem}.lyrics.txt").write_text("[Verse]\nOne more cup", "utf-8")
        elif title in SECTIONS["Video"] | SECTIONS["Sound"]:
            sound = tone(1) if title in SECTIONS["Sound"] else None
            write_media(folder / f"{path.stem}.mkv", moving(24, (64, 64), start=60 * index), sound=sound)
        else:
            shutil.copy(path, folder)
        if title in SECTIONS["Edits"]:
            (folder / "control").mkdir(exist_ok=True)
            ImageOps.invert(Image.open(path).convert("RGB")).save(folder / "control" / path.name)
        if not title.startswith(("Caption", "DreamBooth")):
            shutil.copy(path.with_suffix(".txt"), folder)
