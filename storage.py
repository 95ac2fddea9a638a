"""How Graft names content and puts it on disk: safetensors and JSON, whole or not at all."""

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

TEMPORARY = ".partial"
_PAUSES = 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 1, 2  # seconds


def retrying[Value](action: Callable[[], Value]) -> Value:
    """Windows refuses to rename or delete a file while a virus scanner, an indexer or the panel has it open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


def delete(path: Path) -> None:
    retrying(lambda: path.unlink(missing_ok=True))


def write_whole(path: Path, content: bytes, durable: bool = True) -> None:
    """Readers see the old file or the new one. `durable` makes that hold through a power cut too."""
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
    """A safetensors file's table of contents, or nothing for any other file."""
    try:
        return dict(json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 10**8))))
    except (ValueError, TypeError):
        return {}


def digest(*values: Any, most: int | None = None, progress: Callable[[int], None] | None = None) -> str:
    """A name for the content of tensors, containers, plain values and objects made of them.

    With `most`, only so many bytes of each tensor are read. `progress` is given the bytes read so far.
    """
    hasher = blake3(max_threads=blake3.AUTO)
    seen: set[int] = set()
    read = 0

    def feed(value: Any) -> None:
        nonlocal read
        if hasattr(value, "__tensor_flatten__"):
            feed([getattr(value, name) for name in value.__tensor_flatten__()[0]])
        elif isinstance(value, Tensor):
            plain = value.as_subclass(Tensor).detach().contiguous()
            hasher.update(f"{plain.dtype}{plain.shape}".encode())
            hasher.update(plain.view(-1).view(torch.uint8)[:most].cpu().numpy().data)
            read += plain.nbytes
            if progress:
                progress(read)
        elif isinstance(value, dict):
            feed(sorted(value.items(), key=lambda pair: str(pair[0])))
        elif isinstance(value, (list, tuple, set)):
            hasher.update(f"[{len(value)}".encode())
            for item in sorted(value, key=str) if isinstance(value, set) else value:
                feed(item)
        elif hasattr(value, "__qualname__"):  # a function or a class, whose repr holds an address
            feed(value.__qualname__)
        elif hasattr(value, "__dict__"):
            if id(value) not in seen:
                seen.add(id(value))
                feed((type(value), vars(value)))
        else:
            hasher.update(f"{value!r},".encode())

    feed(values)
    return hasher.hexdigest(16)


def pack(value: Any, version: int) -> bytes:
    """Tensors nested in dicts, lists and tuples as one safetensors file, with a checksum."""
    tensors: dict[str, Tensor] = {}

    def describe(item: Any) -> Any:
        if isinstance(item, Tensor):
            name = str(len(tensors))
            tensors[name] = item.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(item, dict):
            return {"dict": [[key, describe(inner)] for key, inner in item.items()]}
        if isinstance(item, (list, tuple)):
            return {"list" if isinstance(item, list) else "tuple": [describe(inner) for inner in item]}
        return item

    layout = json.dumps(describe(value))
    metadata = {"version": str(version), "layout": layout, "checksum": digest(layout, tensors)}
    return safetensors.torch.save(tensors, metadata)


def unpack(content: bytes, version: int) -> Any:
    """The value that `pack` was given. Raises ValueError for anything else."""
    try:
        tensors = safetensors.torch.load(content)
        metadata = header(io.BytesIO(content))["__metadata__"]
        layout, checksum, found = metadata["layout"], metadata["checksum"], metadata["version"]
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError("it is damaged") from error
    if found != str(version):
        raise ValueError(f"it has format version {found}, and this Graft reads version {version}")
    if checksum != digest(layout, tensors):
        raise ValueError("it is damaged")

    def restore(item: dict[str, Any]) -> Any:
        ((kind, inner),) = item.items()
        return tensors[inner] if kind == "tensor" else {"dict": dict, "list": list, "tuple": tuple}[kind](inner)

    return json.loads(layout, object_hook=restore)
