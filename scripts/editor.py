"""The real editor in headless Chromium."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from harness import Graph, Server
from playwright.sync_api import Browser, Page, sync_playwright

_NAMES = os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome", "chrome"
CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def browser() -> Iterator[Browser]:
    if not CHROMIUM:
        raise RuntimeError("This needs Chromium on the PATH, or in CHROMIUM.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)


def open_editor(chromium: Browser, server: Server, vue: bool = False, size: tuple[int, int] = (1500, 1000)) -> Page:
    settings = {"Comfy.TutorialCompleted": True, "Comfy.VueNodes.Enabled": vue, "Comfy.Minimap.Visible": False}
    server.post("/settings", settings | {"Comfy.Notification.ShowVersionUpdates": False})
    page = chromium.new_page(viewport={"width": size[0], "height": size[1]})
    page.set_default_timeout(90_000)
    page.goto(server.url)
    wait_until_ready(page)
    return page


def close_all_tabs(page: Page) -> None:
    """But for a new, blank one. Many tabs slow the editor down."""
    page.evaluate(
        """async () => {
            const { workflow, command } = app.extensionManager;
            const old = [...workflow.openWorkflows];
            await command.execute("Comfy.NewBlankWorkflow");
            for (const tab of old) await workflow.closeWorkflow(tab);
        }"""
    )


def show_side_by_side(page: Page, graph: Graph, left: str, right: str, margin: int) -> None:
    """Loads the graph with the nodes of these two types in view at full size, and all others out of the way."""
    page.evaluate("(graph) => app.loadApiJson(graph, 'graph')", graph)
    page.evaluate(
        """([left, right, margin]) => {
            const places = {[left]: [0, 0], [right]: [470, 0]};
            for (const node of app.graph.nodes) node.setPos(...(places[node.type] ?? [-2000, 0]));
            app.canvas.ds.scale = 1;
            app.canvas.ds.offset = [margin, 140];
            app.canvas.setDirty(true, true);
        }""",
        [left, right, margin],
    )


def screenshot(page: Page, name: str) -> None:
    """Saves one if SCREENSHOTS names a folder."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def wait_until_ready(page: Page) -> None:
    page.wait_for_function("window.app?.extensionManager?.workflow?.activeWorkflow && !app.extensionManager.spinner")
