"""Decides which blocks are recomputed, and carries that out."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from .mutation import MutationGuard, guarded
from .recompute import Recomputation


@dataclass(frozen=True)
class Plan:
    recomputed: frozenset[str] = frozenset()


def cheapest_plan(activations: Mapping[str, int], free_bytes: int) -> Plan:
    """Recompute as few blocks as leaves room, given the bytes that each block would keep."""
    # A block's backward pass needs its activations and about as much again. The rest is headroom.
    room = 0.8 * free_bytes - 2 * max(activations.values(), default=0)
    recomputed = set()
    for name, size in reversed(list(activations.items())):
        if size <= room:
            room -= size
        else:
            recomputed.add(name)
    return Plan(frozenset(recomputed))


class Executor:
    """Takes over the blocks of a private network, and runs them by the current plan."""

    def __init__(self, blocks: Mapping[str, nn.Module]) -> None:
        self.plan = Plan()
        self.dropped_bytes: Counter[str] = Counter()  # by recomputed block, in the latest forward pass
        self._guard: MutationGuard | None = None
        for name, block in blocks.items():
            block.forward = partial(self._run, name, block.forward)

    @contextmanager
    def forward_pass(self) -> Iterator[None]:
        """Wraps every forward pass that a backward pass will follow."""
        self.dropped_bytes.clear()
        try:
            with guarded() as self._guard:
                yield
        finally:
            self._guard = None

    def _run(self, name: str, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._guard is None or name not in self.plan.recomputed:
            return forward(*args, **kwargs)
        call = Recomputation(forward, self._guard)
        output = call(*args, **kwargs)
        self.dropped_bytes[name] += call.dropped_bytes
        return output
