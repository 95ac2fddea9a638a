"""Frees a run's resume state, or deletes the run. Finished adapters are outside its folder, and stay."""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...storage import delete, retrying
from ..folder import RunFolder
from .access import is_link, own_files
from .locks import while_idle


def free_resume_state(folder: RunFolder) -> int:
    """Returns the bytes that were freed."""
    freed = 0
    with while_idle(folder):
        states = list(own_files(folder, folder.states()).values())
        for path in states if folder.checkpoints() else states[:-1]:  # the last may be all that is left of the run
            freed += path.stat().st_size
            delete(path)
    return freed


def delete_run(folder: RunFolder) -> None:
    """A link in the folder is removed, and what it points to is not."""
    lock_file = Path(folder.lock().lock_file)
    with while_idle(folder):
        for path in list(folder.path.iterdir()):
            if path.name not in (lock_file.name, folder.settings_file.name):
                _remove(path)
        # Last, so that a run with a file that cannot be deleted stays in the list.
        delete(folder.settings_file)
    with suppress(OSError):  # a new run of this name may have claimed the folder already
        lock_file.unlink(missing_ok=True)  # Windows keeps it for as long as it is held
        folder.path.rmdir()


def _remove(path: Path) -> None:
    if path.is_dir() and not is_link(path):
        retrying(partial(shutil.rmtree, path))
    else:
        delete(path)
