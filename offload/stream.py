"""Block swapping: keeps some blocks' weights on the host, and prefetches each just before it is used.

Weights go one way. The host keeps the only lasting copy, where ComfyUI loaded it.
"""

import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from time import perf_counter

import torch
from torch import Tensor

from ..runtime.backends import backend_for
from ..runtime.formats import FrozenWeight
from ..runtime.formats.precomputed import PrecomputedWeight
from ..runtime.layers import FrozenLayer
from .costs import WeightCost
from .plan import BUFFERS

CHUNKS = 4  # of pinned memory, through which every copy goes
CHUNK = 16 << 20  # bytes in each
_ALIGNMENT = 512
_TIMED_SENDS = 2


def buffer_bytes(sizes: Collection[int], buffers: int = BUFFERS) -> int:
    """The device memory that it takes to stream blocks of these sizes."""
    return min(buffers, len(sizes)) * max(sizes, default=0)


class _PackedBlock:
    """The stored tensors of one block's weights, as if they were laid end to end."""

    def __init__(self, weights: Sequence[FrozenWeight]) -> None:
        self.weights = weights
        self._tensors = [tensor for weight in weights for tensor in weight.tensors]
        aligned_sizes = (math.ceil(tensor.nbytes / _ALIGNMENT) * _ALIGNMENT for tensor in self._tensors)
        edges = list(accumulate(aligned_sizes, initial=0))
        self._offsets = edges[:-1]
        self.size = edges[-1]

    def cost(self) -> WeightCost:
        resident = sum(weight.resident_bytes for weight in self.weights)
        return WeightCost(resident, self.size, isinstance(self.weights[0], PrecomputedWeight))

    def pieces(self, start: int, end: int) -> Iterator[tuple[int, Tensor]]:
        """The bytes in this range, each piece with its offset from `start`."""
        for offset, tensor in zip(self._offsets, self._tensors, strict=True):
            if offset < end and offset + tensor.nbytes > start:
                first = max(start, offset)
                raw = tensor.reshape(-1).view(torch.uint8)
                yield first - start, raw[first - offset : end - offset]

    def views(self, buffer: Tensor) -> list[list[Tensor]]:
        """Each weight's tensors, as they lie in a buffer."""
        views = (
            buffer[offset : offset + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
            for offset, tensor in zip(self._offsets, self._tensors, strict=True)
        )
        return [[next(views) for _ in weight.tensors] for weight in self.weights]


@dataclass
class _Buffer:
    """Device memory for one block at a time."""

    memory: Tensor
    block: str | None = None
    arrival: Future[torch.Event] | None = None  # the event after which `memory` holds the block
    views: dict[str, list[list[Tensor]]] = field(default_factory=dict)  # for each block that it has held


@dataclass
class _PinnedChunk:
    memory: Tensor
    sent: torch.Event | None = None  # after which it may be filled again


class Streamer:
    """Decides where every frozen weight is. It knows nothing of passes.

    A layer asks for its weight, and the streamer prefetches the block that last followed this block and the one before.
    """

    def __init__(self, layers: Mapping[str, FrozenLayer], blocks: Collection[str], device: torch.device) -> None:
        self._device = device
        self._module = torch.get_device_module(device)  # such as `torch.cuda`
        # A CPU has nowhere to stream from. Apple's GPUs share its memory, and have no streams.
        self.possible = backend_for(device).is_accelerator and hasattr(self._module, "Stream")

        self._blocks = _packed_blocks(layers, blocks) if self.possible else {}
        self.sizes = {name: block.size for name, block in self._blocks.items()}  # of the blocks that can stream
        self._resident: set[str] = set()
        self._streamed: list[str] = []  # in the order of the module tree

        self._buffers: list[_Buffer] = []  # the first holds the current block
        self._current: str | None = None
        self._previous: str | None = None
        self._successors: dict[tuple[str | None, str | None], str] = {}

        self._chunks: deque[_PinnedChunk] = deque()
        self._worker = ThreadPoolExecutor(1, "graft-stream")
        self._copy_stream = self._module.Stream(device) if self._blocks else None

        can_stream = {weight for block in self._blocks.values() for weight in block.weights}
        for layer in layers.values():
            layer.move_small_tensors(device)
            if layer.weight not in can_stream:
                layer.weight.keep_on(device)

    def costs(self) -> dict[str, WeightCost]:
        return {name: block.cost() for name, block in self._blocks.items()}

    def stream_only(self, streamed: Collection[str], buffers: int = BUFFERS) -> None:
        """Streams these blocks, and keeps the others on the device."""
        self._free_buffers()
        self._streamed = [name for name in self._blocks if name in streamed]
        for name in self._streamed:  # first, to make room
            self._resident.discard(name)
            for index, weight in enumerate(self._blocks[name].weights):
                weight.stream_from(partial(self._fetch, name, index))
        if self._streamed:
            self._allocate_buffers(min(buffers, len(self._streamed)))
        for name in self._blocks.keys() - self._streamed - self._resident:
            for weight in self._blocks[name].weights:
                weight.keep_on(self._device)
            self._resident.add(name)

    def forget(self, names: Collection[str]) -> None:
        """These streamed blocks will not run again, so they need neither room nor buffers."""
        for name in names:
            del self._blocks[name]
            del self.sizes[name]

    def wait_for(self, name: str) -> None:
        """Has the compute stream wait until this block is on the device."""
        if name in self._streamed:
            self._fetch(name, 0)

    def seconds_per_byte(self) -> float:
        """Times the sending of the largest streamed block."""
        if not self._streamed:
            return 0
        name = max(self._streamed, key=self.sizes.__getitem__)
        buffer = self._buffers[0]
        self._current = None
        self._module.current_stream(self._device).synchronize()
        moments = []
        for _ in range(1 + _TIMED_SENDS):  # the first waits for earlier ones
            buffer.block = None
            self._request(buffer, name)
            assert buffer.arrival is not None
            buffer.arrival.result().synchronize()
            moments.append(perf_counter())
        return min(later - earlier for earlier, later in pairwise(moments)) / self.sizes[name]

    def close(self) -> None:
        self._free_buffers()
        self._worker.shutdown()
        self._blocks.clear()
        self._chunks.clear()

    def _allocate_buffers(self, count: int) -> None:
        size = max(self.sizes[name] for name in self._streamed)
        self._buffers = [_Buffer(torch.empty(size, dtype=torch.uint8, device=self._device)) for _ in range(count)]
        if not self._chunks:
            chunk_size = min(CHUNK, max(self.sizes.values()))
            for _ in range(CHUNKS):
                self._chunks.append(_PinnedChunk(torch.empty(chunk_size, dtype=torch.uint8).pin_memory()))

    def _free_buffers(self) -> None:
        if self._buffers and self._copy_stream is not None:
            self._worker.submit(self._copy_stream.synchronize).result()  # a copy may be on its way to them
        self._buffers = []
        self._current = None
        self._previous = None
        self._successors.clear()

    def _fetch(self, name: str, index: int) -> list[Tensor]:
        """The tensors of a block's weight of this index, on the device."""
        if name != self._current:
            self._switch_to(name)
        return self._buffers[0].views[name][index]

    def _switch_to(self, name: str) -> None:
        self._successors[self._previous, self._current] = name
        self._previous = self._current
        self._current = None  # until the block has arrived
        buffers = self._buffers
        if buffers[0].block != name:
            buffers.reverse()
        self._request(buffers[0], name)
        if len(buffers) > 1:
            successor = self._successors.get((self._previous, name)) or self._guess_successor(name)
            self._request(buffers[1], successor)
        assert buffers[0].arrival is not None
        self._module.current_stream(self._device).wait_event(buffers[0].arrival.result())
        self._current = name

    def _guess_successor(self, name: str) -> str:
        """Until the order has been seen: along the module tree, turning at its ends."""
        here = self._streamed.index(name)
        is_last = here == len(self._streamed) - 1
        going_backward = self._previous is not None and self._streamed.index(self._previous) > here
        if is_last or (going_backward and here > 0):
            return self._streamed[here - 1]
        return self._streamed[here + 1]

    def _request(self, buffer: _Buffer, name: str) -> None:
        if buffer.block == name:
            return
        no_longer_read = self._module.current_stream(self._device).record_event()
        buffer.arrival = self._worker.submit(self._send, name, buffer.memory, no_longer_read)
        buffer.block = name
        if name not in buffer.views:
            buffer.views[name] = self._blocks[name].views(buffer.memory)

    def _send(self, name: str, target: Tensor, no_longer_read: torch.Event) -> torch.Event:
        """Runs in the worker. Going through pinned chunks suits every source, read-only memory maps included."""
        block = self._blocks[name]
        stream = self._copy_stream
        assert stream is not None
        stream.wait_event(no_longer_read)
        with self._module.stream(stream):
            for start in range(0, block.size, CHUNK):
                end = min(start + CHUNK, block.size)
                chunk = self._chunks[0]
                if chunk.sent is not None:
                    chunk.sent.synchronize()
                for offset, piece in block.pieces(start, end):
                    chunk.memory[offset : offset + len(piece)].copy_(piece)
                target[start:end].copy_(chunk.memory[: end - start], non_blocking=True)
                sent = chunk.sent = stream.record_event()
                self._chunks.rotate(-1)
        return sent


def _packed_blocks(layers: Mapping[str, FrozenLayer], names: Collection[str]) -> dict[str, _PackedBlock]:
    """The blocks that have weights on the host. Their precomputed layers follow, as blocks of their own."""
    on_host = {path: layer.weight for path, layer in layers.items() if layer.weight.tensors[0].is_cpu}
    in_step = {}
    precomputed = {}
    for name in names:
        weights = [weight for path, weight in on_host.items() if path.startswith(name + ".")]
        in_step[name] = [weight for weight in weights if not isinstance(weight, PrecomputedWeight)]
        precomputed[f"{name}, precomputed"] = [weight for weight in weights if isinstance(weight, PrecomputedWeight)]
    return {name: _PackedBlock(weights) for name, weights in (in_step | precomputed).items() if weights}
