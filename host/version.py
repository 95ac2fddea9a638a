"""Graft's version, and those of ComfyUI and Python that it runs on.

This module is imported first, to refuse an old ComfyUI or Python, so it must itself work on any of them.
"""

import re
import sys

GRAFT = "0.2.0"

# Versions of ComfyUI.
OLDEST = (0, 30, 0)
NEWEST_TESTED = (0, 50, 0)


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def comfyui_version() -> str:
    try:
        from comfyui_version import __version__
    except ImportError:
        return "unknown"
    return str(__version__)


def require_support() -> None:
    found = comfyui_version()
    numbers = tuple(int(number) for number in re.findall(r"\d+", found)[:3])
    if numbers < OLDEST:
        raise RuntimeError(f"Graft needs ComfyUI {dotted(OLDEST)} or later, and this is {found}. Update ComfyUI.")
    if sys.version_info < (3, 12):  # noqa: UP036
        raise RuntimeError("Graft needs Python 3.12 or later. ComfyUI's portable and desktop builds have it.")
