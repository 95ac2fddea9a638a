"""Finds the repeated blocks of any architecture from its module tree."""

import re
from collections.abc import Collection, Iterator

from torch import nn

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


def _has_attention(module: nn.Module) -> bool:
    return any(re.search("attn|attention", name, re.IGNORECASE) for name, _ in module.named_children())


def _is_stack(module: nn.Module) -> bool:
    """Whether this is a wrapper around several transformer blocks, as in SDXL."""
    lists = (child for child in module.children() if isinstance(child, nn.ModuleList))
    return not _has_attention(module) and any(len(m) > 1 and all(map(_has_attention, m)) for m in lists)


def find_blocks(network: nn.Module, layers: Collection[str]) -> dict[str, nn.Module]:
    """The outermost members of lists that hold at least two of these layers, by path.

    Lists themselves are looked through: UNets call their members and never the list.
    """

    def search(parent: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
        for name, child in parent.named_children():
            path = prefix + name
            member = isinstance(parent, _CONTAINERS) and not isinstance(child, _CONTAINERS)
            if not member or _is_stack(child):
                yield from search(child, path + ".")
            elif sum(inner in layers for inner, _ in child.named_modules(prefix=path)) > 1:
                yield path, child

    return dict(search(network, ""))
