"""ComfyUI's dynamic-VRAM loading, which is the default on NVIDIA GPUs, with no gpu.

The patcher, the lazy layers and the read-only memory maps are the real ones. Only the paging of weights onto a
gpu is missing, so ComfyUI itself cannot sample under it here.
"""

import contextlib
import tempfile
import uuid
from pathlib import Path
from unittest.mock import patch

import comfy.memory_management
import comfy.model_management
import comfy.model_patcher
import comfy.utils
import comfy_aimdo.control
import pytest
from comfy.model_patcher import ModelPatcherDynamic
from safetensors.torch import save_file

_FILES = tempfile.TemporaryDirectory(prefix="graft-mapped-", ignore_cleanup_errors=True)


def is_enabled():
    return comfy.memory_management.aimdo_enabled


@contextlib.contextmanager
def enabled():
    """As main.py switches it on."""
    if comfy_aimdo.control.lib is None:
        pytest.skip("comfy-aimdo has no library for this system")
    with (
        patch.object(comfy.memory_management, "aimdo_enabled", True),
        patch.object(comfy.model_patcher, "CoreModelPatcher", _OnAnyDevice),
    ):
        try:
            yield
        finally:
            comfy.model_management.unload_all_models()


class _OnAnyDevice(ModelPatcherDynamic):
    def __new__(cls, *args, **kwargs):
        return object.__new__(cls)  # on a CPU, ComfyUI's makes a plain patcher instead

    def _vbar_get(self, create=False):
        return None

    def partially_unload(self, *args, **kwargs):
        return self.restore_loaded_backups()

    def partially_unload_ram(self, *args, **kwargs):
        self.register_load_device(self.load_device)  # tests move a patcher to another device
        return super().partially_unload_ram(*args, **kwargs)


def mapped(weights):
    """These tensors as ComfyUI reads them from a file."""
    path = Path(_FILES.name, f"{uuid.uuid4().hex}.safetensors")
    save_file({key: tensor.contiguous().clone() for key, tensor in weights.items()}, path)
    return comfy.utils.load_torch_file(str(path))


def plain(patcher):
    """The same model and patches under the patcher that can sample without a gpu."""
    if not patcher.is_dynamic():
        return patcher
    return patcher.clone(disable_dynamic=True, model_override=patcher.get_clone_model_override())
