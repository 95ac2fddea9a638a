"""The commands that start ComfyUI."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import Any

from . import workflow


def _take_one_card() -> None:
    """ComfyUI uses the first card that it sees."""
    if (local := os.environ.get("LOCAL_RANK")) is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[int(local) % len(visible)] if any(visible) else local


def run(arguments: argparse.Namespace, folder: Path, flags: list[str]) -> int:
    graph = workflow.read(arguments.workflow)
    _take_one_card()
    from ..host.headless import Headless

    comfyui = Headless(folder, flags, quiet=os.environ.get("RANK", "0") != "0")
    from ..training.team import TEAM

    for change in arguments.set:
        workflow.override(graph, change, comfyui.inputs_of)
    outputs, received = comfyui.validate(graph), []

    def stop(number: int, _: Any) -> None:
        received.append(number)
        if not TEAM.ask_to_stop():
            comfyui.interrupt()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    # Every rank has to meet the Train nodes in the same order. What comes after them is the leader's alone.
    ending = None
    with TEAM.joined(comfyui.device, arguments.timeout):
        for key in (
            sorted(key for key in outputs if graph[key]["class_type"] == workflow.TRAIN) if TEAM.size > 1 else ()
        ):
            ending = ending or comfyui.execute(graph, [key])
        leader = TEAM.rank == 0
    if leader:
        ending = ending or comfyui.execute(graph, outputs)
    if ending is None:
        print(*comfyui.saved, sep="\n", end="\n" * bool(comfyui.saved))
        return 0
    print(f"graft: {ending.message}", file=sys.stderr)
    return 128 + next(iter(received), signal.SIGTERM) if ending.stopped else 1


def check(folder: Path, flags: list[str]) -> int:
    from ..host.headless import Headless

    comfyui = Headless(folder, flags, quiet=True, other_packs=False)
    from ..training.selftest import gradient_error, report

    print(*(f"{name}: {value}" for name, value in report(comfyui.device).items()), sep="\n")
    error = gradient_error()
    print(f"Gradients: {'exact' if error < 0.01 else 'WRONG'} ({error:.3%} from finite differences)")
    return 0 if error < 0.01 else 1
