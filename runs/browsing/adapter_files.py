"""A run's finished adapters, and copies of adapters for other people."""

import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from ...host import folders
from ...storage import file_metadata, header
from ..folder import RunFolder
from ..privacy import public_metadata
from .access import is_link

_ALIGNMENT = 8  # of a safetensors header


def published_adapters(folder: RunFolder, published: Iterable[str]) -> list[Path]:
    """Of the files that its metrics name, those in output/loras that are still this run's."""
    adapters = []
    for recorded in published:
        kind, _, name = recorded.partition("/")
        path = folders.output() / "loras" / name
        if kind != "loras" or path.name != name or path.suffix != ".safetensors" or is_link(path):
            continue
        try:
            if _run_named_in(path, path.stat().st_mtime_ns) == folder.name:
                adapters.append(path)
        except OSError:
            continue
    return adapters


def public_header(file: BinaryIO) -> bytes:
    """Reads an adapter's header, and returns one with no private metadata. The tensors' bytes can follow unchanged."""
    entries = header(file)
    if not entries:
        raise ValueError("The file is damaged.")
    entries["__metadata__"] = public_metadata(entries.get("__metadata__", {}))
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


@lru_cache(256)  # a large adapter's header takes milliseconds to parse, and the panel asks every second
def _run_named_in(path: Path, modified_ns: int) -> str | None:
    metadata = file_metadata(path)
    return metadata.get("ss_output_name") if "graft_version" in metadata else None
