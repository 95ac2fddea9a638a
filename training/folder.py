"""Where a run's files go. Nothing is ever overwritten."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
from torch import Tensor

from ..dataset.storage import write_whole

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


class RunFolder:
    def __init__(self, output: Path, name: str) -> None:
        self._loras = output / "loras"
        self.name = next(
            n for n in numbered(name) if not (self._adapter(n).exists() or (output / "graft" / n).exists())
        )
        self.path = output / "graft" / self.name
        (self.path / "checkpoints").mkdir(parents=True)
        self._loras.mkdir(exist_ok=True)

    def _adapter(self, name: str) -> Path:
        return self._loras / f"{name}.safetensors"

    def save_checkpoint(self, tensors: dict[str, Tensor], step: int) -> Path:
        return self._save(self.path / "checkpoints" / f"{self.name}_{step:06}.safetensors", tensors, step)

    def save_adapter(self, tensors: dict[str, Tensor], step: int) -> Path:
        return self._save(next(p for p in map(self._adapter, numbered(self.name)) if not p.exists()), tensors, step)

    @staticmethod
    def _save(path: Path, tensors: dict[str, Tensor], step: int) -> Path:
        metadata = {"graft_version": str(FORMAT_VERSION), "ss_steps": str(step)}
        write_whole(path, safetensors.torch.save(tensors, metadata))
        return path
