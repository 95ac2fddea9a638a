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
        self._ceiling = 0
        self._stopper: torch.Tensor | None = None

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

    def _fraction(self, value: float) -> None:
        self._runtime.set_per_process_memory_fraction(value, self._device)

    @contextmanager
    def capped(self, size: int) -> Iterator[None]:
        """Past a cap the allocator raises. Without one, Windows spills to RAM and crawls."""
        if not hasattr(self._runtime, "get_per_process_memory_fraction"):
            yield
            return
        runtime, device = self._runtime, self._device
        before = min(1.0, runtime.get_per_process_memory_fraction(device))  # cudaMallocAsync starts far above 1
        self._ceiling = runtime.memory_reserved(device) + max(size, 0)
        self._fraction(min(before, self._ceiling / runtime.mem_get_info(device)[1]))
        try:
            yield
        finally:
            self._fraction(before)

    def trim(self) -> None:
        """cudaMallocAsync, which ComfyUI prefers, caps only what is in use, and lets its pool grow past that."""
        if self._ceiling and self._runtime.memory_reserved(self._device) > self._ceiling:
            self._runtime.empty_cache()

    def keep_heap(self) -> None:
        """Call at a pass's peak. glibc gives the top of its heap back, and the next pass would fault it all in again.

        This block lands at the top and stays. That saves up to a tenth of a small step, and costs about 60 MB.
        """
        if self._device.type == "cpu":
            self._stopper = torch.empty(30 << 20, dtype=torch.uint8)  # over 32 MiB, it would not be on the heap
