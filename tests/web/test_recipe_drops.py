"""Recipes that are dropped on the real editor, or chosen with File > Open."""

import json
import shutil

import editor
import files
import pytest
import small_models
from drops import drop
from harness import Server, node
from playwright.sync_api import expect
from recipe_kit import SAMPLES, from_file, lora_header
from safetensors.torch import load_file

pytestmark = pytest.mark.slow  # test_template_screens.py has a quick one, on its own server

EMPTY_CANVAS = (900, 950)
LORA = {"ss_base_model_version": "sd_v1", "ss_network_dim": "8", "ss_optimizer": "torch.optim.adamw.AdamW"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("drops")
    small_models.install(base, "small_loaders")
    rows = [node("CheckpointLoaderSimple", ckpt_name="harbour_mix.safetensors") | {"setup": "Illustrious", "part": ""}]
    files.write(base, {"small_loaders.json": json.dumps(rows), "models/checkpoints/harbour_mix.safetensors": b""})
    files.write(base / "datasets/small/img/2_tower", {"a.png": 1, "a.txt": "a red tower", "b.png": 2})
    with Server(base) as running:
        yield running


@pytest.fixture(scope="module", params=["canvas", "vue"])
def renderer(request):
    return request.param


@pytest.fixture(scope="module")
def page(chromium, server, renderer):
    with editor.open_editor(chromium, server, renderer == "vue", (1920, 1080)) as opened:
        yield opened


def wait_for_tab(page, title):
    page.wait_for_function(
        "(title) => app.extensionManager.workflow.activeWorkflow.path.includes(title) && !app.extensionManager.spinner",
        arg=title,
    )


def open_by_dropping(page, path):
    editor.close_all_tabs(page)
    drop(page, EMPTY_CANVAS, path)
    wait_for_tab(page, path.stem)


def queued_nodes(page):
    return list(page.evaluate("app.graphToPrompt().then((prompt) => prompt.output)").values())


def note(page):
    return page.locator(".comfy-markdown, .comfy-markdown-content").filter(has_text="is a recipe of").last


@pytest.mark.parametrize("name", ["kohya_ss_lokr.json", "sd_scripts.toml", "musubi.toml", "ai_toolkit.yaml", "lora"])
def test_a_dropped_recipe_opens_in_a_new_tab_with_its_values_and_its_note(page, renderer, name, tmp_path):
    path = SAMPLES / name
    if name == "lora":
        path = files.write(tmp_path, {"old.safetensors": lora_header(LORA) + bytes(10**6)}) / "old.safetensors"
    with page.expect_request("**/graft/import*") as request:
        open_by_dropping(page, path)
    assert int(request.value.all_headers()["content-length"]) < 10_000
    assert page.evaluate("app.extensionManager.workflow.openWorkflows.length") == 2

    def widgets(nodes):
        plain = [{name: value for name, value in own["inputs"].items() if not isinstance(value, list)} for own in nodes]
        pairs = zip(nodes, plain, strict=True)
        return [(own["class_type"], inputs) for own, inputs in pairs]

    opened = widgets(queued_nodes(page))
    for kind, inputs in widgets(list(from_file(path).graph.values())):
        assert any(kind == other and inputs.items() <= theirs.items() for other, theirs in opened), (kind, opened)
    expect(note(page)).to_contain_text(f"{path.name} is a recipe of")
    assert page.evaluate("app.canvas.ds.scale") > 0.65  # or no text is drawn
    editor.screenshot(page, f"import-{path.stem}-{renderer}")


def test_the_files_text_stays_text_in_the_note(page, tmp_path):
    markup = ["<b>bold</b>", "![a](b.png)", "[link](b)", "www.example.invalid", "*star*", "_low_", "`code`", "&amp;"]
    keys = {"network_dim": 4, "output_name": "a\n# big", **dict.fromkeys(markup, 1)}
    open_by_dropping(page, files.write(tmp_path, {"marked.json": json.dumps(keys)}) / "marked.json")
    expect(note(page)).to_contain_text(", ".join(markup))
    expect(note(page).locator("a, img, b, em, code, h1")).to_have_count(0)


def test_file_open_takes_a_recipe(page):
    editor.close_all_tabs(page)
    with page.expect_file_chooser() as chooser:
        page.evaluate("app.extensionManager.command.execute('Comfy.OpenWorkflow')")
    assert ".toml" in chooser.value.element.get_attribute("accept")
    chooser.value.set_files(SAMPLES / "sd_scripts.toml")
    expect(note(page)).to_contain_text("sd_scripts.toml is a recipe of sd-scripts", timeout=60_000)


def test_a_bad_recipe_gets_a_message(page, tmp_path):
    drop(page, EMPTY_CANVAS, files.write(tmp_path, {"bad.toml": "network_dim = 'many'"}) / "bad.toml")
    expect(page.get_by_text("bad.toml: network_dim should be a number")).to_be_visible()


def test_workflows_and_pictures_open_as_before(page, tmp_path):
    graph = json.dumps({"1": node("EmptyLatentImage", width=640, height=512, batch_size=1)})
    written = {"plain.json": graph, "held.safetensors": lora_header(LORA | {"prompt": graph}), "a.png": 1}
    files.write(tmp_path, written)
    for name in ("plain.json", "held.safetensors"):
        open_by_dropping(page, tmp_path / name)
        assert [own["class_type"] for own in queued_nodes(page)] == ["EmptyLatentImage"]
    drop(page, EMPTY_CANVAS, tmp_path / "a.png")
    page.wait_for_function("app.rootGraph.nodes.some((node) => node.type === 'LoadImage')")

    open_by_dropping(page, shutil.copy(SAMPLES.parents[2] / "example_workflows/Practice.json", tmp_path / "saved.json"))
    assert "GraftTrainLora" in [own["class_type"] for own in queued_nodes(page)]


def test_the_editor_opens_what_the_command_writes(page, tmp_path):
    graph = from_file("sd_scripts.toml").graph
    open_by_dropping(page, files.write(tmp_path, {"written.json": json.dumps(graph)}) / "written.json")
    opened = page.evaluate("app.graphToPrompt().then((prompt) => prompt.output)")
    assert opened.keys() == graph.keys()
    assert all(opened[key]["inputs"].items() >= own["inputs"].items() for key, own in graph.items())


def test_an_imported_graph_runs_to_a_saved_adapter(page, server, renderer, tmp_path):
    keys = json.loads((SAMPLES / "kohya_ss_lora.json").read_bytes())
    keys |= {"train_data_dir": "E:\\small\\img", "max_resolution": "64,64", "epoch": 1, "output_name": renderer}
    open_by_dropping(page, files.write(tmp_path, {"small.json": json.dumps(keys)}) / "small.json")
    with page.expect_response(lambda one: one.url.endswith("/prompt") and one.request.method == "POST") as reply:
        page.get_by_test_id("queue-button").click()
    assert reply.value.ok, reply.value.text()
    server.wait(reply.value.json()["prompt_id"])
    tensors = load_file(server.base / f"output/loras/{renderer}.safetensors")
    assert {float(tensor) for key, tensor in tensors.items() if key.endswith("alpha")} == {4}
    assert all(tensor.any() for key, tensor in tensors.items() if "lora_up" in key and "unet" in key)
    editor.screenshot(page, f"import-run-{renderer}")
