"""Times trainers that take their steps in turn, each in a process of its own.

A shared machine's speed drifts by more than trainers differ. This way the drift falls on all alike.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from measure import command_for
from torch.optim.optimizer import register_optimizer_step_post_hook

_WARM_UP = 2  # steps
_MARK = "Seconds of a step: "


def mean_seconds(table: str, case: str, trainers: Sequence[str], steps: int) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in trainers}
    with ExitStack() as stack:
        processes = {}
        for name in trainers:
            command = command_for("turns", "take_turns", table, case, name, _WARM_UP + steps)
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            processes[name] = stack.enter_context(subprocess.Popen(command, encoding="utf-8", **pipes))
            stack.callback(processes[name].kill)
        for _ in range(_WARM_UP + steps):
            for name, process in processes.items():
                seconds[name].append(_one_step(name, process))
    return {name: statistics.mean(times[_WARM_UP:]) for name, times in seconds.items()}


def _one_step(name: str, process: subprocess.Popen[str]) -> float:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    for line in process.stdout:
        if line.startswith(_MARK):
            return float(line.removeprefix(_MARK))
    raise ChildProcessError(f"{name} has failed. `--only steps` shows why.")


def take_turns(table: str, case: str, trainer: str, steps: int) -> None:
    """In the trainer's process. It starts, and takes each further step, when it is sent a line."""
    from cases import CASES
    from trainers import TRAINERS

    began = [0.0]

    def wait_for_turn() -> None:
        sys.stdin.readline()
        began[0] = time.perf_counter()

    def after_step(*_: object) -> None:
        print(f"{_MARK}{time.perf_counter() - began[0]}", flush=True)
        wait_for_turn()

    torch.set_num_threads(1)
    wait_for_turn()
    with register_optimizer_step_post_hook(after_step):
        TRAINERS[table][trainer](CASES[case], steps)
