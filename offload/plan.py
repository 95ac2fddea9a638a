"""How a run is executed. The tuners and the memory manager make plans, and the executor follows them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

BUFFERS = 2  # on the device: one is read while the other fills
PASSES_AHEAD = 32  # that precomputed layers are computed for at a time


class Keep(IntEnum):
    """What a block holds on the device between its forward and its backward pass. The rest is recomputed."""

    NOTHING = 0  # its inputs are offloaded to the host
    INPUTS = 1
    ATTENTION = 2  # its inputs and attention outputs
    EVERYTHING = 3


@dataclass(frozen=True)
class MemoryPlan:
    """The part of a plan that trades time for memory. It may change at any step, and is not stored."""

    keep: Mapping[str, Keep] = field(default_factory=dict)  # by block; one that is not named keeps everything
    streamed: frozenset[str] = frozenset()  # blocks, and their precomputed layers, whose weights stay on the host
    micro_batch: int = 1  # samples that run through the model together
    peak: int = 0  # bytes, as estimated
    buffers: int = BUFFERS  # for streamed blocks. With one, nothing is prefetched.
    tails: Mapping[str, int] = field(default_factory=dict)  # by block: bytes that it keeps beyond its level
    smaller: Mapping[float, "MemoryPlan"] = field(default_factory=dict)  # for samples up to each of these sizes

    def for_size(self, size: float) -> "MemoryPlan":
        """Its `keep`, `tails` and `micro_batch` suit samples of this size. It streams the same."""
        limits = [limit for limit in self.smaller if size <= limit]
        return self.smaller[min(limits)] if limits else self

    def describe(self) -> str:
        levels = list(self.keep.values())
        counts = {
            "streamed": len(self.streamed & self.keep.keys()),
            "recomputed": sum(level < Keep.EVERYTHING for level in levels),
            "with activations offloaded": levels.count(Keep.NOTHING),
        }
        phrases = [f"{count} of {len(levels)} blocks {what}" for what, count in counts.items() if count]
        summary = ", ".join(phrases) or "no block streamed or recomputed"
        if self.buffers < BUFFERS:
            summary += ", nothing prefetched"
        if self.streamed - self.keep.keys():
            summary += ", modulation computed ahead"
        if any(plan.keep != self.keep for plan in self.smaller.values()):
            summary += ", less recomputed for smaller samples"
        return f"{summary}, about {format_bytes(self.peak)}"


@dataclass(frozen=True)
class ExecutionPlan:
    memory: MemoryPlan = MemoryPlan()
    dynamic_shapes: bool = False  # whether compiled blocks will meet several sizes

    # These change the rounding, so the run stores them, and keeps them when it continues.
    compiled: bool = False
    eight_bit: frozenset[str] | None = None  # the layers that multiply in 8 bits; None until that is chosen


def format_bytes(size: float) -> str:
    return f"{size / 2**30:.1f} GB" if size >= 2**30 else f"{size / 2**20:.3g} MB"
