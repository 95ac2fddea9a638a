"""Graft's version, and those of ComfyUI and Python that it runs on."""

import re
import sys

GRAFT = "0.2.0"
OLDEST, NEWEST_TESTED = (0, 30, 0), (0, 33, 0)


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
    if tuple(map(int, re.findall(r"\d+", found)[:3])) < OLDEST:
        raise RuntimeError(f"Graft needs ComfyUI {dotted(OLDEST)} or later, and this is {found}. Update ComfyUI.")
    if sys.version_info < (3, 12):  # noqa: UP036
        raise RuntimeError("Graft needs Python 3.12 or later. ComfyUI's portable and desktop builds have it.")
