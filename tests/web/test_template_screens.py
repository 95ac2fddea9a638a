"""Each template, opened from the Templates dialog and run by its button, with small models in place of its files."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import editor
import kit
import pytest
import template_kit
from bootstrap import ROOT
from drops import drop
from harness import Server
from playwright.sync_api import expect
from recipe_kit import SAMPLES
from serve import PRACTICE
from template_graphs import TEMPLATES
from template_kit import SMALL

from graft.recipes.downloads import downloads_of

WINDOWS = [(1920, 1080), (1440, 900)]
EDIT = "Flux Kontext - train an edit LoRA"
PROBES = (ROOT / "tests/support/template_screens.js").read_text("utf-8")
ALL_NODES = "[app.rootGraph, ...app.rootGraph.subgraphs.values()].flatMap((graph) => graph.nodes)"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    template_kit.install(base := tmp_path_factory.mktemp("templates"))
    with Server(base) as running:
        yield running


@pytest.fixture(scope="module", params=["canvas", pytest.param("vue", marks=pytest.mark.slow)])
def renderer(request):
    return request.param


@pytest.fixture(scope="module")
def page(chromium, server, renderer):
    with editor.open_editor(chromium, server, renderer == "vue", WINDOWS[0]) as opened:
        yield opened


def search_dialog(page, words):
    page.get_by_role("button", name="Templates").first.click()
    page.get_by_role("dialog").get_by_placeholder("Search").fill(words)
    page.evaluate("new Promise((resolve) => setTimeout(resolve, 700))")  # the list changes once the typing has paused


def open_from_dialog(page, title):
    editor.close_all_tabs(page)
    search_dialog(page, title)
    page.get_by_test_id(f"template-workflow-{title}").click()
    page.wait_for_function("(title) => app.extensionManager.workflow.activeWorkflow.path.includes(title)", arg=title)
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.evaluate(PROBES)
    settle(page)


def settle(page):
    page.evaluate("app.canvas.setDirty(true, true)")
    page.wait_for_timeout(500)  # the Vue renderer measures its nodes after it has drawn them


def set_inputs(page, values):
    page.evaluate(
        f"""(values) => {{
            for (const node of {ALL_NODES}) {{
                for (const widget of node.widgets ?? []) {{
                    const value = values[`${{node.type}}.${{widget.name}}`] ?? values[widget.name];
                    if (value !== undefined) widget.value = value;
                }}
            }}
        }}""",
        values,
    )


def queued_graph(page):
    return page.evaluate("app.graphToPrompt().then((prompt) => prompt.output)")


def assert_holds_its_recipe(graph, title, server):
    """Each value is on its own input, each link leads where it should, and all else is at its default."""
    recipe = TEMPLATES[title].graph
    ids = {key.rpartition(":")[2]: key for key in graph}  # a node in a subgraph has an id such as 12:3
    id_of = {key: ids[str(number)] for number, key in enumerate(recipe, 1)}
    assert len(graph) == len(recipe)
    for key, wanted in recipe.items():
        inputs = server.get(f"/object_info/{wanted['class_type']}")[wanted["class_type"]]["input"]
        specs = inputs.get("required", {}) | inputs.get("optional", {})
        values = {name: spec[1]["default"] for name, spec in specs.items() if "default" in [*spec, {}][1]}
        for name, value in wanted["inputs"].items():
            values[name] = [id_of[value[0]], value[1]] if isinstance(value, list) else value
        assert graph[id_of[key]]["class_type"] == wanted["class_type"]
        assert graph[id_of[key]]["inputs"].items() >= values.items()


def assert_readable(page, title):
    seen = page.evaluate("(names) => template.look(names)", re.findall(r"\*\*(\w+)\*\*", TEMPLATES[title].note))
    note = seen.pop("note")
    assert seen == {"isTextDrawn": True, "overlaps": [], "outOfView": [], "cutOff": []}
    assert note["isWhole"]
    assert note["pixels"] >= 9


def assert_nothing_overlaps_even_with_advanced_inputs(page):
    page.evaluate(f"for (const node of {ALL_NODES}) node.showAdvanced = true")
    count = page.evaluate("app.rootGraph.subgraphs.size")
    for index in [*range(count), None]:
        page.evaluate("(i) => app.canvas.setGraph([...app.rootGraph.subgraphs.values()][i] ?? app.rootGraph)", index)
        settle(page)
        assert page.evaluate("template.overlaps()") == []


def press_run(page, server):
    with page.expect_response(lambda one: one.url.endswith("/prompt") and one.request.method == "POST") as reply:
        page.get_by_test_id("queue-button").click()
    assert reply.value.ok and not reply.value.json()["node_errors"], reply.value.text()
    return server.wait(reply.value.json()["prompt_id"])


def run_small(page, server, title, name):
    template_kit.write_dataset(title, server.base / "datasets" / name)
    sizes = {"GraftClassImages.width": 64, "GraftClassImages.height": 64}
    if title.startswith("ACE-Step"):
        sizes["GraftPreviewSettings.seconds"] = 2
    if title.startswith(("Slider", "Compare")):  # which have no pictures to take the size from
        sizes |= {"width": 64, "height": 64}
    if title.startswith("Search"):
        sizes["GraftTrainLora.steps"] = 60
    set_inputs(page, SMALL | sizes | {"folder": name, "name": name, "run": name, "trigger": "zxq"})
    return press_run(page, server)


def assert_trained_and_previewed(server, name, outputs):
    saved = [file for output in outputs.values() for file in output.get("text", []) if file.startswith("loras/")]
    assert saved
    assert all((server.base / "output" / file).is_file() for file in saved)
    for metrics in (server.base / "output/graft").glob(f"{name}*/metrics.jsonl"):
        records = [json.loads(line) for line in metrics.read_text("utf-8").splitlines()]
        last = [record for record in records if "previews" in record][-1]
        assert last["step"] > 0
        assert all((metrics.parent / "previews" / preview["file"]).is_file() for preview in last["previews"])
        assert not [preview for preview in last["previews"] if "[trigger]" in preview["prompt"]]
    assert "preview failed" not in server.log.read_text("utf-8")


@pytest.mark.parametrize("title", kit.slow_but([EDIT], TEMPLATES))
def test_it_opens_readable_and_runs_to_an_adapter_and_a_preview(title, page, server, renderer):
    name = re.sub(r"\W", "", title) + f"_{renderer}_run"
    if title.startswith("Compare"):
        open_from_dialog(page, "SDXL - train a LoRA")
        run_small(page, server, title, name)

    for width, height in WINDOWS:
        page.set_viewport_size({"width": width, "height": height})
        open_from_dialog(page, title)
        editor.screenshot(page, f"{title} {renderer} {width}")
        assert_readable(page, title)
    assert_holds_its_recipe(queued_graph(page), title, server)

    template_kit.skip_unless_this_comfyui_has_the_model(title)
    outputs = run_small(page, server, title, name)
    if "train" in TEMPLATES[title].graph:
        assert_trained_and_previewed(server, name, outputs)
        expect(page.locator(".graft-live")).to_contain_text("Newest file", timeout=60_000)
    if title == "Practice":
        expect(page.get_by_text("Check the dataset")).to_have_count(0)
    if "grid" in TEMPLATES[title].graph:
        assert any(output.get("comparison") for output in outputs.values())
    settle(page)
    editor.screenshot(page, f"{title} {renderer} ran")
    assert_nothing_overlaps_even_with_advanced_inputs(page)


def test_a_dropped_recipe_opens_as_a_template_does(page):
    editor.close_all_tabs(page)
    drop(page, (700, 800), SAMPLES / "kohya_ss_lokr.json")
    expect(page.get_by_text("kohya_ss_lokr.json is a recipe of kohya_ss").first).to_be_visible(timeout=60_000)
    page.wait_for_function("app.rootGraph.subgraphs.size === 1 && app.rootGraph.nodes.length === 4")
    assert "LoKr" in [own["inputs"].get("algorithm") for own in queued_graph(page).values()]


@pytest.mark.parametrize("words", ["lora", *kit.slow("train", "SDXL train")])
def test_the_dialog_finds_them_by_what_they_do(words, page):
    search_dialog(page, "Practice")
    expect(page.get_by_test_id("template-workflow-Practice")).to_be_attached()
    expect(page.get_by_test_id("template-workflow-SDXL - train a LoRA")).to_have_count(0)
    page.get_by_role("dialog").get_by_placeholder("Search").fill(words)
    expect(page.get_by_test_id("template-workflow-Practice")).to_have_count(0)
    expect(page.get_by_test_id("template-workflow-SDXL - train a LoRA")).to_be_attached()
    editor.screenshot(page, f"dialog {words}")
    page.keyboard.press("Escape")


@pytest.mark.slow
@pytest.mark.parametrize(("title", "made"), [("Caption", "*.txt"), ("Mask", "*-masklabel.png")])
def test_bare_pictures_are_prepared_once_and_then_trained_on(title, made, page, server, renderer):
    name = f"{title}_twice_{renderer}"
    open_from_dialog(page, f"{title} - and then train a LoRA")
    run_small(page, server, title, name)
    assert len(list((server.base / "datasets" / name).glob(made))) == 2
    press_run(page, server)  # the first run had seen all that was made
    assert [path.name for path in (server.base / "output/graft").glob(f"{name}*")] == [name]


@pytest.mark.slow
@pytest.mark.parametrize("title", ["Z-Image Turbo - train a LoRA", "LTX-2 - train a LoRA with sound"])
def test_comfyui_offers_each_missing_file(title, chromium, tmp_path):
    with Server(tmp_path) as bare, editor.open_editor(chromium, bare, size=WINDOWS[1]) as page:
        open_from_dialog(page, title)
        editor.screenshot(page, f"missing {title}")
        assert_readable(page, title)
        page.get_by_role("button", name="View details").click()
        for download in downloads_of(TEMPLATES[title].graph):
            expect(page.get_by_role("button", name=f"Download {download.name}").first).to_be_visible()
        editor.screenshot(page, f"downloads {title}")

        # The side panel is open now. It would draw the run's panel too, and leave that at its own width.
        width = page.locator(".graft-live").evaluate("(panel) => panel.offsetWidth")
        page.evaluate("app.canvas.selectItems(app.graph.nodes.filter((node) => node.type === 'GraftTrainLora'))")
        expect(page.get_by_text("learning_rate", exact=True)).to_be_visible()
        settle(page)
        assert page.locator(".graft-live").evaluate("(panel) => panel.offsetWidth") == width


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="it stops the server by its process group")
def test_serve_opens_on_practice_with_no_error(chromium):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [sys.executable, ROOT / "scripts/serve.py", "--port", str(port)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    with subprocess.Popen(words, env=os.environ | {"BROWSER": "echo"}, start_new_session=True, **pipes) as process:
        try:
            log = []
            while not (line := process.stdout.readline()).startswith("http://"):  # as the browser is given it
                assert line, "".join(log)
                log.append(line)
            assert line.strip() == f"http://127.0.0.1:{port}{PRACTICE}"
            assert not [line for line in log if "ERROR" in line]
            with chromium.new_page() as page:
                page.goto(line)
                page.wait_for_function("window.app?.graph?.nodes.some((node) => node.type === 'GraftTrainLora')")
                expect(page.get_by_role("dialog")).to_have_count(0)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
