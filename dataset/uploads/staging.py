"""The hidden folder in which files wait until they are whole. It is in their root, so that a rename places them."""

import itertools
import shutil
from pathlib import Path

from .. import limits
from ..scratch import ScratchFolder
from .arrivals import format_bytes
from .outcome import Refused


class Staging(ScratchFolder):
    def __init__(self, root: Path) -> None:
        super().__init__(root / ".graft" / "uploads")
        self._numbers = itertools.count()

    def new_file(self) -> Path:
        return self.path / str(next(self._numbers))

    def check_room(self, size: int) -> None:
        room = max(0, shutil.disk_usage(self.path).free - limits.SPARE_DISK_BYTES)
        if size > room:
            raise Refused(f"it needs {format_bytes(size)}, and the disk has room for {format_bytes(room)}")
