"""Tells an adapter file's algorithm and ranks from its tensors' names and shapes, as its header lists them."""

from collections import Counter
from collections.abc import Mapping, Sequence

type Shapes = Mapping[str, Sequence[int]]

# A piece of a key that shows the algorithm. The first that is found counts, since a DoRA has LoRA's keys too.
_ALGORITHMS = {"dora_scale": "DoRA", "hada_": "LoHa", "lokr_": "LoKr", "oft_blocks": "OFT", "lora": "LoRA"}
# Pieces of the keys of tensors whose first axis is the rank. A layer has one such tensor.
_DOWN_FACTORS = ("lora_down", "lora_A", "lora.down", "hada_w1_b", "lokr_w2_b")


def algorithm_of(shapes: Shapes) -> str | None:
    """None if the file is no adapter."""
    for piece, algorithm in _ALGORITHMS.items():
        matching = [shape for key, shape in shapes.items() if piece in key]
        if not matching:
            continue
        if algorithm == "OFT" and len(matching[0]) == 4:  # BOFT has the same keys, and an axis for its stages
            return "BOFT"
        return algorithm
    return None


def ranks_of(shapes: Shapes) -> Counter[int]:
    """How many layers have each rank."""
    return Counter(shape[0] for key, shape in shapes.items() if any(piece in key for piece in _DOWN_FACTORS))
