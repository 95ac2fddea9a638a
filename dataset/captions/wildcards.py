"""kohya's wildcards: {red|blue} stands for one of the two, and {{ and }} for plain braces."""

import math
import re
from itertools import cycle, islice, product
from random import Random

_MOST_EXPANSIONS = 16  # each is encoded and cached
_MOST_CHOICES = 256
_PIECE = re.compile(r"(\{\{|\}\}|\{[^{}]+\})")


def expand(caption: str) -> list[str]:
    """Every text that a caption stands for. Of too many, a fixed sample in which each choice appears."""
    pieces = [_choices(piece) for piece in _PIECE.split(caption)]
    longest = max(map(len, pieces))
    if longest > _MOST_CHOICES:
        raise ValueError(f"a wildcard has {longest} choices, over the limit of {_MOST_CHOICES}")
    if math.prod(map(len, pieces)) <= _MOST_EXPANSIONS:
        return ["".join(chosen) for chosen in product(*pieces)]

    count = max(_MOST_EXPANSIONS, longest)
    rng = Random(caption)
    columns = []
    for choices in pieces:
        in_turns = list(islice(cycle(rng.sample(choices, len(choices))), count))
        columns.append(rng.sample(in_turns, count))
    return ["".join(chosen) for chosen in zip(*columns, strict=True)]


def _choices(piece: str) -> list[str]:
    if piece in ("{{", "}}"):
        return [piece[0]]
    if _PIECE.fullmatch(piece):
        return piece[1:-1].split("|")
    return [piece]
