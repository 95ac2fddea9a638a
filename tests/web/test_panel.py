"""The panel and the report in a real browser."""

import os
import re

import editor
import graphs
import pytest
from filelock import FileLock
from harness import Server
from playwright.sync_api import expect

from graft.practice import DATASET

HOSTILE = '</script><img src=x onerror="window.hacked=1"> ../'
TRAIN_ID = """String(app.graph.nodes.find((node) => node.type === "GraftTrainLora").id)"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("panel")) as running:
        yield running


def show_train_node(page):
    page.evaluate("""() => {
        const train = app.graph.nodes.find((node) => node.type === "GraftTrainLora");
        app.graph.nodes.forEach((node, i) => node.setPos(-450, 0 + 300 * i));
        train.setPos(0, 0);
        app.canvas.ds.scale = 1;
        app.canvas.ds.offset = [600, 90];
        app.canvas.setDirty(true, true);
    }""")


def assert_previews_are_whole(panel):
    """The node has its smallest size, as in the templates."""
    box = panel.bounding_box()
    for picture in panel.locator("img").all():
        expect(picture).to_have_js_property("naturalWidth", 64)
        own = picture.bounding_box()
        assert min(own["width"], own["height"]) > 50
        assert own["x"] + own["width"] <= box["x"] + box["width"] + 1
        assert own["y"] + own["height"] <= box["y"] + box["height"] + 1


@pytest.mark.parametrize("vue", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["canvas", "vue"])
def test_the_panel_updates_obeys_its_buttons_and_keeps_text_as_text(vue, server, chromium):
    name = f"../{HOSTILE}{vue}"
    graph = graphs.training(name, steps=10**6, save_every=0, validation_share=0.05)
    graph = graphs.with_mixed_folder(graph, server.base)
    if os.name != "nt":  # an uncaptioned picture, which Encode Dataset names under its node
        (server.base / "input/mixed/<img src=x onerror=hacked=1>.png").write_bytes(
            next(DATASET.glob("*.png")).read_bytes()
        )
    prompts = [f"{HOSTILE}{number}" for number in range(5)]
    page = editor.open_editor(chromium, server, vue)
    graph = graphs.with_previews(graph, "\n".join(prompts), steps=1)
    page.evaluate("(graph) => app.loadApiJson(graph, 'panel')", graph)
    show_train_node(page)
    panel, progress = page.locator(".graft-panel"), page.locator(".graft-panel .graft-progress")
    expect(panel.get_by_role("status")).to_have_text("No run under this name yet.")
    assert (page.locator(".lg-node").count() > 0) == vue
    page.evaluate("app.queuePrompt(0)")
    expect(progress).to_contain_text("left")
    expect(progress).not_to_have_text(progress.inner_text())
    expect(page.locator(".graft-dataset-report")).to_have_value(re.compile(r"^Problems: .*\n\d+ samples"))
    expect(panel).to_contain_text("no block streamed or recomputed")
    assert page.evaluate(
        "app.graph.nodes.flatMap((n) => n.widgets ?? []).filter((w) => w.name == 'seed').map((w) => w.value)"
    ) == [0, 0]

    panel.get_by_text("Save now").click()
    expect(panel).to_contain_text(re.compile(r"Saved at step \d+. (Best at|No checkpoint beats the model alone)"))
    page.reload()
    editor.wait_until_ready(page)
    show_train_node(page)
    panel.get_by_text("Preview now").click()
    expect(panel.locator("output")).to_have_text(re.compile("Step [1-9]"))
    expect(panel.locator("figcaption")).to_have_text(prompts)
    assert_previews_are_whole(panel)
    editor.screenshot(page, f"panel-{vue}")

    panel.locator("img").last.click()
    lightbox = page.locator("dialog.graft-dialog")
    expect(lightbox).to_contain_text("5 of 5")
    lightbox.get_by_role("slider").press("Home")
    expect(lightbox.locator("figcaption")).to_have_text(f"Step 0: {prompts[-1]}")
    assert lightbox.locator("img").bounding_box()["height"] > 600
    lightbox.get_by_label("Close").click()
    panel.get_by_role("slider").click(position={"x": 2, "y": 8})
    expect(panel.locator("img").first).to_have_attribute("src", re.compile("file=000000_0"))

    panel.get_by_text("Finish now").click()
    expect(progress).to_contain_text("Finished")
    expect(progress).not_to_contain_text("left")
    expect(panel.get_by_text("Finish now")).to_be_hidden()
    expect(panel).to_contain_text(re.compile(f"Newest file: loras/.*{vue}.safetensors"))
    with page.expect_popup() as popup:
        panel.get_by_role("link", name="Report").click()
    expect(popup.value.locator("figcaption")).to_have_text(prompts)
    expect(popup.value.locator("img").first).to_have_js_property("naturalWidth", 64)
    popup.value.close()
    panel.get_by_text("Show in the tab").click()
    expect(page.locator(".graft-tab figcaption")).to_have_text(prompts)
    expect(page.locator(".graft-tab h2")).to_contain_text("onerror")
    assert server.get("/graft/run?node=" + page.evaluate(TRAIN_ID))["run"].endswith(str(vue))
    graphs.until(lambda: list(server.base.glob(f"output/loras/*{vue}.safetensors")))
    assert page.evaluate("window.hacked") is None
    page.close()

    report = chromium.new_page()
    requests = []
    report.on("request", lambda request: requests.append(request.url))
    report.goto(next(server.base.glob(f"output/graft/*{vue}/report.html")).as_uri())
    expect(report.locator("figcaption")).to_have_text(prompts)
    expect(report.locator("canvas")).to_be_visible()
    editor.screenshot(report, f"report-{vue}")
    assert report.evaluate("window.hacked") is None
    assert len([url for url in requests if not url.startswith(("data:", "blob:"))]) == 1
    report.close()


@pytest.mark.slow
@pytest.mark.parametrize("vue", [False, True], ids=["canvas", "vue"])
def test_the_panel_says_where_a_run_stopped_and_offers_to_go_on_after_a_change(vue, server, chromium):
    name = f"changed_{vue}"
    graph = graphs.training(name, steps=10**6, save_every=0, learning_rate=0.5, validation_share=0.05)
    job = server.queue(graphs.with_previews(graph, "a toadstool", steps=1))
    graphs.until(lambda: graphs.steps_done(server, name) > 2)
    server.post("/interrupt")
    graphs.until(lambda: server.get(f"/history/{job}"))
    step = server.get(f"/graft/run?name={name}")["saved"]

    page = editor.open_editor(chromium, server, vue)
    graph["train"]["inputs"]["learning_rate"] = 0.001
    page.evaluate("(graph) => app.loadApiJson(graph, 'offer')", graphs.with_previews(graph, "a toadstool", steps=1))
    show_train_node(page)
    panel = page.locator(".graft-panel")
    expect(panel).to_contain_text(f"Stopped at step {step}. Run it again to go on from step {step}.")
    expect(panel).to_contain_text("No checkpoint beat the model alone.")
    editor.screenshot(page, f"stopped-{vue}")

    with FileLock(server.base / "output/graft/.lock"):  # which the run waits for, to get its name
        page.get_by_test_id("queue-button").click()
        expect(panel.get_by_role("status")).to_contain_text("Preparing")
        expect(panel.get_by_text("Stopped at")).to_be_hidden()
    offer = panel.get_by_role("alert")
    expect(offer).to_contain_text("This starts from step 0, because learning_rate was 0.5 and is 0.001.")
    expect(panel.locator("img")).to_be_visible()
    assert_previews_are_whole(panel)
    editor.screenshot(page, f"offer-{vue}")

    offer.get_by_text(f"Go on from {name} at step {step}").click()
    expect(panel.locator("li").first).to_contain_text(f"goes on from step {step} of {name}")
    expect(offer).to_be_hidden()
    panel.get_by_text("Finish now").click()
    expect(panel.locator("li")).to_contain_text(["goes on from", "Saved loras/"])
    expect(panel.locator(".graft-legend")).to_contain_text(f"from {name}")
    page.close()


@pytest.mark.parametrize("vue", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["canvas", "vue"])
def test_check_installation_is_found_run_and_copied_by_clicking(vue, server, chromium):
    # The editor takes two presses for a double click if the time between them is above zero and below this limit.
    server.post("/settings", {"Comfy.Pointer.DoubleClickTime": 10_000})
    page = editor.open_editor(chromium, server, vue)
    page.context.grant_permissions(["clipboard-read"])
    page.evaluate("app.graph.clear()")
    # Without a delay, both presses can get the same timestamp.
    page.locator("#graph-canvas").dblclick(position={"x": 400, "y": 250}, delay=20)
    page.get_by_role("dialog").get_by_role("combobox").fill("Check Installation")
    page.get_by_role("option").get_by_text("Check Installation (Graft)").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.mouse.move(600, 250, steps=5)  # the new node follows, until a click puts it down
    page.mouse.click(600, 250, delay=50)
    report, button = page.locator(".graft-check textarea"), page.locator(".graft-check button")
    expect(button).to_be_disabled()
    page.get_by_test_id("queue-button").click()
    expect(report).to_have_value(re.compile("Gradients: exact.*Result: all is well", re.DOTALL))
    button.click()
    editor.screenshot(page, f"check-{vue}")
    assert page.evaluate("navigator.clipboard.readText()").splitlines() == report.input_value().splitlines()
    page.close()
