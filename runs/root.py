"""The folder under ComfyUI's output that holds all the runs."""

from pathlib import Path

from ..host import folders
from .folder import RunFolder


def runs_folder() -> Path:
    return folders.output() / "graft"


def stored_runs() -> dict[str, RunFolder]:
    """By name. Look a name from the user up here, and never make it into a path."""
    candidates = map(RunFolder, runs_folder().glob("*"))
    return {folder.name: folder for folder in candidates if folder.holds_a_run()}
