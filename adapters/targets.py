"""Chooses the layers that get an adapter."""

import re
from collections.abc import Collection, Mapping

from .base import Layer

# Within a block, these turn the noise level into scales and gates.
_MODULATION = re.compile(r"(^|[._])(mod(?!el|ule)|ada_?ln|norm|emb|time|mapper)", re.IGNORECASE)
# These stacks prepare the prompt, the noise level or the input, ahead of the model's real blocks.
_PREPARATION = re.compile("refiner|llm_adapter|connector|txtfusion|encoder|embedder|tokenizer|guidance")


def attention_and_mlp(layers: Mapping[str, Layer], blocks: Collection[str]) -> list[str]:
    """The linear layers inside blocks, without modulation."""
    prefixes = [block + "." for block in blocks if not _PREPARATION.search(block)]
    return [
        name
        for name, layer in layers.items()
        if len(layer.shape) == 2
        and any(name.startswith(p) and not _MODULATION.search(name.removeprefix(p)) for p in prefixes)
    ]
