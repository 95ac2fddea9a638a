"""Lets a node that writes files run again once one of them is deleted, where ComfyUI would answer from its cache."""

from collections.abc import Iterable
from pathlib import Path


class WrittenFiles:
    def __init__(self) -> None:
        self._paths: set[Path] = set()
        self._losses = 0

    def add(self, paths: Iterable[Path]) -> None:
        self._paths.update(paths)

    def losses(self) -> int:
        """For the node's fingerprint. It rises when a file has gone, and stays the same once that is made again."""
        missing = {path for path in self._paths if not path.exists()}
        self._paths -= missing
        self._losses += len(missing)
        return self._losses
