"""The oldest ComfyUI and Python that Graft runs on."""

import re
import sys

OLDEST = (0, 30, 0)


def comfyui_version() -> str:
    try:
        from comfyui_version import __version__
    except ImportError:
        return "unknown"
    return str(__version__)


def require_support() -> None:
    found = comfyui_version()
    if tuple(map(int, re.findall(r"\d+", found)[:3])) < OLDEST:
        raise RuntimeError(
            f"Graft needs ComfyUI {'.'.join(map(str, OLDEST))} or later, and this is {found}. Update ComfyUI."
        )
    if sys.version_info < (3, 11):  # noqa: UP036
        raise RuntimeError("Graft needs Python 3.11 or later. ComfyUI's portable and desktop builds have it.")
