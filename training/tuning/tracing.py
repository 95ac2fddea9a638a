"""Watches what the linear layers of the blocks are given."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor

from ...runtime.layers import FrozenLinear
from ..network import Network

_MOST_ROWS = 8  # of a modulation layer's input, for one sample
_LEAST_SHARE = 0.05  # of the blocks' weights. Fewer are not worth computing ahead.


def whole_linear_layers(network: Network) -> dict[str, FrozenLinear]:
    """Those of the blocks, less any that are split among adapters."""
    prefixes = tuple(f"{block}." for block in network.blocks)
    return {
        path: layer
        for path, layer in network.layers.items()
        if path.startswith(prefixes) and isinstance(layer, FrozenLinear) and not layer.slices
    }


@contextmanager
def watching(network: Network, watch: Callable[[str, Tensor, Tensor], None]) -> Iterator[None]:
    """Calls `watch` with the path, the input [tokens, in] and the output of each whole linear layer."""

    def hook(path: str, module: object, args: tuple[Tensor, ...], output: Tensor) -> None:
        if args:
            watch(path, args[0].reshape(-1, args[0].shape[-1]), output)

    layers = whole_linear_layers(network)
    with ExitStack() as hooks:
        for name, block in network.blocks.items():
            for path, module in block.named_modules(prefix=name):
                if path in layers:
                    hooks.enter_context(module.register_forward_hook(partial(hook, path)))
        yield


class ModulationSearch:
    """Finds the layers that can be computed ahead. Give `watch` to `watching`, for passes over one sample."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._inputs: defaultdict[str, list[Tensor]] = defaultdict(list)  # in the order of the first calls
        self._ruled_out: set[str] = set()

    def watch(self, path: str, x: Tensor, output: Tensor) -> None:
        if output.requires_grad or len(x) > _MOST_ROWS:  # the first means that it, or something before it, trains
            self._ruled_out.add(path)
        else:
            self._inputs[path].append(x.cpu())

    def layers(self) -> list[str]:
        """The paths of those that were always given what the first one was."""
        inputs = {path: seen for path, seen in self._inputs.items() if path not in self._ruled_out}
        if not inputs:
            return []
        shared, *_ = next(iter(inputs.values()))
        paths = [path for path, seen in inputs.items() if all(torch.equal(x, shared) for x in seen)]
        size = sum(self._network.layers[path].weight.resident_bytes for path in paths)
        return paths if size >= _LEAST_SHARE * sum(self._network.executor.streamer.sizes.values()) else []
