"""The Graft tab in a real browser, used only by clicking."""

import os
import re
import shutil

import editor
import files
import graphs
import pytest
import safetensors.torch
import stored_runs
from drops import drop
from harness import Server
from playwright.sync_api import expect
from uploads import zipped

from graft.runs.folder import RunFolder

MARKUP = "<img src=x onerror=window.hacked=1>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("sidebar")) as running:
        graph = graphs.training("face", steps=4, save_every=2, validation_share=0.05)
        running.run(graphs.with_previews(graph, "a toadstool", steps=1))
        yield running


@pytest.fixture(scope="module", params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["canvas", "vue"])
def page(request, server, chromium):
    """The canvas renderer has the dark theme, and the Vue renderer the light one."""
    server.post("/settings", {"Comfy.ColorPalette": "light" if request.param else "dark"})
    page = editor.open_editor(chromium, server, request.param, (1440, 900))
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.get_by_label("Graft's training runs").click()
    yield page
    assert page.evaluate("window.hacked") is None and not [stack for stack in errors if "extensions" in stack]
    page.close()


@pytest.fixture
def tab(page, server):
    """It shows the list. Only the trained run is left from other tests."""
    for path in (server.base / "output/graft").glob("*/"):
        if path.name != "face":
            shutil.rmtree(path)
    page.evaluate("document.querySelector(`dialog.graft-dialog`)?.close()")  # left by a test that failed
    tab = page.locator(".graft-tab")
    if tab.get_by_label("All runs").count():
        tab.get_by_label("All runs").click()
    tab.get_by_role("tab", name="Runs").click()
    return tab


def open_run(tab, name):
    tab.get_by_label("Refresh").click()
    tab.get_by_title(name, exact=True).click()
    expect(tab.locator(".graft-progress")).to_be_visible()


def press(parent, name):
    parent.get_by_role("button", name=name, exact=True).click()


def download(page, keep_names=False):
    dialog = page.locator("dialog.graft-dialog")
    dialog.get_by_role("checkbox").set_checked(keep_names)
    with page.expect_download() as started:
        press(dialog, "Download")
    return started.value.suggested_filename, started.value.path().read_bytes()


def screenshot(page, name):
    editor.screenshot(page, f"{name}-{page.evaluate('app.extensionManager.setting.get(`Comfy.ColorPalette`)')}")


def test_a_dropped_folder_becomes_a_dataset_and_names_stay_text(tab, page, server, tmp_path):
    shutil.rmtree(server.base / "datasets/cats", ignore_errors=True)
    files.write(tmp_path, {"cats/a.png": 1, "cats/a.txt": "a cat", "more.zip": zipped({"a.png": 2, MARKUP: "x"})})
    drop(page, tab, tmp_path / "cats")  # on the list of runs, which gives way
    cats = tab.get_by_title("cats", exact=True)
    expect(cats.locator("img")).to_have_js_property("naturalWidth", 128)
    drop(page, cats, tmp_path / "more.zip")
    card = page.locator(".graft-upload").last
    expect(card).to_contain_text("more.zip/a.png → a (2).png")
    expect(card).to_contain_text(f"more.zip/{MARKUP}")
    expect(cats).to_contain_text("2 pictures")
    screenshot(page, "datasets")
    for dismiss in page.locator(".graft-upload").get_by_label("Dismiss").element_handles():
        dismiss.evaluate("(button) => button.click()")

    if os.name != "nt":
        files.write(server.base / "datasets", {f"{MARKUP}/a.png": 1})
        tab.get_by_label("Refresh").click()
        expect(tab.get_by_title(MARKUP)).to_contain_text(MARKUP)


def test_runs_are_listed_found_and_laid_over_each_other(tab, page, server):
    stored_runs.restore(server.base, "stopped")
    stored_runs.write(server.base, "crashed", ending=[], identity={"adapter.exclude": MARKUP}, model=MARKUP)
    (stored_runs.write(server.base, "broken") / "settings.json").write_bytes(b"{")
    tab.get_by_label("Refresh").click()
    rows = tab.get_by_role("listitem")
    expect(rows).to_have_count(24)
    face = tab.get_by_title("face", exact=True)
    expect(face).to_contain_text(re.compile(r"Finished 4 stepsPractice · [\d.]+ MB"))
    expect(face.locator("img")).to_have_js_property("naturalWidth", 128)
    expect(tab.get_by_title("crashed")).to_contain_text(f"Crashed 20 steps{MARKUP}")
    screenshot(page, "list")

    tab.get_by_label("Search runs").fill("wan")
    expect(rows).to_have_text([re.compile("^videoStopped 4 of 8WAN21_T2V")])
    tab.get_by_label("Search runs").fill("")
    tab.get_by_label("State").select_option("Finished")
    expect(rows).to_have_count(1)
    tab.get_by_label("State").select_option("All")

    for name in ("lora", "crashed"):
        tab.get_by_label(f"Compare {name}", exact=True).check()
    press(tab, "Compare")
    dialog = page.get_by_role("dialog", name="Compare runs")
    expect(dialog.locator(".graft-legend").first).to_have_text("loracrashed")
    expect(dialog.get_by_role("row", name="Layers left out").get_by_role("cell")).to_have_text(["none", MARKUP])
    expect(dialog.get_by_role("row", name="Seed")).to_have_count(0)
    screenshot(page, "overlay")
    page.keyboard.press("Escape")
    press(tab, "Clear")

    open_run(tab, "crashed")
    expect(tab).to_contain_text("It crashed or was killed at step 20. Run it again to go on from step 20.")
    tab.get_by_label("All runs").click()
    open_run(tab, "broken")
    expect(tab).to_contain_text("Its files cannot be read.")
    expect(tab.get_by_role("button", name="Delete run")).to_be_enabled()


