"""What `graft check` finds out about this machine."""

import importlib.util
import platform

import numpy as np
import torch

from .. import practice
from ..dataset.data import Sample
from ..host.device import free_bytes
from ..host.practice import load
from ..host.sampling import encode_prompt
from ..host.version import comfyui_version
from ..offload.compiler import compiler_is_present
from ..offload.kernels import multiply_codes
from ..offload.plan import Keep, Plan, gigabytes
from .context import TrainingContext
from .optimizers import KINDS, missing_package


def _multiplies(device: torch.device, dtype: torch.dtype) -> bool:
    codes = torch.ones(32, 32, device=device).to(dtype)
    try:
        return multiply_codes(codes, codes)[0, 0].item() == 32
    except RuntimeError:
        return False


def report(device: torch.device) -> dict[str, str]:
    name = getattr(torch.get_device_module(device), "get_device_name", lambda _: platform.machine())(device)
    kinds = {"int8": torch.int8, "fp8": torch.float8_e4m3fn}
    return {
        "ComfyUI": comfyui_version(),
        "PyTorch": f"{torch.__version__}, on Python {platform.python_version()}",
        "Device": f"{device} ({name}), with {gigabytes(free_bytes(device))} free",
        "Compiler": "yes" if compiler_is_present(device) else "no (Triton for a GPU, C++ for a CPU)",
        "8-bit products": ", ".join(kind for kind, dtype in kinds.items() if _multiplies(device, dtype)) or "no",
        "Optimisers": ", ".join(kind for kind in KINDS if not missing_package(kind)),
        "HEIC photos": "yes" if importlib.util.find_spec("pillow_heif") else "no (pip install pillow-heif)",
    }


def gradient_error() -> float:
    """The gap to finite differences on the practice model, with every block streamed and recomputed."""
    with torch.inference_mode():
        parts = load(practice.WEIGHTS)
        ((tokens, extras),) = encode_prompt(parts.clip, "a red star")
    generator = torch.Generator().manual_seed(0)
    with TrainingContext(parts.model, torch.float32) as context:
        context.attach("LoRA", 4, 0)
        context.executor.adopt(Plan(dict.fromkeys(context.blocks, Keep.INPUTS), frozenset(context.blocks)))
        sample = Sample("The test", torch.randn(1, 4, 16, 16, generator=generator), (tokens, extras))
        batch, parameters = [context.objective.noised(sample, np.random.default_rng(0), 1)], context.parameters()
        for parameter in parameters:
            parameter.data += 0.02 * torch.randn(parameter.shape, generator=generator).to(context.device)
        context.backward(batch)
        reached = [(parameter.data, parameter.grad) for parameter in parameters if parameter.grad is not None]
        slope, step, losses = torch.nn.utils.get_total_norm([g for _, g in reached]).item(), 0.004, []
        for move in (step, -2 * step):
            for value, gradient in reached:
                value += move / slope * gradient
            with torch.no_grad():
                losses.append(context.objective.loss(batch).item())
    return abs((losses[0] - losses[1]) / (2 * step) / slope - 1)
