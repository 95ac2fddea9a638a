"""Whether a run is being trained, here or in another process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from .. import live
from ..folder import RunFolder
from .access import is_link, is_own_file

# Otherwise one request would take the lock that another holds for a sign of training.
_ONE_AT_A_TIME = threading.Lock()


class InUse(Exception):
    pass


def is_training(folder: RunFolder) -> bool:
    if folder.name in live.RUNNING:
        return True
    lock = folder.lock()
    if not is_own_file(folder, Path(lock.lock_file)):  # looking must not create it
        return False
    try:
        with _ONE_AT_A_TIME, lock:
            return False
    except Timeout:
        return True
    except OSError:  # a folder that is read-only
        return False


@contextmanager
def while_idle(folder: RunFolder) -> Iterator[None]:
    """Keeps anyone from training the run meanwhile. Raises `InUse` if someone is."""
    refusal = InUse(f"{folder.name} is training. Stop it first.")
    if folder.name in live.RUNNING:
        raise refusal
    lock = folder.lock()
    if is_link(Path(lock.lock_file)):  # locking could empty the file that it points to
        Path(lock.lock_file).unlink()
    try:
        with _ONE_AT_A_TIME:
            lock.acquire()
    except Timeout:
        raise refusal from None
    try:
        yield
    finally:
        lock.release()
