"""The runs that are training in this process, and the buttons that have been pressed for them."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

Command = Literal["save", "preview", "finish"]


@dataclass(frozen=True)
class Live:
    offered: tuple[Command, ...]
    pressed: set[Command] = field(default_factory=set)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # a new one means that metrics may have been cut

    def take(self, command: Command) -> bool:
        if pressed := command in self.pressed:
            self.pressed.discard(command)
        return pressed


RUNNING: dict[str, Live] = {}  # by the run's name
LATEST: dict[str | None, str] = {}  # the name of each node's latest run


@contextmanager
def announced(name: str, node: str | None, live: Live) -> Iterator[Live]:
    RUNNING[name], LATEST[node] = live, name
    try:
        yield live
    finally:
        del RUNNING[name]
