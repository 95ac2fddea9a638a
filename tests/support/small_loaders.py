"""A custom node for a test server. Under it ComfyUI's own loaders give small models for the templates' files."""

import json
from pathlib import Path

import folder_paths
import nodes
from comfy_api.latest import io
from setups import SETUPS
from small_models import SmallRemover

NODE_CLASS_MAPPINGS = {}


def _load(kind, inputs):
    rows = json.loads(Path(folder_paths.base_path, "small_loaders.json").read_text("utf-8"))
    row = next(row for row in rows if row["class_type"] == kind and row["inputs"].items() <= inputs.items())
    setup, part = SETUPS[row["setup"]], row["part"]
    if kind == "CheckpointLoaderSimple":
        return setup.model(), setup.clip(), setup.vae()
    if part in ("model", "low_noise_model"):
        return (setup.model(seed=int(part == "low_noise_model")),)
    return (SmallRemover() if part == "remover" else getattr(setup, part)(),)


def _replace(kind):
    node_class = nodes.NODE_CLASS_MAPPINGS[kind]
    if issubclass(node_class, io.ComfyNode):
        node_class.execute = classmethod(lambda cls, **inputs: io.NodeOutput(*_load(kind, inputs)))
    else:
        setattr(node_class, node_class.FUNCTION, lambda self, **inputs: _load(kind, inputs))


for _kind in (
    *("CheckpointLoaderSimple", "UNETLoader", "CLIPLoader", "DualCLIPLoader", "VAELoader"),
    *("LTXAVTextEncoderLoader", "LTXVAudioVAELoader", "LoadBackgroundRemovalModel"),
):
    _replace(_kind)
