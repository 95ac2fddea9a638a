"""The ranks of a run under torchrun. Alone, every method does nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..host.progress import cancel
from ..storage import pack, unpack


class Team:
    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        self._control: Any = None
        self._training = self._stop = False

    @contextmanager
    def joined(self, device: torch.device, timeout: float) -> Iterator[None]:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield
            return
        limit = timedelta(seconds=timeout)
        dist.init_process_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo", timeout=limit)
        # Ranks meet here first. gloo notices a dead rank at once and raises, where NCCL would hang and then abort.
        self._control = dist.new_group(backend="gloo", timeout=limit)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        try:
            yield
        finally:
            self.rank, self.size = 0, 1
            dist.destroy_process_group()

    def _exchange(self, collective: Callable[..., Any], *arguments: Any, control: bool = True) -> None:
        try:
            collective(*arguments, group=self._control if control else None)
        except RuntimeError as error:
            raise RuntimeError(
                f"Rank {self.rank} has lost another rank, which has died, failed or gone silent. Run the same command "
                "to continue, on any number of ranks."
            ) from error

    def share(self, work: Callable[[int, int], Any]) -> None:
        """Each rank fills its part of the machine's cache, given its number and their count."""
        if self.size > 1:
            work(int(os.environ.get("LOCAL_RANK", self.rank)), int(os.environ.get("LOCAL_WORLD_SIZE", self.size)))
            self._exchange(dist.barrier)

    def from_leader(self, value: Any) -> Any:
        """Plain values and tensors, sent as safetensors."""
        if self.size == 1:
            return value
        content = torch.frombuffer(bytearray(pack(value, 0)), dtype=torch.uint8) if self.rank == 0 else torch.empty(0)
        self._exchange(dist.broadcast, length := torch.tensor([len(content)]), 0)
        content = content if self.rank == 0 else torch.empty(int(length), dtype=torch.uint8)
        self._exchange(dist.broadcast, content, 0)
        return value if self.rank == 0 else unpack(content.numpy().tobytes(), 0)

    @contextmanager
    def training(self) -> Iterator[None]:
        self._training = self.size > 1
        try:
            yield
        finally:
            self._training = False

    def ask_to_stop(self) -> bool:
        """Whether the ranks will stop together, at the end of this step."""
        self._stop = self._training
        return self._stop

    def agree(self, budget: float) -> float:
        """Stops all if one was asked to. Returns the smallest memory budget that any has fallen back to."""
        if self.size == 1:
            return budget
        self._exchange(
            dist.all_reduce, wishes := torch.tensor([self._stop, -budget], dtype=torch.float64), dist.ReduceOp.MAX
        )
        if wishes[0]:
            cancel()
        return -float(wishes[1])

    def add_up(self, parameters: Sequence[nn.Parameter], loss: Tensor) -> Tensor:
        """Sums the gradients and the loss over the ranks, in one message. So a step is skipped by all or none."""
        if self.size == 1:
            return loss
        live = [parameter for parameter in parameters if parameter.requires_grad]
        gradients = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in live]
        reached = torch.tensor([p.grad is not None for p in live], dtype=loss.dtype).to(loss.device)
        self._exchange(dist.all_reduce, flat := torch.cat([*gradients, reached, loss[None]]), control=False)
        *sums, reached, loss = flat.split([*map(len, gradients), len(live), 1])
        for parameter, total, count in zip(live, sums, reached.tolist(), strict=True):
            parameter.grad = total.view_as(parameter).clone() if count else None
        return loss[0].clone()


TEAM = Team()
