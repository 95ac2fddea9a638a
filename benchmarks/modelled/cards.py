"""The cards that runs are priced for, and the price of one kernel."""

from dataclasses import dataclass
from typing import Literal

type Arithmetic = Literal["fp32", "16-bit", "int8", "attention"]


@dataclass(frozen=True)
class Card:
    """Rates are those that a large kernel reaches, for each second."""

    operations: dict[Arithmetic, float]
    memory_rate: float  # bytes
    link_rate: float  # bytes from pinned memory. Pageable memory gets half.
    memory: float  # bytes
    launch_seconds: float = 15e-6  # the host's, for each kernel: Python, autograd, views and the driver
    shortest_kernel_seconds: float = 2e-6
    is_the_host: bool = False  # a CPU, which cannot queue a kernel and go on

    def kernel_seconds(self, size: float, operations: float, arithmetic: Arithmetic) -> float:
        """The larger of its arithmetic and its bytes."""
        return max(operations / self.operations[arithmetic], size / self.memory_rate, self.shortest_kernel_seconds)


def _published(
    fp32: float, bf16: float, int8: float, bandwidth: float, pcie: float, gigabytes: int, sustained: float
) -> Card:
    """From dense TFLOP/s or TOP/s, with bf16 summed in fp32, and GB/s. `sustained` is the share that bf16 reaches."""
    rate = sustained * 1e12
    operations: dict[Arithmetic, float] = {
        "fp32": 0.7 * rate * fp32,
        "16-bit": rate * bf16,
        "int8": 0.8 * rate * int8,
        "attention": 0.9 * rate * bf16,
    }
    return Card(operations, 0.87e9 * bandwidth, 0.75e9 * pcie, gigabytes * 2**30)


# A GeForce runs above the clock that its figures are given for, and an H100 at full load below it.
CARDS = {
    "RTX 4090": _published(82.6, 165.2, 660.6, bandwidth=1008, pcie=31.5, gigabytes=24, sustained=0.97),
    "RTX 4070": _published(29.1, 58.3, 233.2, bandwidth=504, pcie=31.5, gigabytes=12, sustained=0.97),
    "RTX 3060": _published(12.7, 25.5, 101.9, bandwidth=360, pcie=31.5, gigabytes=12, sustained=0.97),
    "H100": _published(66.9, 989.4, 1978.9, bandwidth=3350, pcie=63, gigabytes=80, sustained=0.8),
}
