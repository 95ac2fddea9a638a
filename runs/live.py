"""The runs that are training in this process, and the panel's buttons that have been pressed for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Literal

type Button = Literal["save", "preview", "finish"]


@dataclass
class LiveRun:
    offered: tuple[Button, ...]
    pressed: set[Button] = field(default_factory=set)
    activity: str = "Starting"  # what it is doing now, for the panel
    ends_at: float | None = None  # an estimate, on the monotonic clock

    @property
    def seconds_left(self) -> float | None:
        return None if self.ends_at is None else max(0, self.ends_at - monotonic())

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        before = self.activity
        self.activity = activity
        try:
            yield
        finally:
            self.activity = before

    def take(self, button: Button) -> bool:
        """Whether the button has been pressed since the last call."""
        if button not in self.pressed:
            return False
        self.pressed.discard(button)
        return True


RUNNING: dict[str, LiveRun] = {}  # by the run's name
LATEST: dict[str | None, str] = {}  # the name of each node's latest run, by the node's id


@contextmanager
def announced(name: str, node: str | None, live: LiveRun) -> Iterator[None]:
    """Lets the panel's routes find the run meanwhile."""
    RUNNING[name] = live
    LATEST[node] = name
    try:
        yield
    finally:
        del RUNNING[name]
