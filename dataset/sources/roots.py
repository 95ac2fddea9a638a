"""Keeps all reading under the folders that ComfyUI allows, because a shared workflow can hold any path."""

import json
import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

# Quotes around a pasted path, and the invisible mark that Windows' Properties dialogue puts before one.
_PASTED_MARKS = "\"'\u201c\u201d\u202a"
# A refused path is never looked at, so only its suffix can tell that it is a file.
_FILE_SUFFIXES = (".toml", ".jsonl", ".csv", ".jpg", ".jpeg", ".png", ".webp", ".mp4")


class Roots:
    """The folders that datasets may be read from."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._resolved = [root.resolve() for root in roots]
        # A root may itself be a link, and a path may be written through the link or through its target.
        self._spellings = self._resolved + [_normalise(root.absolute()) for root in roots]

    def holds(self, path: Path) -> bool:
        """Whether the path is under a root, both as it is written and once links are followed."""
        # As written first: on Windows, merely resolving \\host\share would sign in to that host.
        if not self._is_written_inside(path):
            return False
        resolved = path.resolve()
        return any(resolved.is_relative_to(root) for root in self._resolved)

    def name(self, path: Path) -> str:
        """The path relative to its root, as a user would type it into Load Dataset."""
        root = next(root for root in self._spellings if path.is_relative_to(root))
        return path.relative_to(root).as_posix()

    def find(self, text: str, beside: Path | None = None) -> Path:
        """The file or folder that a typed or pasted path means.

        A relative path is looked for in the folder `beside`, and then in each root. Raises PermissionError for a
        path outside the roots, and FileNotFoundError for one that does not exist.
        """
        typed = text.strip().strip(_PASTED_MARKS).replace("\\", "/")
        if any(character < " " for character in typed):
            raise ValueError(f"The path {text!r} holds a control character. Write paths with / instead of \\.")
        if _has_foreign_drive(typed):
            raise self._refusal(typed)

        starts = self._resolved if beside is None else [beside, *self._resolved]
        candidates = list(dict.fromkeys(_normalise(start / typed) for start in starts))
        allowed = [path for path in candidates if self._is_written_inside(path)]
        if not allowed:
            raise self._refusal(candidates[0].as_posix())

        found = next((path for path in allowed if path.exists()), None)
        if found is None:
            raise FileNotFoundError(f"Could not find {typed}. Looked for:\n" + "\n".join(map(str, allowed)))
        if not self.holds(found):
            raise self._refusal(found.resolve().as_posix())
        return found

    def _is_written_inside(self, path: Path) -> bool:
        """Whether the path is under a root, judged without touching the disk."""
        normalised = _normalise(path)
        return any(normalised.is_relative_to(root) for root in self._spellings)

    def _refusal(self, path: str) -> PermissionError:
        """The error for a path outside the roots, with the lines that would allow its folder."""
        folder = path.rpartition("/")[0] if path.lower().endswith(_FILE_SUFFIXES) else path
        roots = ", ".join(map(str, self._resolved))
        return PermissionError(
            f"{path} is outside the folders that Graft reads ({roots}). Move it there, "
            "or add these lines to extra_model_paths.yaml in ComfyUI's folder and restart ComfyUI:\n"
            f"graft:\n    datasets: {json.dumps(folder, ensure_ascii=False)}"
        )


def _normalise(path: Path) -> Path:
    """The path with each ".." folded away, without following links."""
    return Path(os.path.normpath(path))


def _has_foreign_drive(typed: str) -> bool:
    """Whether the path has a drive letter and yet is not absolute here, as C:/photos is not on Linux."""
    has_drive_letter = len(PureWindowsPath(typed).drive) == 2
    return has_drive_letter and not Path(typed).is_absolute()
