"""Reads and caps the memory that a run takes on its device."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import torch


class MemoryMeter:
    """Counts bytes from its making on. A device with no counters, such as a CPU, reads zero and has no cap."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._module = torch.get_device_module(device)  # such as `torch.cuda`
        self.has_memory_stats = hasattr(self._module, "max_memory_allocated")
        self._start = self._module.memory_allocated(device) if self.has_memory_stats else 0

        # Set inside `capped`.
        self._most_reserved = 0
        self._soft_cap = math.inf

    def allocated(self) -> int:
        return self._module.memory_allocated(self._device) - self._start if self.has_memory_stats else 0

    def reserved(self) -> int:
        """What the allocator has taken from the device for this run."""
        return self._module.memory_reserved(self._device) - self._start if self.has_memory_stats else 0

    def peak(self) -> int:
        """The most that was allocated since `reset_peak`."""
        return self._module.max_memory_allocated(self._device) - self._start if self.has_memory_stats else 0

    def reset_peak(self) -> None:
        if self.has_memory_stats:
            self._module.reset_peak_memory_stats(self._device)

    def clock(self) -> float:
        """The time, once all computing so far is done. Copies on other streams go on."""
        if hasattr(self._module, "mem_get_info"):
            self._module.current_stream(self._device).synchronize()
        return perf_counter()

    @contextmanager
    def capped(self, size: int) -> Iterator[None]:
        """Past a cap the allocator raises. Without one, Windows spills to RAM and crawls."""
        module = self._module
        device = self._device
        if not hasattr(module, "get_per_process_memory_fraction"):
            yield
            return
        self._most_reserved = module.memory_reserved(device) + max(size, 0)
        fraction_before = module.get_per_process_memory_fraction(device)
        if fraction_before > 1:
            # cudaMallocAsync has no cap at first, and one that is set can never be taken off again.
            self._soft_cap = size
            self.reset_peak()
            yield
            return
        _, total = module.mem_get_info(device)
        module.set_per_process_memory_fraction(min(fraction_before, self._most_reserved / total), device)
        try:
            yield
        finally:
            module.set_per_process_memory_fraction(fraction_before, device)

    def enforce_cap(self) -> None:
        """Where the allocator has no cap, raises as it would have if the peak has gone past it."""
        peak = self.peak()
        if peak > self._soft_cap:
            self.reset_peak()
            raise torch.OutOfMemoryError(f"Out of memory: {peak:,} bytes were held, of {self._soft_cap:,}.")

    def trim_pool(self) -> None:
        """cudaMallocAsync, which ComfyUI prefers, lets its pool grow past what is in use."""
        if self._most_reserved and self._module.memory_reserved(self._device) > self._most_reserved:
            self._module.empty_cache()
