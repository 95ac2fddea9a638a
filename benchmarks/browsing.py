"""How soon the sidebar lists many runs, and how much it receives while it shows a long one, in a real browser."""

import tempfile
import time
from pathlib import Path

import editor
import stored_runs
from harness import Server
from playwright.sync_api import Page

from graft.runs.folder import RunFolder

RUNS = 500
LONG_RUN_STEPS = 100_000
_WATCHED_SECONDS = 10
_STEPS_A_SECOND = 20

# From the click until the frame after the one in which the rows are there.
_TIME_OPENING = """async (runs) => {
    const start = performance.now();
    const frame = () => new Promise(requestAnimationFrame);
    const replies = () => performance.getEntriesByType("resource").filter(({ name }) => name.includes("/graft/runs"));
    performance.clearResourceTimings();
    document.querySelector(".graft-tab-button").click();
    while (replies().length === 0 || document.querySelectorAll(".graft-row").length < runs) await frame();
    await frame();
    return (performance.now() - start) / 1000;
}"""
_RECEIVED_BYTES = """() => {
    const isWatching = ({ name }) => name.includes("/graft/run?") || name.includes("/graft/details?");
    const replies = performance.getEntriesByType("resource").filter(isWatching);
    performance.clearResourceTimings();
    return replies.reduce((sum, { transferSize }) => sum + transferSize, 0);
}"""


def measure() -> dict[str, str]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        base = Path(folder)
        for number in range(1, RUNS):
            ending: list[object] | None = [] if number % 10 == 0 else None  # a crash also has its lock tried
            (stored_runs.write(base, f"run_{number}", 1500, 250, ending) / ".lock").touch()
        long_run = stored_runs.write(base, "long", LONG_RUN_STEPS, 250)

        with Server(base) as server, editor.browser() as chromium:
            page = editor.open_editor(chromium, server, size=(1440, 900))
            page.wait_for_timeout(3000)  # for the editor to finish its own start
            cold = page.evaluate(_TIME_OPENING, RUNS)
            page.locator(".graft-tab-button").click()
            page.wait_for_timeout(1000)
            warm = page.evaluate(_TIME_OPENING, RUNS)
            opening = {f"Opening with {RUNS} runs, the first time": f"{cold:.2f} s", "Opening again": f"{warm:.2f} s"}
            return opening | _watch(page, long_run)


def _watch(page: Page, path: Path) -> dict[str, str]:
    page.evaluate(_RECEIVED_BYTES)
    page.get_by_title("long", exact=True).click()
    page.locator(".graft-checkpoint").first.wait_for()
    first = page.evaluate(_RECEIVED_BYTES)
    page.wait_for_timeout(1000 * _WATCHED_SECONDS)
    idle = page.evaluate(_RECEIVED_BYTES) / _WATCHED_SECONDS

    with RunFolder(path).lock():  # as another process that trains it
        step = LONG_RUN_STEPS + 1
        stored_runs.append(path, stored_runs.losses(step, step))
        page.get_by_text("Training in another process").wait_for()
        page.evaluate(_RECEIVED_BYTES)
        start = time.monotonic()
        while time.monotonic() - start < _WATCHED_SECONDS:
            stored_runs.append(path, stored_runs.losses(step + 1, step + _STEPS_A_SECOND))
            step += _STEPS_A_SECOND
            page.wait_for_timeout(1000)
        training = page.evaluate(_RECEIVED_BYTES) / (time.monotonic() - start)
    return {
        f"A run of {LONG_RUN_STEPS:,} steps, when it is first shown": f"{first / 1000:.0f} kB",
        "Watching it, idle": f"{idle / 1000:.1f} kB a second",
        f"Watching it train at {_STEPS_A_SECOND} steps a second": f"{training / 1000:.1f} kB a second",
    }
