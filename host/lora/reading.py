"""Reads an adapter file's tensors as Load LoRA does. It imports none of ComfyUI's models, which take seconds."""

from pathlib import Path

import comfy.lora_convert
import comfy.utils
from torch import Tensor

from ...adapters.export import is_finite


def read_tensors(name: str, path: Path) -> dict[str, Tensor]:
    """`name` is what messages call the file."""
    try:
        # Copied, since Windows lets nobody replace or delete a file for as long as it is mapped.
        tensors = {key: tensor.clone() for key, tensor in comfy.utils.load_torch_file(str(path), True).items()}
        tensors = comfy.lora_convert.convert_lora(tensors)
    except FileNotFoundError:
        raise
    except Exception as error:  # each file format has errors of its own
        raise ValueError(f"{name} cannot be read as an adapter: {error}") from error
    for key, tensor in tensors.items():
        if not is_finite(tensor):
            raise ValueError(f"{name} holds NaN or infinite values, in {key}.")
    return tensors
