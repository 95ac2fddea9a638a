"""Keeps all reading under the folders that ComfyUI allows. A shared workflow can hold any path."""

import json
import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

_FILES = (".toml", ".jsonl", ".csv", ".jpg", ".jpeg", ".png", ".webp", ".mp4")


class Roots:
    def __init__(self, roots: Sequence[Path]) -> None:
        self._real = [root.resolve() for root in roots]
        self._spellings = [*self._real, *(Path(os.path.normpath(root.absolute())) for root in roots)]

    def holds(self, path: Path) -> bool:
        """Whether the path is under a root, as written and once links are followed."""
        # As written first: on Windows, merely resolving \\host\share would sign in to that host.
        return self._written_inside(path) and any(map(path.resolve().is_relative_to, self._real))

    def _written_inside(self, path: Path) -> bool:
        return any(map(Path(os.path.normpath(path)).is_relative_to, self._spellings))

    def name(self, path: Path) -> str:
        """The path as a user would type it into Load Dataset."""
        return next(path.relative_to(root) for root in self._spellings if path.is_relative_to(root)).as_posix()

    def find(self, text: str, beside: Path | None = None) -> Path:
        """What a typed or pasted path means. A relative one starts at `beside`, or else at a root."""
        typed = text.strip().strip("\"'\u201c\u201d\u202a").replace("\\", "/")
        if any(character < " " for character in typed):
            raise ValueError(f"The path {text!r} holds a control character. Write paths with / instead of \\.")
        foreign = len(PureWindowsPath(typed).drive) == 2 and not Path(typed).is_absolute()
        starts = self._real if beside is None else [beside, *self._real]
        places = [] if foreign else [Path(os.path.normpath(start / typed)) for start in starts]
        inside = list(dict.fromkeys(filter(self._written_inside, places)))
        if not inside:
            raise PermissionError(self._refusal(typed if foreign else places[0].as_posix()))
        found = next((place for place in inside if place.exists()), None)
        if found is None:
            raise FileNotFoundError(f"Could not find {typed}. Looked for:\n" + "\n".join(map(str, inside)))
        if not self.holds(found):
            raise PermissionError(self._refusal(found.resolve().as_posix()))
        return found

    def _refusal(self, path: str) -> str:
        folder = path.rpartition("/")[0] if path.lower().endswith(_FILES) else path
        return (
            f"{path} is outside the folders that Graft reads ({', '.join(map(str, self._real))}). Move it there, "
            "or add these lines to extra_model_paths.yaml in ComfyUI's folder and restart ComfyUI:\n"
            f"graft:\n    datasets: {json.dumps(folder, ensure_ascii=False)}"
        )
