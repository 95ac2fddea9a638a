"""Runs a measurement in a process of its own, so that its memory is its own too."""

import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import bootstrap
import psutil
import torch


def command_for(module: str, function: str, *arguments: Any, pack: Path = bootstrap.ROOT) -> list[str]:
    """The command that calls the function, with the Graft that is in `pack`."""
    return [sys.executable, __file__, module, function, json.dumps(arguments), str(pack)]


def isolated(module: str, function: str, *arguments: Any, pack: Path = bootstrap.ROOT) -> Any:
    """What the function returns. If it fails, this raises with what it printed."""
    command = command_for(module, function, *arguments, pack=pack)
    finished = subprocess.run(command, capture_output=True, encoding="utf-8")
    if finished.returncode:
        raise ChildProcessError(finished.stderr.strip() or "killed")
    return json.loads(finished.stdout.splitlines()[-1])


@contextmanager
def peak_memory(device: str = "cpu") -> Iterator[list[int]]:
    """Holds, on exit, the most bytes in use beyond those at the start."""
    if device != "cpu":
        yield (result := [0])
        result[0] = torch.accelerator.max_memory_allocated()
        return
    process, done, result = psutil.Process(), threading.Event(), [0]
    start = process.memory_info().rss

    def watch() -> None:
        while not done.wait(0.01):
            result[0] = max(result[0], process.memory_info().rss - start)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield result
    finally:
        done.set()


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Each row as soon as it is there."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


if __name__ == "__main__":
    module, function, arguments, pack = sys.argv[1:]
    with tempfile.TemporaryDirectory() as base:
        Path(base, "input").mkdir()
        bootstrap.load("--base-directory", base, "--use-pytorch-cross-attention", pack=Path(pack))
        sys.path.append(str(bootstrap.ROOT / "tests" / "support"))  # for its small models
        print(json.dumps(getattr(import_module(module), function)(*json.loads(arguments))))
