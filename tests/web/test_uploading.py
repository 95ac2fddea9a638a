"""Uploads in the real editor, in both renderers."""

import json
import os
import re
import shutil

import editor
import files
import pytest
from bootstrap import ROOT
from drops import drop
from harness import Server
from playwright.sync_api import expect
from uploads import tree, zipped

NODE = "app.graph.nodes.find((node) => node.type == 'GraftLoadDataset')"
pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("uploads")) as running:
        yield running


@pytest.fixture(scope="module", params=[False, True], ids=["canvas", "vue"])
def open_page(request, server, chromium):
    server.post("/settings", {"Comfy.ColorPalette": "light" if request.param else "dark"})
    page = editor.open_editor(chromium, server, request.param, (1440, 900))
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.get_by_label("Graft's training runs").click()
    page.get_by_role("tab", name="Datasets").click()
    yield page
    assert not [stack for stack in errors if "extensions" in stack]
    page.close()


@pytest.fixture
def datasets(server):
    shutil.rmtree(server.base / "datasets")
    return server.base / "datasets"


@pytest.fixture
def page(open_page, datasets):
    """With one Load Dataset, as a template has it, in the middle of the window."""
    for dismiss in open_page.locator(".graft-upload").get_by_label("Dismiss").element_handles():
        dismiss.evaluate("(button) => button.click()")
    saved = template_node() | {"pos": [0, 0], "outputs": []}
    open_page.evaluate("(node) => app.loadGraphData({ version: 0.4, nodes: [node], links: [] })", saved)
    open_page.evaluate("Object.assign(app.canvas.ds, { scale: 1, offset: [500, 180] }); app.canvas.setDirty(true)")
    return open_page


def template_node():
    template = json.loads((ROOT / "example_workflows/SDXL - train a LoRA.json").read_text("utf-8"))
    return next(node for node in template["nodes"] if node["type"] == "GraftLoadDataset")


def click_widget(page, name, shown):
    if page.locator(".lg-node").count():
        page.locator(".lg-node").get_by_text(shown).click()
    else:
        page.wait_for_function(f"{NODE}.widgets.at(-1).last_y")
        top = page.evaluate(f"(name) => {NODE}.widgets.find((widget) => widget.name == name).last_y", name)
        page.mouse.click(700, 190 + top)


def wait_for_folder(page, folder):
    page.wait_for_function(f"(folder) => {NODE}.widgets[0].value == folder", arg=folder)


def test_a_drop_on_load_dataset_fills_its_folder_and_is_nothing_else_to_the_editor(page, datasets, tmp_path):
    assert page.evaluate(f"{NODE}.serialize().widgets_values") == template_node()["widgets_values"]
    assert page.evaluate(f"{NODE}.size[1]") <= template_node()["size"][1] + 30
    files.write(tmp_path, {"cats.zip": zipped({"top/a.png": 1, "top/a.txt": "a cat"}), "b.png": 2})
    drop(page, (700, 300), tmp_path / "cats.zip")
    wait_for_folder(page, "cats")
    drop(page, (700, 300), tmp_path / "b.png")
    expect(page.get_by_text("1 file added.")).to_be_visible()
    assert sorted(tree(datasets / "cats")) == ["a.png", "a.txt", "b.png"]
    assert page.evaluate("app.graph.nodes.length") == 1

    [inputs] = [node["inputs"] for node in page.evaluate("app.graphToPrompt()")["output"].values()]
    assert inputs["folder"] == "cats" and len(inputs) == len(template_node()["widgets_values"])
    click_widget(page, "Open gallery", "Open gallery")
    expect(page.locator("dialog[open]")).to_contain_text("ohwx, a cat")
    page.keyboard.press("Escape")


def test_folder_offers_the_datasets_and_takes_a_typed_path(page, datasets):
    files.write(datasets, {"edit/after/a.png": 1, "edit/before/a.png": 2})
    choices = page.get_by_role("option").or_(page.locator(".litemenu-entry"))
    click_widget(page, "folder", "my_subject")
    choices.get_by_text("edit/after").click()
    wait_for_folder(page, "edit/after")
    expect(choices.get_by_text("Type…")).to_have_count(0)
    click_widget(page, "folder", "edit/after")
    choices.get_by_text("Type…").click()
    prompt = page.get_by_role("dialog").get_by_role("textbox")
    prompt.fill("D:\\photos")
    prompt.press("Enter")
    wait_for_folder(page, "D:\\photos")


def test_the_buttons_add_files_under_a_name_and_a_folder_under_its_own(page, datasets, tmp_path):
    files.write(tmp_path, {"dogs/more/a.png": 1, "b.png": 2})
    tab = page.locator(".graft-tab")
    with page.expect_file_chooser() as chooser:
        tab.get_by_role("button", name="Add folder").click()
    chooser.value.set_files(tmp_path / "dogs")
    expect(tab.get_by_title("dogs")).to_contain_text("1 picture")

    with page.expect_file_chooser() as chooser:
        tab.get_by_role("button", name="Add files").click()
    chooser.value.set_files(tmp_path / "b.png")
    dialog = page.locator("dialog[open]")
    for name, hint in (("nul", "reserved on Windows"), ("dogs", "dogs exists"), ("pets", "It will be a folder")):
        dialog.get_by_label("Name", exact=True).fill(name)
        expect(dialog).to_contain_text(hint)
    page.keyboard.press("Enter")
    tab.get_by_role("listitem").filter(has_text="pets").get_by_label("Use in the graph").click()
    wait_for_folder(page, "pets")
    assert sorted(tree(datasets)) == ["dogs/a.png", "pets/b.png"]


def test_a_lost_connection_is_tried_again_and_cancel_keeps_whole_files(page, datasets, tmp_path):
    source = files.write(tmp_path / "clips", {"a.png": 1, "b.mp4": bytes(3_000_000)})
    page.route(re.compile("upload/bytes.*offset=0"), lambda route: route.abort(), times=1)
    page.route(re.compile("upload/bytes.*offset=[1-9]"), lambda route: None, times=1)  # it never gets an answer
    with page.expect_request(re.compile("offset=[1-9]")):
        drop(page, page.locator(".graft-drop-zone"), source)
    card = page.locator(".graft-upload").last
    expect(card).to_contain_text("1 of 2 files · 1.0 MB of 3.0 MB")
    card.get_by_role("button", name="Cancel").click()
    expect(card).to_contain_text("1 file added.Stopped early, without 1 file.")
    assert list(tree(datasets)) == ["clips/a.png"]

    drop(page, page.locator(".graft-drop-zone"), source)
    page.get_by_role("button", name="Add to it").click()
    expect(card).to_contain_text("1 file added. 1 already there.")
    assert tree(datasets / "clips") == tree(source)


def test_a_proxy_that_allows_only_small_requests_is_passed(page, datasets, tmp_path):
    def proxy(route):
        is_too_large = len(route.request.post_data_buffer) > 2**20
        refusals.append(is_too_large)
        route.fulfill(status=413) if is_too_large else route.continue_()

    refusals = []
    source = files.write(tmp_path / "clips", {"a.mp4": os.urandom(3_500_000)})
    with page.route(re.compile("upload/bytes"), proxy):
        drop(page, page.locator(".graft-drop-zone"), source)
        expect(page.get_by_text("1 file added.")).to_be_visible()
    assert tree(datasets / "clips") == tree(source) and refusals.count(False) == 4
