"""The commands that start ComfyUI. They import the rest of Graft only once that has chosen its GPU."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .. import comfy_entrypoint
from ..host.headless import Failure, Headless
from . import workflow
from .signals import on_stop

if TYPE_CHECKING:
    from ..training.distributed import DistributedState


def run(arguments: argparse.Namespace, folder: Path, flags: list[str]) -> int:
    """Returns the exit code."""
    graph = workflow.read(arguments.workflow)
    is_rank_0 = os.environ.get("RANK", "0") == "0"
    comfyui = Headless(folder, with_own_gpu(flags), comfy_entrypoint, quiet=not is_rank_0)
    from ..training.distributed import DistributedState

    for change in arguments.set:
        workflow.override(graph, change, comfyui.inputs_of)
    outputs = comfyui.validate(graph)

    signals: list[int] = []
    _stop_on_signals(comfyui, DistributedState(), signals)  # also while the ranks are still meeting
    failure = None
    with DistributedState.join(comfyui.device, arguments.timeout) as distributed:
        if distributed.world_size > 1:
            _stop_on_signals(comfyui, distributed, signals)
            failure = _train_on_all_ranks(comfyui, graph, outputs, distributed)
        is_rank_0 = distributed.rank == 0
    if is_rank_0 and failure is None:  # what comes after training is for rank 0 alone
        failure = comfyui.execute(graph, outputs)

    if failure is None:
        for path in comfyui.saved:
            print(path)
        return 0
    print(f"graft: {failure.message}", file=sys.stderr)
    if not failure.stopped:
        return 1
    return 128 + (signals[0] if signals else signal.SIGTERM)  # as a shell reports it; none if another rank got it


def check(path: Path | None, folder: Path, flags: list[str]) -> int:
    """Returns the exit code."""
    graph = workflow.as_check(workflow.read(path) if path else {})
    comfyui = Headless(folder, flags, comfy_entrypoint, quiet=True, other_packs=path is not None)
    nodes = [key for key in comfyui.validate(graph) if graph[key]["class_type"] == workflow.CHECK]
    failure = comfyui.execute(graph, nodes)
    if failure:
        print(f"graft: {failure.message}", file=sys.stderr)
        return 1
    print("\n\n".join(comfyui.shown[key]["text"][0] for key in nodes))
    return 0 if all(comfyui.shown[key]["passed"][0] for key in nodes) else 1


def with_own_gpu(flags: list[str]) -> list[str]:
    """Under torchrun, the flags that give this rank one GPU, of those in `--cuda-device` if that is given."""
    local_rank = os.environ.get("LOCAL_RANK")
    if local_rank is None:
        return flags
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--cuda-device", default=os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    parser.add_argument("--default-device")
    given, other_flags = parser.parse_known_args(flags)
    if given.default_device is not None:
        raise ValueError("--default-device would put every rank on one GPU. List the GPUs as --cuda-device 1,2.")
    gpus = given.cuda_device.split(",")
    gpu = local_rank if given.cuda_device in ("", "all") else gpus[int(local_rank) % len(gpus)]
    return [*other_flags, "--cuda-device", gpu]


def _train_on_all_ranks(
    comfyui: Headless, graph: workflow.Graph, outputs: list[str], distributed: "DistributedState"
) -> Failure | None:
    from ..nodes import load_nodes

    comfyui.register(load_nodes(distributed))
    # Every rank has to meet the Train nodes in the same order.
    for key in sorted(key for key in outputs if graph[key]["class_type"] == workflow.TRAIN):
        failure = comfyui.execute(graph, [key])
        if failure:
            return failure
    return None


def _stop_on_signals(comfyui: Headless, distributed: "DistributedState", received: list[int]) -> None:
    """Each acts as Cancel does, which saves a checkpoint."""

    def stop(number: int) -> None:
        received.append(number)
        if not distributed.request_stop():
            comfyui.interrupt()

    on_stop(stop)
