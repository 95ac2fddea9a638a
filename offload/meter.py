"""Reads and caps the memory that a run takes on its device."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import torch


class Meter:
    """Counts from its making. A device with no counters, such as a CPU, reads zero and has no cap."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._runtime = device, torch.get_device_module(device)
        self.counts = hasattr(self._runtime, "max_memory_allocated")
        self._start = self._runtime.memory_allocated(device) if self.counts else 0

    def held(self) -> int:
        return self._runtime.memory_allocated(self._device) - self._start if self.counts else 0

    def peak(self) -> int:
        """The most that was held since the last call."""
        if not self.counts:
            return 0
        peak = self._runtime.max_memory_allocated(self._device) - self._start
        self._runtime.reset_peak_memory_stats(self._device)
        return peak

    def clock(self) -> float:
        """The time once all computing so far is done. Copies on other streams go on."""
        if hasattr(self._runtime, "mem_get_info"):
            self._runtime.current_stream(self._device).synchronize()
        return perf_counter()

    @contextmanager
    def capped(self, size: int) -> Iterator[None]:
        """Past a cap the allocator empties its cache, then raises. Without one, Windows spills to RAM and crawls."""
        if not hasattr(self._runtime, "get_per_process_memory_fraction"):
            yield
            return
        runtime, device = self._runtime, self._device
        before = runtime.get_per_process_memory_fraction(device)
        wanted = (runtime.memory_reserved(device) + max(size, 0)) / runtime.mem_get_info(device)[1]
        runtime.set_per_process_memory_fraction(min(before, wanted), device)
        try:
            yield
        finally:
            runtime.set_per_process_memory_fraction(before, device)
