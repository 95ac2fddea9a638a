"""What the planner knows: the bytes and seconds of each part of a step."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .plan import Keep


@dataclass(frozen=True)
class WeightCost:
    """Of weights that stream together: a block's, or those of its precomputed layers."""

    resident: int  # bytes on the device, if they stay there
    sent: int  # bytes in each copy, if they stream
    is_precomputed: bool = False


@dataclass(frozen=True)
class BlockCost:
    """For one sample. `held` and `seconds` have an entry for each level of `Keep`."""

    held: Sequence[int]  # bytes of activations between the two passes
    seconds: Sequence[float]  # beyond the one forward and backward pass that every plan has
    peak: int  # bytes in use during its backward pass, beyond what earlier blocks hold
    tail: int = 0  # bytes of small tensors that it saves last. They count in `held` where attention is kept.

    def scaled(self, ratio: float) -> "BlockCost":
        held = [int(ratio * size) for size in self.held]
        seconds = [ratio * time for time in self.seconds]
        return BlockCost(held, seconds, int(ratio * self.peak), int(ratio * self.tail))


@dataclass(frozen=True)
class Costs:
    """For samples of one class of sizes."""

    blocks: Mapping[str, BlockCost]  # in the order in which they run
    fixed: int  # bytes that no plan changes
    forward_peak: int  # bytes in use up to the loss, beyond what the blocks hold
    seconds: float  # of one sample's forward pass. Its backward pass takes about as long.
    seconds_per_byte: float  # from host to device
    lowest_keep: Keep  # offloading activations needs a device with memory of its own
    size: float = math.inf  # of the largest sample in the class
    share: float = 1  # of the run's samples

    def scaled(self, ratio: float) -> "Costs":
        """For a sample so many times as large."""
        blocks = {name: cost.scaled(ratio) for name, cost in self.blocks.items()}
        return replace(self, blocks=blocks, forward_peak=int(ratio * self.forward_peak), seconds=ratio * self.seconds)
