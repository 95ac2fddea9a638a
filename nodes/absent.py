"""What an output gives when the input that it depends on is not connected."""

from typing import NoReturn


class Absent:
    """Harmless until a node uses it, and then it says why it is empty.

    That node would blame the checkpoint for a None. ComfyUI's ExecutionBlocker would let the job count as a success.
    """

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, name: str) -> NoReturn:
        # This kind of error, since ComfyUI's cache looks over every output with `hasattr`.
        raise AttributeError(vars(self).get("_reason", name))
