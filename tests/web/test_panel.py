"""The panel and the report in a real browser, and the routes behind them."""

import os
import re

import editor
import graphs
import pytest
from harness import Server, node
from playwright.sync_api import expect

from graft.practice import DATASET

HOSTILE = '</script><img src=x onerror="window.hacked=1"> ../'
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
        app.canvas.ds.offset = [600, 140];
        app.canvas.setDirty(true, true);
    }""")


@pytest.mark.parametrize("vue", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["canvas", "vue"])
def test_the_panel_updates_obeys_its_buttons_and_keeps_text_as_text(vue, server, chromium):
    name = f"../{HOSTILE}{vue}"
    graph = graphs.training(name, steps=10**6, save_every=0, validation_share=0.05)
    graph = graphs.with_mixed_folder(graph, server.base)
    if os.name != "nt":  # an uncaptioned picture, which Encode Dataset names under its node
        (server.base / "input/mixed/<img src=x onerror=hacked=1>.png").write_bytes(
            next(DATASET.glob("*.png")).read_bytes()
        )
    page = editor.open_editor(chromium, server, vue)
    page.evaluate("(graph) => app.loadApiJson(graph, 'panel')", graphs.with_previews(graph, HOSTILE, steps=2))
    show_train_node(page)
    panel, progress = page.locator(".graft-panel"), page.locator(".graft-progress")
    expect(progress).to_have_text("No run under this name yet.")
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
    expect(progress).to_contain_text("best at")
    page.reload()
    editor.wait_until_ready(page)
    show_train_node(page)
    panel.get_by_text("Preview now").click()
    expect(panel.locator("figcaption")).to_have_text([HOSTILE] * 2)
    page.wait_for_function("[...document.querySelectorAll('.graft-panel img')].every((i) => i.naturalWidth == 64)")
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/panel-{vue}.png")
    panel.get_by_text("Finish now").click()
    expect(progress).not_to_contain_text("left")
    expect(panel.get_by_text("Finish now")).to_be_disabled()
    graphs.until(lambda: list(server.base.glob(f"output/loras/*{vue}.safetensors")))
    assert page.evaluate("window.hacked") is None
    page.close()

    report = chromium.new_page()
    requests = []
    report.on("request", lambda request: requests.append(request.url))
    report.goto(next(server.base.glob(f"output/graft/*{vue}/report.html")).as_uri())
    expect(report.locator("figcaption")).to_have_text([HOSTILE] * 3)
    expect(report.locator("canvas")).to_be_visible()
    if folder := os.environ.get("SCREENSHOTS"):
        report.screenshot(path=f"{folder}/report-{vue}.png", full_page=True)
    assert report.evaluate("window.hacked") is None
    assert len([url for url in requests if not url.startswith("data:")]) == 1
    report.close()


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
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/check-{vue}.png")
    assert page.evaluate("navigator.clipboard.readText()").splitlines() == report.input_value().splitlines()
    page.close()


def test_the_routes_reach_only_run_folders(server):
    server.run(graphs.with_previews(graphs.training("plain", steps=1), "a star", steps=1))
    file = next(server.base.glob("output/graft/plain/previews/*")).name
    (server.base / "output/previews").mkdir()
    for secret in ("output/secret.png", "output/previews/secret.png"):
        (server.base / secret).write_text("secret", "utf-8")

    def status(run, file):
        return server.http.get(f"{server.url}/graft/preview", params={"run": run, "file": file}).status_code

    assert status("plain", file) == 200
    outside = [
        ("..", "secret.png"),
        ("plain", "../../../secret.png"),
        ("plain", str(server.base / "output/secret.png")),
    ]
    assert {status(*pair) for pair in [*outside, ("plain", "../settings.json"), ("*", file), ("plain", "*")]} == {404}
    assert server.get("/graft/run?name=../graft/plain")["run"] is None
    assert server.get("/graft/run?node=train")["run"] == "plain"
    assert server.post("/graft/press?run=plain&button=finish").status_code == 404


@pytest.mark.parametrize("vue", [pytest.param(False, marks=pytest.mark.slow), True], ids=["canvas", "vue"])
def test_adapter_settings_show_only_what_the_algorithm_uses(vue, server, chromium):
    graph = graphs.training("x", adapter=["adapter", 0]) | {"adapter": node("GraftAdapterSettings", factor=4)}
    page = editor.open_editor(chromium, server, vue)
    page.evaluate("(graph) => app.loadApiJson(graph, 'settings')", graph)
    find = "app.graph.nodes.find((node) => node.type == '{}')".format
    for algorithm, shown in [("LoKr", ["alpha", "factor"]), ("OFT", ["constraint"]), ("LoRA", ["alpha"])]:
        page.evaluate(f"{find('GraftTrainLora')}.widgets.find((w) => w.name == 'algorithm').value = '{algorithm}'")
        for name in ("alpha", "factor", "constraint"):
            if vue:
                expect(page.locator(".lg-node").get_by_text(name, exact=True)).to_have_count(
                    int(name in shown), timeout=9000
                )
            else:
                visible = f"{find('GraftAdapterSettings')}.getLayoutWidgets().some((w) => w.name == '{name}')"
                page.wait_for_function(f"{visible} == {int(name in shown)}")
    sent = page.evaluate("app.graphToPrompt()")["output"].values()
    assert next(n["inputs"] for n in sent if n["class_type"] == "GraftAdapterSettings")["factor"] == 4
    page.close()
