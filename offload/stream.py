"""Keeps some blocks' weights on the host, and brings each to the device just before it is used.

Weights go one way: the host keeps the only lasting copy, where ComfyUI loaded it.
"""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from ..runtime.layers import FrozenLayer

SLOTS = 2  # device buffers: one is read while the other fills
CHUNK, CHUNKS = 16 << 20, 4  # all the pinned memory that is used
_ALIGNMENT = 512


class _Parcel:
    """The stored tensors of one block, laid end to end."""

    def __init__(self, layers: Sequence[FrozenLayer]) -> None:
        self.layers = layers
        self.parts = [part for layer in layers for part in layer.parts]
        padded = (-(-part.nbytes // _ALIGNMENT) * _ALIGNMENT for part in self.parts)
        *self.offsets, self.size = accumulate(padded, initial=0)

    def pieces(self, start: int, end: int) -> Iterator[tuple[int, Tensor]]:
        """The bytes in this range, each piece with its offset from `start`."""
        for offset, part in zip(self.offsets, self.parts, strict=True):
            if offset < end and offset + part.nbytes > start:
                first = max(start, offset)
                yield first - start, part.reshape(-1).view(torch.uint8)[first - offset : end - offset]

    def views(self, buffer: Tensor) -> list[list[Tensor]]:
        """Each layer's parts, as they lie in a buffer."""
        parts = (
            buffer[offset : offset + part.nbytes].view(part.dtype).view(part.shape)
            for offset, part in zip(self.offsets, self.parts, strict=True)
        )
        return [[next(parts) for _ in layer.parts] for layer in self.layers]


@dataclass
class _Slot:
    buffer: Tensor
    block: str | None = None
    arrival: Future[Any] | None = None  # of the event after which the buffer holds the block
    views: dict[str, list[list[Tensor]]] = field(default_factory=dict)


class Streamer:
    """Places every frozen layer. A layer asks for its weight, and the order of asking tells what comes next."""

    def __init__(self, layers: Mapping[str, FrozenLayer], blocks: Collection[str], device: torch.device) -> None:
        self._device, self._runtime = device, torch.get_device_module(device)
        # A CPU has nowhere to stream from, and Apple's GPUs share its memory.
        self.possible = device.type != "cpu" and hasattr(self._runtime, "Stream")
        on_host = {path: layer for path, layer in layers.items() if self.possible and layer.parts[0].is_cpu}
        members = {b: [layer for path, layer in on_host.items() if path.startswith(b + ".")] for b in blocks}
        self._parcels = {block: _Parcel(own) for block, own in members.items() if own}
        self.sizes = {block: parcel.size for block, parcel in self._parcels.items()}
        self.seconds: dict[str, float] = {}  # the quickest that each block has been sent in
        self._resident: set[str] = set()
        self._order: list[str] = []
        self._slots: list[_Slot] = []
        self._current: str | None = None
        self._previous: str | None = None
        self._successors: dict[tuple[str | None, str | None], str] = {}
        self._staging: deque[tuple[Tensor, Any]] = deque()
        self._worker = ThreadPoolExecutor(1, "graft-stream")
        self._side = self._runtime.Stream(device) if self._parcels else None

        movable = {layer for own in members.values() for layer in own}
        for layer in layers.values():
            layer.place_extras(device)
            if layer not in movable:
                layer.hold_on(device)

    def arrange(self, streamed: Collection[str]) -> None:
        """Stream these blocks, and hold the others on the device."""
        self._settle()
        self._order = [block for block in self._parcels if block in streamed]
        for block in self._order:  # first, to make room
            self._resident.discard(block)
            for index, layer in enumerate(self._parcels[block].layers):
                layer.fetch = partial(self._fetch, block, index)
        if self._order:
            size = max(self.sizes[block] for block in self._order)
            buffers = (torch.empty(size, dtype=torch.uint8, device=self._device) for _ in self._order[:SLOTS])
            self._slots = [_Slot(buffer) for buffer in buffers]
            if not self._staging:
                chunk = min(CHUNK, max(self.sizes.values()))
                self._staging.extend((torch.empty(chunk, dtype=torch.uint8).pin_memory(), None) for _ in range(CHUNKS))
        for block in self._parcels.keys() - self._order - self._resident:
            for layer in self._parcels[block].layers:
                layer.hold_on(self._device)
            self._resident.add(block)

    def dismiss(self, blocks: Collection[str]) -> None:
        """These streamed blocks will not run again, so they need neither room nor buffers."""
        for block in blocks:
            del self._parcels[block], self.sizes[block]

    def close(self) -> None:
        self._settle()
        self._worker.shutdown()
        self._parcels.clear()
        self._staging.clear()

    def _settle(self) -> None:
        """Give up the buffers, once no copy is on its way to them."""
        if self._slots and self._side is not None:
            self._worker.submit(self._side.synchronize).result()
        self._slots, self._current, self._previous = [], None, None
        self._successors.clear()

    def bring(self, block: str) -> None:
        if block in self._order:
            self._fetch(block, 0)

    def _fetch(self, block: str, index: int) -> list[Tensor]:
        if block != self._current:
            self._turn_to(block)
        return self._slots[0].views[block][index]

    def _turn_to(self, block: str) -> None:
        self._successors[self._previous, self._current] = block
        self._previous, self._current = self._current, None
        slots = self._slots
        if slots[0].block != block:
            slots.reverse()
        self._request(slots[0], block)
        if len(slots) > 1:
            self._request(slots[1], self._successors.get((self._previous, block)) or self._guess_after(block))
        assert slots[0].arrival is not None
        self._runtime.current_stream(self._device).wait_event(slots[0].arrival.result())
        self._current = block

    def _guess_after(self, block: str) -> str:
        """Until the order has been seen: along the module tree, turning at its ends."""
        here, last = self._order.index(block), len(self._order) - 1
        backward = self._previous is not None and self._order.index(self._previous) > here
        return self._order[here - 1 if here == last or (backward and here) else here + 1]

    def _request(self, slot: _Slot, block: str) -> None:
        if slot.block != block:
            unused = self._runtime.current_stream(self._device).record_event()
            slot.block, slot.arrival = block, self._worker.submit(self._send, block, slot.buffer, unused)
            if block not in slot.views:
                slot.views[block] = self._parcels[block].views(slot.buffer)

    def _send(self, block: str, buffer: Tensor, unused: Any) -> Any:
        """Runs in the worker. Going through pinned chunks suits every source, read-only memory maps included."""
        parcel, side, began = self._parcels[block], self._side, perf_counter()
        assert side is not None
        side.wait_event(unused)
        with self._runtime.stream(side):
            for start in range(0, parcel.size, CHUNK):
                end = min(start + CHUNK, parcel.size)
                chunk, sent = self._staging[0]
                if sent is not None:
                    sent.synchronize()
                for offset, piece in parcel.pieces(start, end):
                    chunk[offset : offset + len(piece)].copy_(piece)
                buffer[start:end].copy_(chunk[: end - start], non_blocking=True)
                self._staging[0] = chunk, (sent := side.record_event())
                self._staging.rotate(-1)
        self.seconds[block] = min(perf_counter() - began, self.seconds.get(block, float("inf")))
        return sent
