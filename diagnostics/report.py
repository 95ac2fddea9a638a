"""The report of Check Installation and `graft check`. It is written also when ComfyUI has changed under Graft."""

import importlib.metadata
import logging
import platform
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from ..dataset.data import Data
from ..host import folders
from ..host.interfaces import changes, explain
from ..host.version import GRAFT, comfyui_version

_PACKAGES = "comfy-kitchen", "comfy-aimdo", "av", "nvidia-ml-py", "pillow-heif"
# From a drive, a share or the root to the last separator. A folder's name may hold spaces.
_FOLDERS = re.compile(r"""(?<![\w.:/\\])(?:[A-Za-z]:|~)?[\\/]+(?:[^\\/\n'"<>|:*?]+[\\/]+)+""")


def without_paths(text: str) -> str:
    """Files keep their names, and lose their folders."""
    for home in {str(Path.home()), repr(str(Path.home()))[1:-1], Path.home().as_posix()}:
        text = re.sub(rf"{re.escape(home)}(?!\w)", "~", text)
    return _FOLDERS.sub("", text)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "missing"


def _installation() -> Iterator[str]:
    yield f"ComfyUI: {comfyui_version()}, with Graft {GRAFT}"
    system = f"{platform.system()} {platform.release()}"
    yield f"PyTorch: {torch.__version__}, on Python {platform.python_version()} and {system}"
    yield f"Packages: {', '.join(f'{name} {_version(name)}' for name in _PACKAGES)}"


def _failure(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"FAILED: {type(error).__name__}: {str(error).strip()[:1000]} (at {places})"


def check(model: Any, clip: Any, data: Data | None) -> tuple[str, bool]:
    """The report, and whether all is well."""
    if model is None and (clip is not None or data is not None):
        raise ValueError("Connect `model` too, or nothing at all to test the practice model.")
    if model is not None and (clip is None) == (data is None):
        raise ValueError("Connect either the model's `clip` or your `data`, to have something to run the model on.")
    began, lines = perf_counter(), list(_installation())
    found = [change for own in changes().values() for change in own]
    passed = not found
    if found:
        lines.append(f"FAILED: {explain(found)}")
    try:
        from . import selftest

        lines.append(f"Custom nodes: {', '.join(folders.custom_nodes()) or 'none'}")
        for line, good in selftest.run(model, clip, data):
            lines.append(line)
            passed &= good
    except Exception as error:  # it belongs in the report
        logging.exception("Graft: the check failed")
        lines += [] if found else [_failure(error)]
        passed = False
    lines.append(f"Result: {'all is well' if passed else 'FAILED'}, after {perf_counter() - began:.0f} s")
    return without_paths("\n".join(lines)), passed
