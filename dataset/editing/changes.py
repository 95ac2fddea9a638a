"""A change of one file, which can be applied in both directions, but only to the very bytes that it was made for."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3

from ...storage import delete, retrying, write_whole

type Content = bytes | None  # None if there is no such file

_STORED_WHOLE = 64_000  # bytes. Of a larger file, such as a table, only the part that differs is stored.


@dataclass(frozen=True, slots=True)
class Change:
    before: str | None  # digests, or None where there is no file
    after: str | None
    offset: int
    old: bytes  # what stood at the offset
    new: bytes

    @staticmethod
    def between(before: Content, after: Content) -> "Change":
        old = before or b""
        new = after or b""
        if len(old) <= _STORED_WHOLE:
            return Change(digest_of(before), digest_of(after), 0, old, new)
        head = _common_length(old, new)
        tail = _common_length(old[head:][::-1], new[head:][::-1])
        return Change(
            digest_of(before), digest_of(after), head, old[head : len(old) - tail], new[head : len(new) - tail]
        )

    def reversed(self) -> "Change":
        return Change(self.after, self.before, self.offset, self.new, self.old)

    def applied_to(self, content: Content) -> Content:
        """Any other content than the one before this change is given back as it is."""
        if digest_of(content) != self.before:
            return content
        if self.after is None:
            return None
        whole = content or b""
        return whole[: self.offset] + self.new + whole[self.offset + len(self.old) :]

    def to_record(self) -> dict[str, object]:
        old = base64.b64encode(self.old).decode()
        new = base64.b64encode(self.new).decode()
        return {"before": self.before, "after": self.after, "offset": self.offset, "old": old, "new": new}

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Change":
        old = base64.b64decode(record["old"])
        new = base64.b64decode(record["new"])
        return Change(record["before"], record["after"], record["offset"], old, new)


def digest_of(content: Content) -> str | None:
    return None if content is None else blake3(content).hexdigest(16)


def read_content(path: Path) -> Content:
    try:
        return retrying(path.read_bytes)
    except FileNotFoundError:
        return None


def write_content(path: Path, content: Content) -> None:
    """A link stays a link, and its target is written."""
    if content is None:
        delete(path)
    else:
        write_whole(path.resolve(), content)


def _common_length(first: bytes, second: bytes) -> int:
    """Of their starts."""
    length = min(len(first), len(second))
    differs = np.frombuffer(first, np.uint8, length) != np.frombuffer(second, np.uint8, length)
    return int(differs.argmax()) if differs.any() else length
