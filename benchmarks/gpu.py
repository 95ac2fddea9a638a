"""Runs the tests and benchmarks that need a GPU, most important first, with no network.

The jobs are done in parts of under 8 minutes, and all that they print goes into one file at once. Without a GPU,
the same jobs run on the CPU, as a rehearsal.
"""

import argparse
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import torch
from bench import default_cases
from bootstrap import ROOT

PART_SECONDS = 450
# Each group is one job.
TESTS = {
    "gradients": ["gradients", "numerics", "int8", "rope"],
    "memory": ["streaming", "planner", "precomputing"],
    "the rest": [
        *("paging", "check", "step", "context", "speed", "work", "gguf", "loading", "targets"),
        *("adapters", "objectives", "text", "watching", "against_diffusers", "extending"),
        *("conditioning", "distilled", "any_preview", "experts", "branching"),
    ],
}
# ComfyUI chooses this allocator on NVIDIA GPUs.
_COMFYUI_ALLOCATOR = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}


@dataclass(frozen=True)
class Job:
    title: str
    arguments: list[str]  # to Python
    environment: dict[str, str] = field(default_factory=dict)


def _bench(title: str, *arguments: str) -> Job:
    return Job(title, ["benchmarks/bench.py", "--only", *arguments], _COMFYUI_ALLOCATOR)


def _tests(group: str, slow: bool = False, environment: dict[str, str] | None = None) -> Job:
    marks = "slow" if slow else "not slow"
    if torch.cuda.is_available():
        chosen = ["-m", f"gpu and {marks}"]
    else:  # the same tests, on the devices that are here
        chosen = ["-m", f"not gpu and {marks}", "-k", "cpu or standin"]
    workers = min(4, os.cpu_count() or 1)
    files = [
        path.relative_to(ROOT).as_posix() for name in TESTS[group] for path in ROOT.glob(f"tests/**/test_{name}.py")
    ]
    title = f"{'Slow tests' if slow else 'Tests'} of {group}{', under cudaMallocAsync' if environment else ''}"
    arguments = ["-m", "pytest", "-q", "-rs", "--failures-at-once", "-n", str(workers), *chosen, *files]
    return Job(title, arguments, {"OMP_NUM_THREADS": "1", **(environment or {})})


def all_jobs() -> list[Job]:
    first, *others = [case for case in default_cases() if not case.endswith("-large")][:3]

    def compare(title: str, table: str, case: str, trainers: str) -> Job:
        return _bench(f"{title}, on {case}", table, "--cases", case, "--trainers", f"^({trainers})$")

    main_rows = r"Graft|ComfyUI|diffusers \+ PEFT"
    return [
        _bench("Full-size fp8 Flux within 8 GB", "small_gpu"),
        _bench("Check Installation", "check"),
        *(_tests(group) for group in TESTS),
        compare("A step beside other trainers'", "steps", first, main_rows),
        compare("Within 24 GB", "capped", first, ".*(fp8|checkpointed)"),
        _tests("memory", environment=_COMFYUI_ALLOCATOR),
        compare("With and without 8 bits", "steps", first, "Graft(, exact)?"),
        compare("Compiled", "steps", first, r"(Graft|diffusers \+ PEFT(, int8)?), compiled"),
        *(compare("A step beside other trainers'", "steps", case, main_rows) for case in others),
        *(_tests(group, slow=True) for group in TESTS),
        _bench("The smallest GPUs, and streaming", "memory"),
        compare("Each algorithm", "algorithms", first, r"Graft \w+"),
    ]


def _run(job: Job, seconds: float, write: Callable[[str], None]) -> int | None:
    """Its exit code, or None if it ran out of time."""
    environment = os.environ | job.environment | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8", "errors": "replace"}
    process = psutil.Popen([sys.executable, *job.arguments], cwd=ROOT, env=environment, **pipes)

    def copy_output() -> None:
        for line in process.stdout:
            write(line)

    (copier := threading.Thread(target=copy_output, daemon=True)).start()
    try:
        return process.wait(seconds)
    except psutil.TimeoutExpired:
        return None
    finally:
        # A process that lived on would keep its memory on the GPU.
        members = [*process.children(recursive=True), process] if process.is_running() else []
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(members, timeout=10)
        copier.join(5)


def run_part(jobs: Sequence[Job], first: int, seconds: float, write: Callable[[str], None]) -> tuple[int, bool]:
    """Runs jobs from the number `first`, counted from 1. Returns the next one's number, and whether all went well."""
    deadline, passed = time.monotonic() + seconds, True
    for number, job in enumerate(jobs[first - 1 :], first):
        began = time.monotonic()
        if deadline - began < seconds / 3:  # it would most likely be cut off
            return number, passed
        write(f"\n## {number}. {job.title}\n\npython {shlex.join(job.arguments)}\n\n")
        code = _run(job, deadline - began, write)
        if code is None and number > first:
            write("\nThe part's time is up. This job starts again in the next part.\n")
            return number, passed
        outcome = "Done" if code == 0 else "FAILED" if code else "FAILED: cut off"
        write(f"\n{outcome} after {time.monotonic() - began:.0f} s.\n")
        passed &= code == 0
    return len(jobs) + 1, passed


def main() -> None:
    jobs = all_jobs()
    listing = "\n".join(f"{number:3}. {job.title}" for number, job in enumerate(jobs, 1))
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    numbers = range(1, len(jobs) + 1)
    parser.add_argument("--first", type=int, choices=numbers, default=1, metavar="N", help="the job to start from")
    parser.add_argument("--parts", type=int, default=len(jobs), metavar="N", help="stop after this many parts")
    parser.add_argument("--results", type=Path, default=ROOT / ".dev" / "gpu.txt", help="the file to add to")
    arguments = parser.parse_args()

    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    with arguments.results.open("a", encoding="utf-8") as file:

        def write(text: str) -> None:
            for stream in (file, sys.stdout):
                print(text, end="", file=stream, flush=True)

        machine = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU: a rehearsal on the CPU"
        write(f"# {machine}, with PyTorch {torch.__version__}\n")
        number, passed = arguments.first, True
        for _ in range(arguments.parts):
            number, good = run_part(jobs, number, PART_SECONDS, write)
            passed &= good
        if number in numbers:
            write(f"\nGo on with --first {number}.\n")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
