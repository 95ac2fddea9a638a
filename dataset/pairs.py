"""Pairs each training picture of a slider with its opposite."""

from collections import defaultdict
from pathlib import PurePosixPath

from .data import Data, Example


def _label(example: Example) -> tuple[str, tuple[int, ...], int]:
    return PurePosixPath(example.name).stem.casefold(), example.bucket, len(example.variants)


def opposites(data: Data) -> dict[int, Example]:
    """By the id of the `train` example. Several of one name, such as a video's clips, pair in their order."""
    waiting = defaultdict(list)
    for example in data.with_role("opposite"):
        waiting[_label(example)].append(example)
    if not waiting:
        return {}
    paired = {id(e): waiting[_label(e)].pop(0) for e in data.with_role("train") if waiting[_label(e)]}
    alone = [e for e in data.with_role("train") if id(e) not in paired] + [e for left in waiting.values() for e in left]
    if alone:
        raise ValueError(
            f"{alone[0].name} has no partner. For a slider, each `train` picture needs an `opposite` picture of "
            "the same name and size, with the same `resolution` and `flip`."
        )
    return paired
