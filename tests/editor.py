"""The real editor in headless Chromium."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
QUIET += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def browser():
    names = os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome", "chrome"
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH, or in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def open_editor(chromium, server, vue=False, size=(1500, 1000)):
    settings = {"Comfy.TutorialCompleted": True, "Comfy.VueNodes.Enabled": vue, "Comfy.Minimap.Visible": False}
    server.post("/settings", settings | {"Comfy.Notification.ShowVersionUpdates": False})
    page = chromium.new_page(viewport={"width": size[0], "height": size[1]})
    page.set_default_timeout(90_000)
    page.goto(server.url)
    wait_until_ready(page)
    return page


def wait_until_ready(page):
    page.wait_for_function("window.app?.extensionManager?.workflow?.activeWorkflow && !app.extensionManager.spinner")
