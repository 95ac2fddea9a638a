"""Finds runs and their files for requests. A name is only ever compared with those on disk, and no link is followed."""

import os
from collections.abc import Container, Mapping
from pathlib import Path

from ..folder import RunFolder
from ..root import runs_folder

# What reading a run's folder raises, if its files were cut short, edited or are being deleted.
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError)


def is_link(path: Path | os.DirEntry[str]) -> bool:
    return path.is_symlink() or path.is_junction()


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without links. One that is missing, or is a link itself, holds nothing."""
    try:
        return [] if is_link(folder) else _without_links(folder)
    except OSError:
        return []


def run_folders(names: Container[str] | None = None) -> list[RunFolder]:
    """All of them, or those with these names."""
    try:
        candidates = _without_links(runs_folder())  # which the user may have linked to another disk
    except OSError:
        return []
    named = (RunFolder(Path(entry)) for entry in candidates if names is None or entry.name in names)
    return list(filter(is_browsable, named))


def find_run(name: str) -> RunFolder | None:
    return next(iter(run_folders({name})), None)


def is_browsable(folder: RunFolder) -> bool:
    """Whether it is a run, and the files that describe it are its own."""
    try:
        return folder.holds_a_run() and not any(map(is_link, (folder.path, folder.settings_file, folder.metrics)))
    except OSError:  # a folder that may not be read
        return False


def is_own_file(folder: RunFolder, path: Path) -> bool:
    """For a file in the run's folder, or in one of its subfolders."""
    return path.is_file() and not is_link(path) and (path.parent == folder.path or not is_link(path.parent))


def own_files(folder: RunFolder, files: Mapping[int, Path]) -> dict[int, Path]:
    """Of its checkpoints or its resume states."""
    return {step: path for step, path in files.items() if is_own_file(folder, path)}


def find_preview(folder: RunFolder, name: str) -> Path | None:
    """Or a picture of its scores."""
    found = (entry for own in (folder.previews, folder.scores) for entry in entries(own))
    return next((Path(entry) for entry in found if entry.name == name and entry.is_file()), None)


def _without_links(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        return [entry for entry in found if not is_link(entry)]
