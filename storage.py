"""Atomic writes, content digests, and a checksummed file format for nested tensors."""

import io
import json
import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from blake3 import blake3
from torch import Tensor

TEMPORARY = ".partial"  # the suffix of a file that is still being written
_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 1, 2)  # seconds between attempts
_REPEATS_AFTER_DELETION = 5
_MAX_HEADER_BYTES = 10**8  # safetensors' own limit


def retrying[Value](action: Callable[[], Value]) -> Value:
    """Call `action`, and try again for about five seconds if it raises PermissionError.

    Windows refuses to rename or delete a file while a virus scanner, an indexer or the panel has it open.
    """
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


def despite_deletion[Value](action: Callable[[], Value]) -> Value:
    """Call `action`, and again if a file or folder vanishes under it: people tidy up while Graft runs."""
    for _ in range(_REPEATS_AFTER_DELETION):
        with suppress(FileNotFoundError):
            return action()
    return action()


def delete(path: Path) -> None:
    """Delete a file if it exists."""
    retrying(lambda: path.unlink(missing_ok=True))


def write_whole(path: Path, content: bytes, durable: bool = True) -> None:
    """Write a file atomically: readers see the old content or the new, and never a part.

    With `durable`, that also holds after a power cut, at the cost of waiting for the disk. Missing folders are made.
    """
    despite_deletion(lambda: _write_and_rename(path, content, durable))


def _write_and_rename(path: Path, content: bytes, durable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}{TEMPORARY}")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        retrying(lambda: temporary.replace(path))
    finally:
        delete(temporary)


def header(file: BinaryIO) -> dict[str, Any]:
    """The JSON header of a safetensors file, or an empty dict for any other file."""
    try:
        length = int.from_bytes(file.read(8), "little")
        text = file.read(min(length, _MAX_HEADER_BYTES))
        return dict(json.loads(text))
    except (ValueError, TypeError):
        return {}


def file_metadata(path: Path) -> dict[str, str]:
    """Of a safetensors file, without reading its tensors. Empty if it has none."""
    with path.open("rb") as file:
        return header(file).get("__metadata__") or {}


def digest(*values: object, bytes_per_tensor: int | None = None, progress: Callable[[int], None] | None = None) -> str:
    """A hash, in 32 hex digits, of tensors, containers, plain values and objects made of them.

    With `bytes_per_tensor`, only the first so many bytes of each tensor are hashed. `progress` is called after each
    tensor with the total size of the tensors so far.

    An object is hashed with the names of its class and attributes. So for a digest that is stored, pass plain
    values and never one of Graft's own objects, or renaming a field would invalidate users' caches and runs.
    """
    hasher = _Hasher(bytes_per_tensor, progress)
    hasher.add(values)
    return hasher.hexdigest()


class _Hasher:
    """Walks a nested value for `digest`. Digests are stored, so the bytes that are hashed must never change."""

    def __init__(self, bytes_per_tensor: int | None, progress: Callable[[int], None] | None) -> None:
        self._bytes_per_tensor = bytes_per_tensor
        self._progress = progress
        self._hash = blake3(max_threads=blake3.AUTO)
        self._seen_objects: set[int] = set()
        self._tensor_bytes = 0

    def add(self, value: object) -> None:
        if hasattr(value, "__tensor_flatten__"):  # a tensor subclass that wraps others, such as a quantised weight
            inner_names = value.__tensor_flatten__()[0]
            self.add([getattr(value, name) for name in inner_names])
        elif isinstance(value, Tensor):
            self._add_tensor(value)
        elif isinstance(value, dict):
            self.add(sorted(value.items(), key=lambda pair: str(pair[0])))
        elif isinstance(value, set):
            self.add(sorted(value, key=str))
        elif isinstance(value, (list, tuple)):
            self._hash.update(f"[{len(value)}".encode())
            for item in value:
                self.add(item)
        elif hasattr(value, "__qualname__"):  # a function or a class, whose repr may hold a memory address
            self.add(value.__qualname__)
        elif hasattr(value, "__dict__"):
            self._add_object(value)
        else:
            self._hash.update(f"{value!r},".encode())

    def _add_tensor(self, tensor: Tensor) -> None:
        plain = tensor.as_subclass(Tensor).detach().contiguous()
        self._hash.update(f"{plain.dtype}{plain.shape}".encode())
        content = plain.view(-1).view(torch.uint8)[: self._bytes_per_tensor]
        self._hash.update(content.cpu().numpy().data)
        self._tensor_bytes += plain.nbytes
        if self._progress:
            self._progress(self._tensor_bytes)

    def _add_object(self, value: object) -> None:
        if id(value) not in self._seen_objects:  # objects may refer to each other in a circle
            self._seen_objects.add(id(value))
            self.add((type(value), vars(value)))

    def hexdigest(self) -> str:
        return self._hash.hexdigest(16)


def pack(value: object, version: int) -> bytes:
    """Serialise tensors and plain values, nested in dicts, lists and tuples, as one safetensors file.

    The file's metadata holds the nesting as JSON, the format `version` and a checksum.
    """
    tensors: dict[str, Tensor] = {}

    def describe(item: object) -> object:
        if isinstance(item, Tensor):
            name = str(len(tensors))
            tensors[name] = item.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(item, dict):  # as pairs, because JSON would turn every key into a string
            return {"dict": [[key, describe(inner)] for key, inner in item.items()]}
        if isinstance(item, list):
            return {"list": [describe(inner) for inner in item]}
        if isinstance(item, tuple):
            return {"tuple": [describe(inner) for inner in item]}
        return item

    layout = json.dumps(describe(value))
    metadata = {"version": str(version), "layout": layout, "checksum": digest(layout, tensors)}
    return safetensors.torch.save(tensors, metadata)


def unpack(content: bytes, version: int) -> Any:
    """The value that `pack` was given. Raises ValueError if the content is damaged or has another version."""
    try:
        tensors = safetensors.torch.load(content)
        metadata = header(io.BytesIO(content))["__metadata__"]
        layout = metadata["layout"]
        checksum = metadata["checksum"]
        stored_version = metadata["version"]
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError("it is damaged") from error
    if stored_version != str(version):
        raise ValueError(f"it has format version {stored_version}, and this Graft reads version {version}")
    if checksum != digest(layout, tensors):
        raise ValueError("it is damaged")

    def restore(description: dict[str, Any]) -> object:
        if "tensor" in description:
            return tensors[description["tensor"]]
        if "dict" in description:
            return dict(description["dict"])
        if "list" in description:
            return description["list"]
        return tuple(description["tuple"])

    return json.loads(layout, object_hook=restore)
