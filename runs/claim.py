"""A run's folder while this process trains in it."""

from pathlib import Path

from filelock import Timeout

from ..storage import despite_deletion, write_whole
from .folder import RunFolder

_PATIENCE = 0.5  # seconds. The panel takes the lock for an instant, to tell a crashed run from one that is training.


class Claim:
    """It holds the folder's lock, and a copy of each small file, to put back whatever is deleted meanwhile."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._lock = folder.lock()
        self._files: dict[Path, bytes] = {}
        self._acquire()

    def write(self, path: Path, content: bytes) -> None:
        self._files[path] = content
        write_whole(path, content)

    def mend(self) -> bool:
        """Returns whether any file was missing."""
        if not Path(self._lock.lock_file).exists():  # a lock on a deleted file keeps nobody out
            self._lock.release()
            self._acquire()
        missing = [path for path in self._files if not path.exists()]
        for path in missing:
            write_whole(path, self._files[path])
        return bool(missing)

    def close(self) -> None:
        self._lock.release()

    def _acquire(self) -> None:
        def acquire() -> None:
            self.folder.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=_PATIENCE)

        try:
            despite_deletion(acquire)
        except Timeout:
            raise RuntimeError(
                f"Another ComfyUI is training {self.folder.name} now. Wait for it, or train under another name."
            ) from None
