"""Data parallelism under torchrun."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..host.progress import cancel
from ..runtime.backends import backend_for
from ..storage import pack, unpack

_MESSAGE_VERSION = 0


class DistributedState:
    """This process's place among the ranks. With no arguments it is a single process, and exchanges nothing."""

    def __init__(self, control_group: "dist.ProcessGroup | None" = None) -> None:
        self._control_group = control_group
        self._stepping = False
        self._stop_requested = False

    @classmethod
    @contextmanager
    def join(cls, device: torch.device, timeout: float) -> Iterator[Self]:
        """Meets the other ranks, if torchrun has started any. Afterwards, the state is a single process's."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield cls()
            return
        limit = timedelta(seconds=timeout)
        dist.init_process_group(backend_for(device).process_group_backend(), timeout=limit)
        # Ranks meet here first. gloo notices a dead rank at once and raises, where NCCL would hang and then abort.
        control_group = dist.new_group(backend="gloo", timeout=limit)
        assert isinstance(control_group, dist.ProcessGroup)
        state = cls(control_group)
        try:
            yield state
        finally:
            state._control_group = None
            dist.destroy_process_group()

    @property
    def rank(self) -> int:
        return 0 if self._control_group is None else dist.get_rank()

    @property
    def world_size(self) -> int:
        return 1 if self._control_group is None else dist.get_world_size()

    def split_among_local_ranks(self, work: Callable[[int, int], object]) -> None:
        """Calls `work(index, count)` on each rank of a machine, to fill a part of its cache, and waits for all."""
        if self.world_size == 1:
            return
        index = int(os.environ.get("LOCAL_RANK", self.rank))
        count = int(os.environ.get("LOCAL_WORLD_SIZE", self.world_size))
        work(index, count)
        with self._explaining_a_lost_rank():
            dist.barrier(self._control_group)

    def broadcast[Value](self, value: Value) -> Value:
        """Rank 0's value. Plain values and tensors are sent as safetensors, never as a pickle."""
        if self.world_size == 1:
            return value
        if self.rank == 0:
            content = torch.frombuffer(bytearray(pack(value, _MESSAGE_VERSION)), dtype=torch.uint8)
            self._broadcast_tensor(torch.tensor([len(content)]))
            self._broadcast_tensor(content)
            return value
        length = self._broadcast_tensor(torch.tensor([0]))
        content = self._broadcast_tensor(torch.empty(int(length), dtype=torch.uint8))
        return unpack(content.numpy().tobytes(), _MESSAGE_VERSION)

    def broadcast_flag(self, flag: bool) -> bool:
        """Rank 0's flag, in one small message."""
        if self.world_size == 1:
            return flag
        return bool(self._broadcast_tensor(torch.tensor([int(flag)])))

    def sum(self, value: float) -> float:
        """Over the ranks."""
        if self.world_size == 1:
            return value
        message = torch.tensor([value], dtype=torch.float64)
        with self._explaining_a_lost_rank():
            dist.all_reduce(message, group=self._control_group)
        return message.item()

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Wraps the steps, between which the ranks can stop together."""
        self._stepping = self.world_size > 1
        try:
            yield
        finally:
            self._stepping = False

    def request_stop(self) -> bool:
        """Returns whether the ranks will stop together in this step. If not, the caller has to interrupt."""
        self._stop_requested = self._stepping
        return self._stop_requested

    def synchronise(self, memory_budget: float) -> float:
        """Once a step: cancels on every rank if any was asked to stop, and returns the smallest memory budget."""
        if self.world_size == 1:
            return memory_budget
        message = torch.tensor([self._stop_requested, -memory_budget], dtype=torch.float64)
        with self._explaining_a_lost_rank():
            dist.all_reduce(message, dist.ReduceOp.MAX, self._control_group)
        stop, negated_budget = message.tolist()
        if stop:
            cancel()
        return -negated_budget

    def sum_gradients(self, parameters: Sequence[nn.Parameter], loss: Tensor) -> Tensor:
        """Sums the gradients and the loss over the ranks, in one message. So a step is skipped by all or by none."""
        if self.world_size == 1:
            return loss
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        gradients = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in trained]
        has_gradient = torch.tensor([p.grad is not None for p in trained], dtype=loss.dtype).to(loss.device)
        message = torch.cat([*gradients, has_gradient, loss[None]])
        with self._explaining_a_lost_rank():
            dist.all_reduce(message)

        *sums, rank_counts, total_loss = message.split([*map(len, gradients), len(trained), 1])
        for parameter, total, rank_count in zip(trained, sums, rank_counts.tolist(), strict=True):
            parameter.grad = total.view_as(parameter).clone() if rank_count else None
        return total_loss[0].clone()

    def _broadcast_tensor(self, tensor: Tensor) -> Tensor:
        with self._explaining_a_lost_rank():
            dist.broadcast(tensor, 0, self._control_group)
        return tensor

    @contextmanager
    def _explaining_a_lost_rank(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise RuntimeError(
                f"Rank {self.rank} has lost another rank, which has died, failed or gone silent. Run the same command "
                "to continue, on any number of ranks."
            ) from error
