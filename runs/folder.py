"""What a run's folder holds, and how its files are named."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..storage import retrying

FORMAT_VERSION = 1


def file_name(name: str) -> str:
    """The user's text as one file name that Windows, macOS and Linux all accept."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", name.strip().removesuffix(".safetensors"))
    name = name.encode(errors="replace")[:100].decode(errors="ignore").strip(". ")
    if not name:
        raise ValueError("Type a name for the adapter in Train LoRA's `name`.")
    return f"_{name}" if re.match(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", name, re.IGNORECASE) else name


def numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))


def _by_step(folder: Path) -> dict[int, Path]:
    matches = ((re.search(r"(?:^|_)(\d{6,})$", path.stem), path) for path in folder.glob("*.safetensors"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match and path.name[0] != "."))


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def previews(self) -> Path:
        return self.path / "previews"

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"{self.name}_{step:06}.safetensors"

    def checkpoints(self) -> dict[int, Path]:
        return _by_step(self.path / "checkpoints")

    def embedding(self, checkpoint: Path) -> Path:
        return self.path / "embeddings" / checkpoint.name

    def state(self, step: int) -> Path:
        return self.path / "resume" / f"{step:06}.safetensors"

    def states(self) -> dict[int, Path]:
        return _by_step(self.path / "resume")

    def settings(self) -> dict[str, Any]:
        """Empty for a folder that holds no run."""
        path = self.path / "settings.json"
        try:
            stored = json.loads(retrying(path.read_bytes))
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise ValueError(f"{path} is damaged ({error}). Mend it, or train under another name.") from None
        if stored["version"] != FORMAT_VERSION:
            raise ValueError(f"{path} is from a newer Graft. Update Graft, or train under another name.")
        return stored
