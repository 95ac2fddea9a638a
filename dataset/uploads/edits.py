"""Writes the texts that change what a dataset's earlier files are trained on, as one step of its undo history."""

from collections.abc import Callable
from pathlib import Path

from ..editing.editor import Editor

# Texts are written in batches, since each call of the editor waits for the disk.
_BATCH_FILES = 500
_BATCH_BYTES = 16_000_000

type OnWritten = Callable[[OSError | None], None]


class Edits:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._contents: dict[Path, bytes] = {}
        self._listeners: list[tuple[Path, OnWritten]] = []
        self._size = 0

    def read(self, path: Path) -> bytes:
        """As it will be once all is written."""
        return self._contents[path] if path in self._contents else path.read_bytes()

    def write(self, path: Path, content: bytes, on_written: OnWritten) -> None:
        self._contents[path] = content
        self._listeners.append((path, on_written))
        self._size += len(content)
        if len(self._contents) >= _BATCH_FILES or self._size >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        fault = None
        try:
            self._editor.write_all(self._contents)
        except OSError as error:
            fault = error
        for path, on_written in self._listeners:
            is_written = fault is None or (path.is_file() and path.read_bytes() == self._contents[path])
            on_written(None if is_written else fault)
        self._contents = {}
        self._listeners = []
        self._size = 0
