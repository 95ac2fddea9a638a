"""The commands that start ComfyUI."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import Any

from . import workflow


def take_one_card(flags: list[str]) -> list[str]:
    """Under torchrun, the flags that give this rank one card, of those in `--cuda-device` if that is given."""
    if (local := os.environ.get("LOCAL_RANK")) is None:
        return flags
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--cuda-device", default=os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    parser.add_argument("--default-device")
    given, others = parser.parse_known_args(flags)
    if given.default_device is not None:
        raise ValueError("--default-device would put every rank on one card. List the cards as --cuda-device 1,2.")
    cards = given.cuda_device.split(",")
    card = local if given.cuda_device in ("", "all") else cards[int(local) % len(cards)]
    return [*others, "--cuda-device", card]


def run(arguments: argparse.Namespace, folder: Path, flags: list[str]) -> int:
    graph = workflow.read(arguments.workflow)
    flags = take_one_card(flags)
    from ..host.headless import Headless

    comfyui = Headless(folder, flags, quiet=os.environ.get("RANK", "0") != "0")
    from ..training.distributed import TEAM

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


def check(path: Path | None, folder: Path, flags: list[str]) -> int:
    graph = workflow.checking(workflow.read(path) if path else {})
    from ..host.headless import Headless

    comfyui = Headless(folder, flags, quiet=True, other_packs=path is not None)
    nodes = [key for key in comfyui.validate(graph) if graph[key]["class_type"] == workflow.CHECK]
    if ending := comfyui.execute(graph, nodes):
        print(f"graft: {ending.message}", file=sys.stderr)
        return 1
    print(*(comfyui.shown[key]["text"][0] for key in nodes), sep="\n\n")
    return 0 if all(comfyui.shown[key]["passed"][0] for key in nodes) else 1
