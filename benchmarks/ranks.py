"""Samples a second on one rank and on two, each with one thread, on this machine."""

import os

import torch
from cases import CASES
from step_clock import StepClock

from graft.dataset.data import Data
from graft.runs.train import train
from graft.training.distributed import DistributedState
from graft.training.settings import TrainSettings


@torch.inference_mode()
def measure(rank: int, size: int, port: int) -> tuple[float, int]:
    """Samples a second, and the bytes of the gradient."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(1)
    case = CASES["flux-small"]
    data = Data(case.data().examples * 2)
    clock = StepClock()
    with DistributedState.join(torch.device("cpu"), 120) as distributed:
        result = train(case.build(), data, TrainSettings(steps=20, rank=16), distributed=distributed, callbacks=[clock])
    seconds = clock.median_seconds()
    return size / seconds, sum(tensor.nbytes for tensor in result.tensors.values())
