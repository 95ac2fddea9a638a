"""Recipes for the importer's tests: our own, and other trainers' from checkouts in the folder GRAFT_TRAINERS."""

import asyncio
import io
import json
import os
from functools import cache
from pathlib import Path
from unittest.mock import patch

import execution
import folder_paths
import nodes
import pytest
from comfy_extras.nodes_cond import T5TokenizerOptions
from comfy_extras.nodes_hidream import QuadrupleCLIPLoader
from comfy_extras.nodes_lt_audio import LTXAVTextEncoderLoader, LTXVAudioVAELoader
from comfy_extras.nodes_model_advanced import ModelSamplingDiscrete
from comfy_extras.nodes_sd3 import TripleCLIPLoader

from graft.nodes import load_nodes
from graft.recipes.importing import import_recipe
from graft.recipes.importing.recipe import Outcome

SAMPLES = Path(__file__).parents[1] / "recipes/samples"
TRAINERS = Path(os.environ.get("GRAFT_TRAINERS", "unset"))
PRESETS = TRAINERS / "kohya_ss/presets/lora"
EXAMPLES = TRAINERS / "ai-toolkit/config/examples"
with_trainers = pytest.mark.skipif(
    "GRAFT_TRAINERS" not in os.environ, reason="needs GRAFT_TRAINERS: a folder with kohya_ss and ai-toolkit"
)
_EXTRAS = T5TokenizerOptions, QuadrupleCLIPLoader, TripleCLIPLoader, ModelSamplingDiscrete
EXTRA_NODES = {node.__name__: node for node in (*_EXTRAS, LTXAVTextEncoderLoader, LTXVAudioVAELoader)}


def from_file(path, choices=None):
    with (SAMPLES / path).open("rb") as file:
        return import_recipe(str(path), file, choices)


def from_text(name, content):
    return import_recipe(name, io.BytesIO(content if isinstance(content, bytes) else content.encode()))


def from_keys(**keys):
    """A config of sd-scripts, or with `LoRA_type` of kohya_ss, or with `dit` of musubi-tuner."""
    return from_text("recipe.json", json.dumps({"network_dim": 4, **keys}))


def from_job(**sections):
    process = {"type": "sd_trainer", "network": {"linear": 4}, "model": {"arch": "flux"}, **sections}
    return from_text("job.json", json.dumps({"config": {"name": "job", "process": [process]}}))


def lora_header(metadata, *tensors):
    header = json.dumps({"__metadata__": metadata, **{name: {} for name in tensors}}).encode()
    return len(header).to_bytes(8, "little") + header


def values(imported, *names):
    """Inputs of the graph, by such as `train.rank`."""
    return [imported.graph[name.partition(".")[0]]["inputs"][name.partition(".")[2]] for name in names]


def keys_with(imported, *outcomes):
    return {entry.key for entry in imported.recipe.entries if entry.outcome in outcomes}


def unsupported(imported):
    """The keys that change what is learnt."""
    return keys_with(imported, Outcome.UNSUPPORTED, None)


@cache
def _node_classes():
    return {node.GET_SCHEMA().node_id: node for node in load_nodes()} | EXTRA_NODES


def validation_errors(graph):
    """ComfyUI's own, as if the files that the graph names were there."""
    inputs = [value for node in graph.values() for value in node["inputs"].values()]
    files = [value for value in inputs if isinstance(value, str) and value.endswith(".safetensors")]
    with (
        patch.dict(nodes.NODE_CLASS_MAPPINGS, _node_classes()),
        patch.object(folder_paths, "get_filename_list", lambda kind: list(files)),
    ):
        is_valid, error, _, node_errors = asyncio.run(execution.validate_prompt("", graph, None))
    return node_errors or ({} if is_valid else error)
