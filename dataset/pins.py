"""Keeps the cache's entries readable while they are in use, even if the cache is deleted or another process trims it.

Each gets a second name, in a folder beside the cache. A hard link takes no room, and the content stays on the disk
for as long as either name does.
"""

import os
import shutil
import weakref
from functools import cached_property
from pathlib import Path

from ..storage import delete
from .scratch import ScratchFolder


class Pins:
    """They are removed together with this object."""

    def __init__(self, cache_folder: Path) -> None:
        self.cache_folder = cache_folder

    @cached_property
    def folder(self) -> Path:
        scratch = ScratchFolder(self.cache_folder.with_name(f"{self.cache_folder.name}_in_use"))
        weakref.finalize(self, scratch.remove)
        return scratch.path

    def pin(self, name: str) -> None:
        """Raises FileNotFoundError if the cache has no such file."""
        # Strings, because making a Path for each of thousands of entries is slow.
        source = f"{self.cache_folder}{os.sep}{name}"
        target = f"{self.folder}{os.sep}{name}"
        try:
            os.link(source, target)
        except OSError:  # it is pinned already, or the drive has no hard links, as with exFAT
            self.folder.mkdir(parents=True, exist_ok=True)
            delete(Path(target))
            shutil.copyfile(source, target)
