"""Samples a second on one rank and on two, each with one thread, on this machine."""

import os
import statistics
import time
from itertools import pairwise

import torch
from cases import CASES

from graft.dataset.data import Data
from graft.runs.train import train
from graft.training.distributed import TEAM
from graft.training.settings import TrainSettings


@torch.inference_mode()
def measure(rank: int, size: int, port: int) -> tuple[float, int]:
    """Samples a second, and the bytes of the gradient."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(1)
    case, moments = CASES["flux-small"], []
    with TEAM.joined(torch.device("cpu"), 120):
        data, settings = Data(case.data().examples * 2), TrainSettings(steps=20, rank=16)
        result = train(case.build(), data, settings, [lambda done: moments.append(time.perf_counter())])
    seconds = statistics.median(later - earlier for earlier, later in pairwise(moments))
    return size / seconds, sum(tensor.nbytes for tensor in result.tensors.values())
