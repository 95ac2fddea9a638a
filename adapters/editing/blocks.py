"""Numbers a model's blocks, and reads the strength that the user gives each."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..targets import main_blocks, numbered_blocks, split_list

_IN_A_STACK = re.compile(r"(?P<stack>.*?(?:blocks?|layers|injector))_(?P<index>\d+)_")
# Where a model has one of these stacks, it is the first. Single-stream blocks come after it.
_FIRST_STACK = re.compile(r"(double_|double_stream_|joint_|transformer_)?(blocks|layers)")


def blocks_from_names(names: Sequence[str]) -> list[str] | None:
    """What the plain names of each block's layers start with. None where only the model can tell, as for a UNet."""
    indices: dict[str, set[int]] = {}
    for name in names:
        match = _IN_A_STACK.match(name)
        if match and main_blocks([match["stack"]]):
            indices.setdefault(match["stack"], set()).add(int(match["index"]))

    first = [stack for stack in indices if _FIRST_STACK.fullmatch(stack)]
    single = [stack for stack in indices if stack.startswith("single_")]
    if len(first) != 1 or len(single) > 1 or len(indices) > len(first + single):
        return None
    has_gaps = len(indices[first[0]]) <= max(indices[first[0]])
    if single and has_gaps:  # then the first stack's last blocks may be missing too
        return None
    return [f"{stack}_{index}_" for stack in first + single for index in range(max(indices[stack]) + 1)]


def numbering(blocks: Sequence[str]) -> str:
    """Such as "0-18 are double_blocks, 19-56 are single_blocks"."""
    numbers: dict[str, list[int]] = {}
    for number, block in enumerate(blocks):
        numbers.setdefault(re.split(r"[._]\d", block)[0], []).append(number)
    return ", ".join(f"{own[0]}-{own[-1]} are {stack}" for stack, own in numbers.items())


@dataclass(frozen=True)
class BlockStrengths:
    by_block: dict[str, float]
    elsewhere: float

    @classmethod
    def parse(cls, text: str, blocks: Sequence[str]) -> "BlockStrengths":
        """From a text such as "0-18, 3=0.5". If some blocks are listed with no strength, all the rest is dropped."""
        by_block: dict[str, float] = {}
        elsewhere = 1.0
        for item in split_list(text):
            numbers, equals, strength = item.partition("=")
            chosen = numbered_blocks(numbers or item, list(blocks))
            if equals:
                by_block |= dict.fromkeys(chosen, _strength(strength, item))
            else:
                by_block = dict.fromkeys(chosen, 1.0) | by_block
                elsewhere = 0
        return cls(by_block, elsewhere)

    def of(self, path: str) -> float:
        return next((strength for block, strength in self.by_block.items() if path.startswith(block)), self.elsewhere)


def _strength(text: str, item: str) -> float:
    try:
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"`blocks` has {item!r}. Write blocks, = and a strength, such as 0-9=0.5.")
