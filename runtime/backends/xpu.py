"""Intel GPUs."""

import importlib.util

from .base import Backend


class XPUBackend(Backend):
    def can_compile(self) -> bool:
        return importlib.util.find_spec("triton") is not None
