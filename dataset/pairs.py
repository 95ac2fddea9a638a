"""Pairs each training picture of a slider with its opposite."""

from collections import defaultdict

from .data import Data, Example
from .items import pairing_stem


def opposites(data: Data) -> dict[int, Example]:
    """The `opposite` example for the `id` of each `train` example. Empty if the data has no opposites.

    Several examples of one name, such as a video's clips, are paired in their order.
    """
    unpaired = defaultdict(list)
    for opposite in data.with_role("opposite"):
        unpaired[_pairing_key(opposite)].append(opposite)
    if not unpaired:
        return {}

    pairs = {}
    train = data.with_role("train")
    for example in train:
        candidates = unpaired[_pairing_key(example)]
        if candidates:
            pairs[id(example)] = candidates.pop(0)

    alone = [example for example in train if id(example) not in pairs]
    for remaining in unpaired.values():
        alone += remaining
    if alone:
        raise ValueError(
            f"{alone[0].name} has no partner. For a slider, each `train` picture needs an `opposite` picture of "
            "the same name and size, with the same `resolution` and `flip`."
        )
    return pairs


def _pairing_key(example: Example) -> tuple[str, tuple[int, ...], int]:
    """What the two halves of a pair must share: the file's stem, the bucket, and whether they are flipped."""
    return pairing_stem(example.name), example.bucket, len(example.variants)
