"""Adapter files as other tools write them, and what ComfyUI's own loader makes of any file."""

from pathlib import Path

import comfy.lora
import comfy.sd
import comfy.utils
import folder_paths
import kit
import torch
from safetensors.torch import save_file

from graft.adapters.export import export
from graft.adapters.settings import AdapterSettings
from graft.host import folders
from graft.nodes.export import ExportAdapter

# diffusers' Flux takes only heads of this size.
FLUX_FOR_DIFFUSERS = {"hidden_size": 128, "num_heads": 1, "axes_dim": [16, 56, 56]}


def run_export(*files, run="", checkpoints="latest", **inputs):
    """Export Adapter on files, each a name or tensors to save first. Gives the saved tensors and the node's `ui`."""
    for number, file in enumerate(files, 1):
        inputs[f"lora_{number}"] = file if isinstance(file, str) else saved(f"source_{number}", file)
    with torch.inference_mode():
        output = ExportAdapter.execute(run=run, checkpoints=checkpoints, **inputs)
    path = folders.output() / output.ui["text"][0]
    tensors = {key: tensor.clone() for key, tensor in comfy.utils.load_torch_file(str(path)).items()}
    assert kit.same_tensors(tensors, output[1])
    return tensors, output.ui


def saved(name, tensors, metadata=None):
    """Puts a file where Load LoRA lists it, and gives its name there."""
    root = Path(folder_paths.get_folder_paths("loras")[0])
    root.mkdir(parents=True, exist_ok=True)
    copies = {key: tensor.detach().clone().contiguous() for key, tensor in tensors.items()}
    save_file(copies, root / f"{name}.safetensors", metadata)
    folder_paths.filename_list_cache.clear()
    return f"{name}.safetensors"


@torch.inference_mode()
def stock_changes(model, tensors, clip=None, strength=1):
    """By name, what Load LoRA adds to each weight that it patches. The file must have something for one."""
    model, clip = comfy.sd.load_lora_for_models(model, clip, dict(tensors), strength, strength)
    changes = {}
    for patcher in (model, clip.patcher) if clip else (model,):
        for key, patches in patcher.patches.items():
            weight = comfy.utils.get_attr(patcher.model, key).float()
            merged = comfy.lora.calculate_weight(patches, weight.clone(), key)
            changes[key] = merged - weight
    assert changes
    return changes


def mean(*changes):
    keys = {key for one in changes for key in one}
    return {key: sum(one[key] for one in changes if key in one) / len(changes) for key in keys}


def gap(got, expected):
    """The relative distance between two sets of changes, which have to be to the same weights."""
    assert got.keys() == expected.keys()
    return kit.distance(kit.flat(got[key] for key in got), kit.flat(expected[key] for key in got))


def graft_file(model, algorithm="LoRA", rank=4, seed=0, **adapter):
    with kit.trainable(model, adapter=AdapterSettings(**adapter)) as trainable:
        kit.attach(trainable, algorithm, rank, seed)
        kit.stir(trainable)
        return export(trainable.network.adapters, torch.float32)


def lora(key, shape, rank, alpha=None, suffixes=("lora_down.weight", "lora_up.weight")):
    """A random LoRA for a weight of this shape."""
    outputs, inputs, *kernel = shape
    down, up = torch.randn(rank, inputs, *kernel), torch.randn(outputs, rank, *[1] * len(kernel))
    tensors = {f"{key}.{suffixes[0]}": down / 4, f"{key}.{suffixes[1]}": up / 4}
    return tensors if alpha is None else tensors | {f"{key}.alpha": torch.tensor(float(alpha))}


def randomised(tensors):
    return {key: 0.1 * torch.randn(tensor.shape) if tensor.ndim else tensor for key, tensor in tensors.items()}
