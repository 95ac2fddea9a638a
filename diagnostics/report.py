"""The report of Check Installation and `graft check`. It is written also when ComfyUI has changed under Graft."""

import importlib.metadata
import logging
import platform
import re
import traceback
from pathlib import Path
from time import perf_counter

import torch

from ..dataset.data import Data
from ..host import folders
from ..host.interfaces import all_changes, explain
from ..host.protocols import CLIP, ModelPatcher
from ..host.version import GRAFT, comfyui_version

_PACKAGES = "comfy-kitchen", "comfy-aimdo", "av", "nvidia-ml-py", "pillow-heif"
# From a drive, a share or the root to the last separator. A folder's name may hold spaces.
_FOLDERS = re.compile(r"""(?<![\w.:/\\])(?:[A-Za-z]:|~)?[\\/]+(?:[^\\/\n'"<>|:*?]+[\\/]+)+""")


def check(model: ModelPatcher | None, clip: CLIP | None, data: Data | None) -> tuple[str, bool]:
    """The report, and whether all is well."""
    if model is None and (clip is not None or data is not None):
        raise ValueError("Connect `model` too, or nothing at all to test the practice model.")
    if model is not None and (clip is None) == (data is None):
        raise ValueError("Connect either the model's `clip` or your `data`, to have something to run the model on.")

    began = perf_counter()
    lines = _versions()
    comfyui_changes = all_changes()
    passed = not comfyui_changes
    if comfyui_changes:
        lines.append(f"FAILED: {explain(comfyui_changes)}")
    try:
        from . import selftest  # here, since it may not even import under a ComfyUI that has changed

        lines.append(f"Custom nodes: {', '.join(folders.custom_nodes()) or 'none'}")
        for finding in selftest.run(model, clip, data):
            lines.append(finding.text)
            passed &= finding.is_good
    except Exception as error:  # it belongs in the report
        logging.exception("Graft: the check failed")
        if not comfyui_changes:  # which would be the cause, and are named already
            lines.append(_failure(error))
        passed = False
    lines.append(f"Result: {'all is well' if passed else 'FAILED'}, after {perf_counter() - began:.0f} s")
    return without_paths("\n".join(lines)), passed


def without_paths(text: str) -> str:
    """Files keep their names, and lose their folders."""
    home = Path.home()
    escaped = repr(str(home))[1:-1]  # as an error's message has it, with backslashes doubled
    for spelling in {str(home), escaped, home.as_posix()}:
        text = re.sub(rf"{re.escape(spelling)}(?!\w)", "~", text)
    return _FOLDERS.sub("", text)


def _versions() -> list[str]:
    system = f"{platform.system()} {platform.release()}"
    packages = ", ".join(f"{name} {_package_version(name)}" for name in _PACKAGES)
    return [
        f"ComfyUI: {comfyui_version()}, with Graft {GRAFT}",
        f"PyTorch: {torch.__version__}, on Python {platform.python_version()} and {system}",
        f"Packages: {packages}",
    ]


def _package_version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "missing"


def _failure(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"FAILED: {type(error).__name__}: {str(error).strip()[:1000]} (at {places})"
