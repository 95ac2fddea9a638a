"""Tells a layer that its block is being run again, only for what it saves and just before its backward pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_STOPS_AFTER: ContextVar[Callable[[int], bool] | None] = ContextVar("stops_after", default=None)


@contextmanager
def stopping_when(stops_after: Callable[[int], bool]) -> Iterator[None]:
    """`stops_after(count)` says whether the run ends once so many more tensors have been saved for backward."""
    token = _STOPS_AFTER.set(stops_after)
    try:
        yield
    finally:
        _STOPS_AFTER.reset(token)


def is_rerun() -> bool:
    return _STOPS_AFTER.get() is not None


def stops_after_saving(count: int) -> bool:
    """If so, the output of the layer that saves them is never read."""
    stops_after = _STOPS_AFTER.get()
    return stops_after is not None and stops_after(count)
