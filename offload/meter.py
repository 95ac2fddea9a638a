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
        self._own_cap = float("inf")
        self._stopper: torch.Tensor | None = None

    def held(self) -> int:
        return self._runtime.memory_allocated(self._device) - self._start if self.counts else 0

    def peak(self) -> int:
        """The most that was held since the last call."""
        peak = self._highest()
        if self.counts:
            self._runtime.reset_peak_memory_stats(self._device)
        return peak

    def _highest(self) -> int:
        return self._runtime.max_memory_allocated(self._device) - self._start if self.counts else 0

    def clock(self) -> float:
        """The time once all computing so far is done. Copies on other streams go on."""
        if hasattr(self._runtime, "mem_get_info"):
            self._runtime.current_stream(self._device).synchronize()
        return perf_counter()

    @contextmanager
    def capped(self, size: int) -> Iterator[None]:
        """Past a cap the allocator raises. Without one, Windows spills to RAM and crawls."""
        if not hasattr(self._runtime, "get_per_process_memory_fraction"):
            yield
            return
        runtime, device = self._runtime, self._device
        self._ceiling = runtime.memory_reserved(device) + max(size, 0)
        before = runtime.get_per_process_memory_fraction(device)
        if before > 1:  # cudaMallocAsync has no cap at first, and one that is set can never be taken off again
            self._own_cap = size
            self.peak()
            yield
            return
        runtime.set_per_process_memory_fraction(min(before, self._ceiling / runtime.mem_get_info(device)[1]), device)
        try:
            yield
        finally:
            runtime.set_per_process_memory_fraction(before, device)

    def enforce(self) -> None:
        """Where the allocator has no cap, raise as it would have if the work since the last call went past it."""
        if self._highest() > self._own_cap:
            raise torch.OutOfMemoryError(f"Out of memory: {self.peak():,} bytes were held, of {self._own_cap:,}.")

    def reserved(self) -> int:
        """What the allocator has taken from the device for this run."""
        return self._runtime.memory_reserved(self._device) - self._start if self.counts else 0

    def trim(self) -> None:
        """cudaMallocAsync, which ComfyUI prefers, lets its pool grow past what is in use."""
        if self._ceiling and self._runtime.memory_reserved(self._device) > self._ceiling:
            self._runtime.empty_cache()

    def keep_heap(self) -> None:
        """Call at a pass's peak. glibc gives the top of its heap back, and the next pass would fault it all in again.

        This block lands at the top and stays. That saves up to a tenth of a small step, and costs about 60 MB.
        """
        if self._device.type == "cpu":
            self._stopper = torch.empty(30 << 20, dtype=torch.uint8)  # over 32 MiB, it would not be on the heap
