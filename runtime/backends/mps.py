"""Apple's GPUs."""

from .base import Backend


class MPSBackend(Backend):
    has_unified_memory = True
