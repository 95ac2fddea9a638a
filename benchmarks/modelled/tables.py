"""The tables of `bench --only modelled`. Each run is traced in a process of its own."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bootstrap import ROOT
from environment import extract
from measure import isolated, print_table

# The case, the card, and the sides of the run's pictures. The step at the last side is priced.
_STEPS = [
    ("flux.1", "RTX 4090", [1024]),
    ("flux.1", "RTX 4090", [1024, 512]),
    ("flux.1", "RTX 3060", [1024]),
    ("flux.1", "H100", [1024]),
    ("qwen-image", "RTX 4070", [1024]),
    ("qwen-image", "H100", [1024]),
    ("sdxl", "H100", [1024]),
]


@contextmanager
def _checked_out(commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        extract(commit, Path(folder))
        yield Path(folder)


def _both(earlier: Path, module: str, function: str, *arguments: object) -> list[Any]:
    return [isolated(f"modelled.{module}", function, *arguments, pack=pack) for pack in (ROOT, earlier)]


def _step_row(title: str, now: dict[str, Any], before: dict[str, Any]) -> tuple[object, ...]:
    parts = ", ".join(f"{kind} {seconds:.2f}" for kind, seconds in sorted(now["by_kind"].items()) if seconds > 0.005)
    times = (f"{value:.2f}" for value in (now["seconds"], before["seconds"], before["seconds"] / now["seconds"]))
    return title, *times, f"{now['kernels']:,}", now["waits"], parts, now["plan"]


def steps(commit: str, cases: list[str] | None) -> None:
    def rows(earlier: Path) -> Iterator[tuple[object, ...]]:
        for case, card, sides in _STEPS:
            if not cases or case in cases:
                title = f"{case}, {sides[-1]} px of {sides}, {card}"
                yield _step_row(title, *_both(earlier, "runs", "step", case, card, sides, {}))
        if not cases or "sdxl" in cases:
            now, before = _both(earlier, "text", "step", "RTX 4090")
            in_unet = f"{now['unet_kernels']:,} kernels in the UNet, from {before['unet_kernels']:,}"
            yield _step_row(f"sdxl and a text adapter, RTX 4090: {in_unet}", now, before)

    header = ["Modelled", "Seconds a step", f"At {commit}", "Gain", "Kernels", "Waits", "The device's seconds", "Plan"]
    with _checked_out(commit) as earlier:
        print_table(header, rows(earlier))


def whole_run() -> None:
    phases = isolated("modelled.whole_run", "phases", "RTX 4090")
    rows = [(name, f"{seconds:,.0f}", f"{seconds / sum(phases.values()):.1%}") for name, seconds in phases.items()]
    print_table(["Modelled: fp8 Flux.1 at 1024 px, RTX 4090", "Seconds", "Share"], rows)


def pricing(cases: list[str]) -> None:
    def row(case: str) -> tuple[str, ...]:
        predicted, measured = isolated("modelled.cpu", "predicted_and_measured", case)
        return case, f"{predicted:.2f}", f"{measured:.2f}", f"{predicted / measured - 1:+.0%}"

    print_table(["This CPU, seconds a step", "Predicted", "Measured", "Off by"], map(row, cases))
