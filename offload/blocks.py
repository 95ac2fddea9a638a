"""Finds the repeated blocks of any architecture from its module tree."""

import inspect
import re
from collections.abc import Collection, Iterator

from torch import nn

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


def find_blocks(network: nn.Module, layers: Collection[str]) -> dict[str, nn.Module]:
    """By path, the outermost members of containers that hold at least two of these layers.

    A container is never a block itself: UNets call the members of a list, and never the list.
    """

    def search(parent: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
        for name, child in parent.named_children():
            path = prefix + name
            is_member = isinstance(parent, _CONTAINERS) and not isinstance(child, _CONTAINERS)
            if not is_member or _wraps_transformer_blocks(child):
                yield from search(child, path + ".")
                continue
            layer_count = sum(inner_path in layers for inner_path, _ in child.named_modules(prefix=path))
            if layer_count >= 2:
                yield path, child

    return dict(search(network, ""))


def entry_points(block: nn.Module) -> list[str]:
    """The methods by which a model can run a block: `forward`, and any such as `forward_prefix`.

    A method that another of them calls is left out, since it is a part of that one.
    """
    methods = dict(inspect.getmembers(type(block), inspect.isfunction))
    methods = {name: method for name, method in methods.items() if name.partition("_")[0] == "forward"}
    called = {inner for name, method in methods.items() for inner in method.__code__.co_names if inner != name}
    return ["forward", *(name for name in methods if name != "forward" and name not in called)]


def _has_attention(module: nn.Module) -> bool:
    return any(re.search("attn|attention", name, re.IGNORECASE) for name, _ in module.named_children())


def _wraps_transformer_blocks(module: nn.Module) -> bool:
    """As SDXL's spatial transformers do."""
    if _has_attention(module):
        return False
    lists = (child for child in module.children() if isinstance(child, nn.ModuleList))
    return any(len(blocks) > 1 and all(map(_has_attention, blocks)) for blocks in lists)
