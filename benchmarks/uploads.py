"""Times drops on the Graft tab in a real browser, from the drop to the summary, beside a plain copy."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import editor
from bootstrap import ROOT
from harness import Server
from playwright.sync_api import Page

sys.path.append(str(ROOT / "tests/support"))
from drops import drop


def random_files(folder: Path, count: int, size: int, suffix: str = ".jpg") -> Path:
    """Like photographs, they cannot be compressed."""
    folder.mkdir(parents=True)
    for index in range(count):
        (folder / f"{index}{suffix}").write_bytes(os.urandom(size))
    return folder


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def upload(page: Page, source: Path, onto: str) -> None:
    """`onto` is a dataset, or empty for a new one."""
    tab = page.locator(".graft-tab")
    drop(page, tab.get_by_title(onto, exact=True) if onto else tab.locator(".graft-drop-zone"), source)
    page.locator(".graft-upload").get_by_label("Dismiss").dispatch_event("click")


def main(base: Path) -> None:
    small = random_files(base / "small", 5000, 20_000)
    large = random_files(base / "large", 250, 4_000_000)
    cases = {
        "20 photographs of 4 MB": (random_files(base / "photos", 20, 4_000_000), ""),
        "5,000 files of 20 kB": (small, ""),
        "The same again": (small, "small"),
        "5,000 captions for those": (random_files(base / "captions", 5000, 100, ".txt"), "small"),
        "A zip of 1 GB": (Path(shutil.make_archive(str(large), "zip", large)), ""),
    }
    with Server(base) as server, editor.browser() as chromium:
        page = editor.open_editor(chromium, server)
        page.get_by_label("Graft's training runs").click()
        page.get_by_role("tab", name="Datasets").click()
        for name, (source, onto) in cases.items():
            copy = seconds(shutil.copytree, source.with_suffix(""), base / "copy")
            shutil.rmtree(base / "copy")
            print(f"{name}: {seconds(upload, page, source, onto):.1f} s, and a copy {copy:.1f} s", flush=True)
        print(f"The list of datasets: {seconds(server.get, '/graft/datasets'):.3f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
