"""How quick the gallery is with a large dataset, and how much using it slows a training, in a real browser."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random
from urllib.parse import urlencode

import editor
import graphs
import psutil
import skimage.data
from harness import Server
from PIL import Image
from playwright.sync_api import Page

PICTURES = 10_000
_PICTURE_SIZE = 640, 480
_EDITS = 20
_BROWSER_PHASES = 4
_REMOTE_PHASES = 12
_PHASE_SECONDS = 9
_TILES_A_SECOND = 4

# From the call until the frame after the one in which every tile in view has its picture.
_TIME_OPENING = """async () => {
    const scripts = await app.api.getExtensions();
    const { openGallery } = await import(scripts.find((path) => path.endsWith("/gallery/gallery.js")));
    const start = performance.now();
    const dialog = openGallery({ folder: "large", options: { trigger: "ohwx" } });
    const isInView = (picture) => picture.getBoundingClientRect().top < innerHeight;
    const pictures = () => [...dialog.querySelectorAll(".graft-item img")].filter(isInView);
    while (pictures().length === 0 || pictures().some(({ naturalWidth }) => naturalWidth === 0)) {
        await new Promise(requestAnimationFrame);
    }
    await new Promise(requestAnimationFrame);
    return (performance.now() - start) / 1000;
}"""
_TIME_FRAMES = """async (pixelsAFrame) => {
    const grid = document.querySelector(".graft-grid");
    const milliseconds = [];
    let last = await new Promise(requestAnimationFrame);
    while (milliseconds.length < 300) {
        grid.scrollTop += pixelsAFrame;
        const now = await new Promise(requestAnimationFrame);
        milliseconds.push(now - last);
        last = now;
    }
    return milliseconds;
}"""
# From the key that saves a caption until the frame with it has been drawn, and until the server's reply is in.
_TIME_EDIT = """async () => {
    const tile = document.querySelector(".graft-item.cursor");
    const status = document.querySelector(".graft-save-status");
    const start = performance.now();
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
    const confirmed = new Promise((resolve) => {
        const check = () => status.textContent || resolve(performance.now() - start);
        new MutationObserver(check).observe(status, { childList: true });
    });
    do await new Promise(requestAnimationFrame);
    while (!tile.textContent.includes("edited"));
    await new Promise(setTimeout);
    return [performance.now() - start, await confirmed];
}"""


@dataclass(frozen=True)
class _Phase:
    steps_a_second: float
    # Shares of a core. The first falls when the training has to wait, and not when the machine's speed wavers.
    training_thread: float
    other_threads: float


def measure() -> dict[str, str]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        base = Path(folder)
        _write_dataset(base / "datasets" / "large")
        with Server(base) as server, editor.browser() as chromium:
            page = editor.open_editor(chromium, server, size=(1440, 900))
            page.wait_for_timeout(3000)  # for the editor to finish its own start
            return _opening(page) | _scrolling(page) | _editing(page) | _training(page, server)


def _write_dataset(folder: Path) -> None:
    """Each picture is four random parts of photographs, and each caption has 15 of 2,000 tags."""
    folder.mkdir(parents=True)
    rng = Random(0)
    photographs = [Image.fromarray(read()).resize((1200, 900)) for read in (skimage.data.coffee, skimage.data.cat)]
    width, height = (side // 2 for side in _PICTURE_SIZE)
    for number in range(PICTURES):
        picture = Image.new("RGB", _PICTURE_SIZE)
        for corner in (0, 0), (width, 0), (0, height), (width, height):
            left, top = rng.randrange(1200 - width), rng.randrange(900 - height)
            picture.paste(rng.choice(photographs).crop((left, top, left + width, top + height)), corner)
        picture.save(folder / f"{number:05}.jpg")
        caption = ", ".join(f"tag {tag}" for tag in rng.sample(range(2000), 15))
        (folder / f"{number:05}.txt").write_text(caption, "utf-8")


def _opening(page: Page) -> dict[str, str]:
    cold = page.evaluate(_TIME_OPENING)
    warm = []
    for _ in range(5):
        page.keyboard.press("Escape")
        page.wait_for_timeout(1000)
        warm.append(page.evaluate(_TIME_OPENING))
    return {
        f"First screen of {PICTURES:,} pictures, cold": f"{cold:.2f} s",
        "First screen, warm": f"{statistics.median(warm):.2f} s (at most {max(warm):.2f})",
    }


def _scrolling(page: Page) -> dict[str, str]:
    return {
        f"A frame, scrolling {speed} px in each": _spread(page.evaluate(_TIME_FRAMES, speed)) for speed in (20, 500)
    }


def _editing(page: Page) -> dict[str, str]:
    page.keyboard.press("Home")
    page.keyboard.press("Enter")
    shown, confirmed = [], []
    for _ in range(_EDITS):
        page.keyboard.press("Control+Home")
        page.keyboard.insert_text("edited, ")
        page.wait_for_timeout(300)
        until_shown, until_confirmed = page.evaluate(_TIME_EDIT)
        shown.append(until_shown)
        confirmed.append(until_confirmed)
    page.keyboard.press("Escape")
    return {"An edit shows": _spread(shown), "An edit is confirmed": _spread(confirmed)}


def _training(page: Page, server: Server) -> dict[str, str]:
    """The gallery is closed in every other phase, so that its checks count as a part of browsing."""
    _close(page)
    server.queue(graphs.training("beside", steps=1_000_000, save_every=1_000_000))
    graphs.until(lambda: graphs.steps_done(server, "beside") > 20, seconds=300, pause=1)

    here = []
    for phase in range(_BROWSER_PHASES):
        alone = _idle_phase(server)
        page.evaluate(_TIME_OPENING)
        search = page.get_by_role("dialog").get_by_label("Search", exact=True)
        search.fill(f"large/0{phase + 1}")  # a thousand that were not seen yet
        page.keyboard.press("Escape")
        here.append((alone, _phase(server, lambda: _browse(page))))
        _close(page)
    page.close()

    query = {"folder": "large", "options": json.dumps({"trigger": "ohwx"})}
    unseen = reversed(server.get(f"/graft/dataset?{urlencode(query)}")["items"])
    remote = [(_idle_phase(server), _phase(server, lambda: _ask(server, query, unseen))) for _ in range(_REMOTE_PHASES)]
    rate = statistics.median(alone.steps_a_second for alone, _ in remote)
    extra = statistics.median(busy.other_threads - alone.other_threads for alone, busy in remote)
    return {
        "Training alone": f"{rate:.2f} steps a second",
        "With a browser on these cores": _slowdown(here),
        "With the same requests and no browser": _slowdown(remote),
        "The server's work for those": f"{extra:.1%} of a core",
    }


def _slowdown(pairs: Sequence[tuple[_Phase, _Phase]]) -> str:
    fewer_steps = [1 - busy.steps_a_second / alone.steps_a_second for alone, busy in pairs]
    waiting = [1 - busy.training_thread / alone.training_thread for alone, busy in pairs]
    return f"{_mean(fewer_steps)} fewer steps; the training waits {_mean(waiting)} of the time"


def _mean(shares: Sequence[float]) -> str:
    """With its standard error."""
    return f"{statistics.mean(shares):.1%} ± {statistics.stdev(shares) / len(shares) ** 0.5:.1%}"


def _idle_phase(server: Server) -> _Phase:
    time.sleep(6)  # for the checks to stop
    return _phase(server, lambda: time.sleep(1))


def _ask(server: Server, query: dict[str, str], unseen: Iterator[dict[str, str]]) -> None:
    """The requests of `_browse`."""
    for _ in range(3):
        server.get(f"/graft/dataset/checks?{urlencode(query)}")
        for entry in islice(unseen, _TILES_A_SECOND):
            server.http.get(f"{server.url}/graft/dataset/picture", params=query | {"item": entry["id"]}, timeout=60)
        time.sleep(1)
    edit = {"id": entry["id"], "was": entry["text"], "text": f"{entry['text']}, edited"}
    server.post(f"/graft/dataset/captions?{urlencode(query)}", {"label": "Edit", "edits": [edit]})


def _close(page: Page) -> None:
    page.get_by_role("dialog", name="large").get_by_label("Close", exact=True).click()


def _browse(page: Page) -> None:
    """Three seconds of somebody's work: two new rows of pictures, and an edit."""
    for key in "ArrowDown", "ArrowDown", "Enter":
        page.keyboard.press(key)
        page.wait_for_timeout(700)
    page.keyboard.insert_text(", edited")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    page.wait_for_timeout(900)


def _phase(server: Server, activity: Callable[[], None]) -> _Phase:
    first_step = graphs.steps_done(server, "beside")
    first_seconds = _cpu_seconds(server)
    start = time.monotonic()
    while time.monotonic() - start < _PHASE_SECONDS:
        activity()
    elapsed = time.monotonic() - start
    steps = graphs.steps_done(server, "beside") - first_step
    training, others = (last - first for first, last in zip(first_seconds, _cpu_seconds(server), strict=True))
    return _Phase(steps / elapsed, training / elapsed, others / elapsed)


def _cpu_seconds(server: Server) -> tuple[float, float]:
    """Of the server's busiest thread, and of all its others. Training must have one: OMP_NUM_THREADS=1."""
    process = psutil.Process(server.process.pid)
    busiest = max(thread.user_time + thread.system_time for thread in process.threads())
    times = process.cpu_times()
    return busiest, times.user + times.system - busiest


def _spread(milliseconds: list[float]) -> str:
    slow = statistics.quantiles(milliseconds, n=20, method="inclusive")[-1]
    return f"{statistics.median(milliseconds):.0f} ms (95% within {slow:.0f})"