def test_a_released_run_is_browsed_downloaded_freed_and_deleted(tab, page, server):
    name = "validation_previews"
    stored_runs.restore(server.base, "finished", name)
    folder = RunFolder(server.base / "output/graft" / name)
    open_run(tab, name)
    dialog = page.locator("dialog.graft-dialog")
    expect(tab).to_contain_text("Best at step 8, which beats the model alone.")
    expect(tab).to_contain_text(re.compile(r"Learning rate0\.00\d+ \(automatic\)"))
    expect(tab.get_by_role("button", name="Workflow")).to_be_disabled()
    expect(tab).to_contain_text("Its workflow was not saved")
    screenshot(page, "run")

    tab.locator(".graft-tiles img").click()
    for step in (8, 6, 3, 0):
        expect(dialog.locator("img")).to_have_attribute("src", re.compile(f"file={step:06}_"))
        page.keyboard.press("ArrowLeft")
    dialog.get_by_label("Actual size").check()
    assert dialog.locator("img").bounding_box()["width"] == dialog.locator("img").evaluate("(img) => img.naturalWidth")
    page.mouse.click(5, 5)  # beside it
    tab.get_by_label("Enlarge the chart").click()
    dialog.locator(".u-over").hover()
    expect(dialog.locator(".graft-legend")).to_contain_text(re.compile(r"step 4training \d.*validation 1\.103"))
    screenshot(page, "chart")
    dialog.get_by_label("Close").click()

    press(tab, "Adapter")
    screenshot(page, "download")
    file, content = download(page)
    assert file == f"{name}.safetensors" and safetensors.torch.load(content) and b"a toadstool" not in content
    press(tab.get_by_label("Step 8"), "Download")
    assert download(page, keep_names=True) == (folder.checkpoint(8).name, folder.checkpoint(8).read_bytes())
    press(tab, "Report")
    file, content = download(page)
    assert file == f"{name}_report.html" and b"data:image/webp" in content and b"Saved loras/" not in content

    press(tab, "Free resume state")
    press(dialog, f"Free {sum(path.stat().st_size for path in folder.states().values()) / 1000:.0f} kB")
    expect(tab).to_contain_text("with no resume state")
    assert not folder.states() and folder.checkpoints()

    press(tab, "Delete run")
    expect(dialog).to_contain_text(f"Files in output/loras stay, among them {name}.safetensors.")
    press(dialog, "Cancel")
    with folder.lock():
        press(tab, "Delete run")
        press(dialog, "Delete")
        expect(page.get_by_text(f"{name} is training. Stop it first.").last).to_be_visible()
    press(tab, "Delete run")
    press(dialog, "Delete")
    expect(tab.get_by_role("listitem")).to_have_text([re.compile("^face")])
    assert not folder.path.exists() and (server.base / f"output/loras/{name}.safetensors").exists()


def test_a_checkpoint_is_used_exported_and_continued_as_a_branch(tab, page, server):
    def inputs(kind):
        prompt = page.evaluate("async () => (await app.graphToPrompt()).output")
        return next((own["inputs"] for own in prompt.values() if own["class_type"] == kind), {})

    open_run(tab, "face")
    press(tab, "Workflow")
    graphs.until(lambda: inputs("GraftTrainLora").get("name") == "face", seconds=30)
    checkpoint = tab.get_by_label("Step 2")
    checkpoint.locator("summary").click()
    press(checkpoint, "Continue")
    graphs.until(lambda: inputs("GraftTrainLora")["branch_from"] == "face:2", seconds=30)
    screenshot(page, "checkpoints")

    tab.get_by_label("All runs").click()
    page.get_by_test_id("queue-button").click()
    branch = tab.get_by_role("listitem").filter(has=page.get_by_title("A branch of face"))
    expect(branch).to_contain_text("Finished")
    branch.get_by_role("button").click()
    expect(tab).to_contain_text("A branch of face at step 2.")
    tab.get_by_role("slider").press("Home")
    expect(tab.locator("output")).to_have_text("Step 0 of face")
    press(tab, "face")

    checkpoint.locator("summary").click()
    press(checkpoint, "Use in graph")
    graphs.until(lambda: inputs("GraftLoadCheckpoint").items() >= {("run", "face"), ("checkpoint", "2")}, seconds=30)
    press(checkpoint, "Export")
    graphs.until(lambda: inputs("GraftExportAdapter").items() >= {("run", "face"), ("checkpoints", "2")}, seconds=30)


def test_the_tab_makes_way_for_another_packs_tab_and_comes_back(tab, page):
    page.evaluate("""() => app.extensionManager.registerSidebarTab({
        id: "other", title: "Other", tooltip: "Another pack", icon: "pi pi-box", type: "custom",
        render: (container) => container.append("Another pack's content"),
    })""")
    page.get_by_label("Another pack").click()
    expect(page.get_by_text("Another pack's content")).to_be_visible()
    expect(tab).to_have_count(0)

    page.get_by_label("Graft's training runs").click()
    expect(tab.get_by_title("face", exact=True)).to_be_visible()
    expect(page.get_by_text("Another pack's content")).to_have_count(0)
