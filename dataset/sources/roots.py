"""Keeps all reading under the folders that ComfyUI allows, because a shared workflow can hold any path."""

import difflib
import json
import os
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath

# The files that can be typed in place of a folder.
LIST_SUFFIXES = (".toml", ".yaml", ".yml", ".json", ".jsonl", ".csv")
# Quotes around a pasted path, and the invisible mark that Windows' Properties dialogue puts before one.
_PASTED_MARKS = "\"'\u201c\u201d\u202a"
# A refused path is never looked at, so only its suffix can tell that it is a file.
_FILE_SUFFIXES = (*LIST_SUFFIXES, ".jpg", ".jpeg", ".png", ".webp", ".mp4")
_SUGGESTIONS = 3
_MOST_NAMES = 2000  # that are looked through for a suggestion


class Roots:
    """The folders that datasets may be read from."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.folders = tuple(roots)
        self.resolved = [root.resolve() for root in roots]
        # A root may itself be a link, and a path may be written through the link or through its target.
        self._spellings = self.resolved + [_normalise(root.absolute()) for root in roots]

    def holds(self, path: Path) -> bool:
        """Whether the path is under a root, both as it is written and once links are followed."""
        # As written first: on Windows, merely resolving \\host\share would sign in to that host.
        if not self._is_written_inside(path):
            return False
        resolved = path.resolve()
        return any(resolved.is_relative_to(root) for root in self.resolved)

    def name(self, path: Path) -> str:
        """The path relative to its root, as a user would type it into Load Dataset."""
        root = next(root for root in self._spellings if path.is_relative_to(root))
        return path.relative_to(root).as_posix()

    def root_of(self, path: Path) -> Path:
        """For a path that the roots hold. Its links are followed, and so are the root's."""
        resolved = path.resolve()
        return next(root for root in self.resolved if resolved.is_relative_to(root))

    def find(self, text: str, beside: Path | None = None) -> Path:
        """The file or folder that a typed or pasted path means.

        A relative path is looked for in the folder `beside`, and then in each root, with or without that root's name
        in front. Raises PermissionError for a path outside the roots, and FileNotFoundError for one that does not
        exist.
        """
        typed = _tidy(text)
        if _has_foreign_drive(typed):
            raise self._refusal(typed)

        candidates = self._candidates(typed, beside)
        allowed = [path for path in candidates if self._is_written_inside(path)]
        if not allowed:
            raise self._refusal(candidates[0].as_posix())

        found = next((path for path in allowed if path.exists()), None)
        if found is None:
            raise FileNotFoundError(
                f"Could not find {typed} in ComfyUI's {self._names} folder. "
                f"{self._suggestion(typed)}Drop your files on Load Dataset. Or copy them there, on the computer that "
                "runs ComfyUI, and type the folder's name."
            )
        if not self.holds(found):
            raise self._refusal(found.resolve().as_posix())
        return found

    def find_moved(self, text: str, beside: Path) -> Path | None:
        """What a path in a file in `beside` means, if the file was written on another computer or in another folder.

        That is the longest end of the path that exists beside the file or in a root, or else `beside` itself.
        """
        typed = _tidy(text)
        parts = [part for part in typed.split("/") if part not in ("", ".")]
        is_absolute = typed.startswith(("/", "~/")) or bool(PureWindowsPath(typed).drive)
        if is_absolute and self._is_written_inside(Path(typed)):  # written here, so it is only missing
            return None
        for start in range(1, len(parts) + 1):
            names_own_folder = parts[start - 1].casefold() == beside.name.casefold()
            if names_own_folder or (is_absolute and start < len(parts)):
                with suppress(OSError):
                    return self.find("/".join(parts[start:]), beside)
        return None

    def _candidates(self, typed: str, beside: Path | None) -> list[Path]:
        starts = self.resolved if beside is None else [beside, *self.resolved]
        candidates = [start / typed for start in starts]
        # Such as "datasets/photos" and "ComfyUI/input/photos".
        parts = Path(typed).parts
        for root in self._spellings:
            for count in (1, 2):
                if [part.casefold() for part in parts[:count]] == [part.casefold() for part in root.parts[-count:]]:
                    candidates.append(root.joinpath(*parts[count:]))
        return list(dict.fromkeys(map(_normalise, candidates)))

    def _is_written_inside(self, path: Path) -> bool:
        """Whether the path is under a root, judged without touching the disk."""
        normalised = _normalise(path)
        return any(normalised.is_relative_to(root) for root in self._spellings)

    @property
    def _names(self) -> str:
        return " or ".join(dict.fromkeys(root.name for root in self.resolved))

    def _suggestion(self, path: str) -> str:
        """A sentence that names the datasets whose last part is most like that of `path`. Empty if none is."""
        wanted = path.rstrip("/").rpartition("/")[2].casefold()
        by_last_part = defaultdict(list)
        for name in self._dataset_names:
            by_last_part[name.rpartition("/")[2].casefold()].append(name)
        close = difflib.get_close_matches(wanted[:255], by_last_part, _SUGGESTIONS)
        names = [name for last_part in close for name in by_last_part[last_part]]
        return f"Did you mean {' or '.join(names[:_SUGGESTIONS])}? " if names else ""

    @cached_property
    def _dataset_names(self) -> list[str]:
        """The folders and lists that are nearest to the roots, as they would be typed."""
        names: list[str] = []
        waiting = deque(self.resolved)
        while waiting and len(names) < _MOST_NAMES:
            with suppress(OSError), os.scandir(waiting.popleft()) as scan:
                for entry in scan:
                    is_folder = entry.is_dir(follow_symlinks=False) and not entry.is_junction()
                    if entry.name.startswith(".") or not (is_folder or entry.name.lower().endswith(LIST_SUFFIXES)):
                        continue
                    names.append(self.name(Path(entry)))
                    if is_folder:
                        waiting.append(Path(entry))
        return sorted(set(names), key=lambda name: (name.count("/"), name))

    def _refusal(self, path: str) -> PermissionError:
        """The error for a path outside the roots, with the lines that would allow its folder."""
        folder = path.rpartition("/")[0] if path.lower().endswith(_FILE_SUFFIXES) else path
        return PermissionError(
            f"{path} is outside the folders that Graft reads. {self._suggestion(path)}Copy it into ComfyUI's "
            f"{self._names} folder, on the computer that runs ComfyUI. Or, if it is on that computer, "
            "add these lines to extra_model_paths.yaml in ComfyUI's folder and restart ComfyUI:\n"
            f"graft:\n    datasets: {json.dumps(folder, ensure_ascii=False)}"
        )


def _tidy(text: str) -> str:
    typed = text.strip().strip(_PASTED_MARKS).replace("\\", "/")
    if any(character < " " for character in typed):
        raise ValueError(f"The path {text!r} holds a control character. Write paths with / instead of \\.")
    return typed


def _normalise(path: Path) -> Path:
    """The path with each ".." folded away, without following links."""
    return Path(os.path.normpath(path))


def _has_foreign_drive(typed: str) -> bool:
    """Whether the path has a drive letter and yet is not absolute here, as C:/photos is not on Linux."""
    has_drive_letter = len(PureWindowsPath(typed).drive) == 2
    return has_drive_letter and not Path(typed).is_absolute()
