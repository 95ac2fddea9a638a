"""Imports ComfyUI and the pack into a plain Python process, for tests, benchmarks and scripts."""

import importlib.util
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMFYUI = Path(os.environ.get("COMFYUI_DIR") or ROOT / ".dev" / "ComfyUI").resolve()
_A_DAY = 86_400  # seconds


def device_flags() -> list[str]:
    """ComfyUI does not fall back on the CPU by itself."""
    import torch

    return [] if torch.accelerator.is_available() else ["--cpu"]


def load(*flags: str, pack: Path = ROOT) -> None:
    """Start ComfyUI with these command-line flags, and make the pack importable as `graft`."""
    # huggingface_hub's client overflows on a timeout of more than 24 days, which is how some set-ups say "no limit".
    if float(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > _A_DAY:
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(_A_DAY)
    # First on the path, or the pack's `nodes/` would hide ComfyUI's `nodes.py`.
    sys.path.insert(0, str(COMFYUI))
    import comfy.options

    comfy.options.enable_args_parsing()
    own_arguments = sys.argv
    sys.argv = ["main.py", *flags, *device_flags()]
    importlib.import_module("comfy.cli_args")
    sys.argv = own_arguments

    spec = importlib.util.spec_from_file_location("graft", pack / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["graft"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["graft"])
