"""The dataset that an upload goes to, which need not exist yet."""

from dataclasses import dataclass
from pathlib import Path

from ..catalogue import typed_name
from ..sources.listing import SYSTEM_FILES, fold
from ..sources.roots import Roots
from .names import split_path
from .outcome import Refused


@dataclass(frozen=True)
class Target:
    folder: Path
    root: Path
    name: str  # as it is typed into Load Dataset


def find_target(typed: str, roots: Roots) -> Target:
    """The folder that Load Dataset would read, or else a new one in the first root."""
    try:
        folder = _existing_folder(typed, roots) or _new_folder(typed, roots)
        root = writable_root(folder, roots)
        if any(path.is_file() for path in (folder, *folder.parents)):
            raise Refused("it is a file. Drop on the folder that holds its pictures")
    except Refused as refusal:
        raise Refused(f'Nothing can be added to "{typed}": {refusal}.') from None
    return Target(folder, root, typed_name(folder, roots) if folder.exists() else roots.name(folder))


def writable_root(path: Path, roots: Roots) -> Path:
    """The root that a path really lies in. Refuses a link to the outside, and hidden places such as .graft."""
    if not roots.holds(path):
        raise Refused("a link on its way leads out of the dataset folders")
    root = roots.root_of(path)
    parts = [fold(part) for part in path.resolve().relative_to(root).parts]
    if not parts:
        raise Refused("that is the folder of all the datasets, so choose another name")
    if any(part.startswith(".") or part in SYSTEM_FILES for part in parts):
        raise Refused("it is hidden, or the system's")
    return root


def _existing_folder(typed: str, roots: Roots) -> Path | None:
    try:
        return roots.find(typed)
    except PermissionError:
        raise Refused("it leads out of the dataset folders") from None
    except (OSError, ValueError):  # if the name is at fault, `split_path` says how
        return None


def _new_folder(typed: str, roots: Roots) -> Path:
    first, *rest = split_path(typed.strip().replace("\\", "/"))
    for root in roots.folders:
        if rest and fold(first) == fold(root.name):  # such as "datasets/photos"
            return root.resolve().joinpath(*rest)
    return roots.resolved[0].joinpath(first, *rest)
