"""Every template opens in the real editor, and runs with small models swapped in."""

import itertools
import json
import shutil

import editor
import kit
import pytest
import small_models
from bootstrap import ROOT
from harness import Server, node
from recipes import TEMPLATES
from templates import _numbered

from graft import practice

pytestmark = pytest.mark.skipif(not editor.CHROMIUM, reason="needs Chromium on the PATH, or in CHROMIUM")
FAMILIES = {"v1-5": "sd15", "sd_xl": "sdxl", "flux1": "flux", "flux-2": "flux2", "qwen": "qwen_image", "krea2": "krea2"}
FAMILIES |= {"z_image": "z_image", "wan": "wan21"}
SMALL = {"steps": 2, "resolution": 64, "width": 64, "height": 64, "count": 2, "more_resolutions": "", "helper": "none"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    small_models.install(base := tmp_path_factory.mktemp("templates"))
    for name in ("my_subject", "my_edit/before", "my_edit/after"):
        (base / "datasets" / name).mkdir(parents=True)
        for path in practice.DATASET.glob("0[01].*"):
            shutil.copy(path, base / "datasets" / name)
    with Server(base) as running:
        yield running


@pytest.fixture(scope="module")
def opened(server):
    """Each template's nodes and API graph, as the editor has them."""
    look = """async (workflow) => {
        await app.loadGraphData(workflow);
        await new Promise((resolve) => setTimeout(resolve, 350));
        const known = LiteGraph.registered_node_types;
        const nodes = app.graph.nodes.map((node) => [node.type, node.type in known, [...node.getBounding()]]);
        return [nodes, (await app.graphToPrompt()).output];
    }"""
    with editor.browser() as chromium:
        page = editor.open_editor(chromium, server)
        files = {title: (ROOT / "example_workflows" / f"{title}.json").read_text("utf-8") for title in TEMPLATES}
        return {title: page.evaluate(look, json.loads(text)) for title, text in files.items()}


def test_the_editor_lists_them_with_thumbnails(server):
    assert sorted(server.get("/workflow_templates")["graft"]) == sorted(TEMPLATES)
    assert all(server.http.get(f"{server.url}/api/workflow_templates/graft/{title}.jpg").ok for title in TEMPLATES)


@pytest.mark.parametrize("title", TEMPLATES)
def test_it_opens_tidily_with_each_value_on_its_input(title, opened, server):
    nodes, graph = opened[title]
    assert all(known for _, known, _ in nodes)
    for (first, _, (x, y, w, h)), (second, _, (u, v, s, t)) in itertools.combinations(nodes, 2):
        assert x + w <= u or u + s <= x or y + h <= v or v + t <= y, f"{first} overlaps {second}"
    for key, wanted in _numbered(TEMPLATES[title].graph).items():
        inputs = server.get(f"/object_info/{wanted['class_type']}")[wanted["class_type"]]["input"]
        specs = inputs.get("required", {}) | inputs.get("optional", {})
        defaults = {name: spec[1]["default"] for name, spec in specs.items() if "default" in [*spec, {}][1]}
        assert graph[key]["class_type"] == wanted["class_type"]
        assert graph[key]["inputs"].items() >= (defaults | wanted["inputs"]).items()


def shrunk(graph):
    graph, slots = json.loads(json.dumps(graph)), {"CLIPLoader": 1, "DualCLIPLoader": 1, "VAELoader": 2}
    files = {
        key: name
        for key, own in graph.items()
        if (name := own["inputs"].get("unet_name") or own["inputs"].get("ckpt_name"))
    }
    moved = {
        key: [next(iter(files)), slots[own["class_type"]]] for key, own in graph.items() if own["class_type"] in slots
    }
    for own in graph.values():
        for name, value in own["inputs"].items():
            own["inputs"][name] = moved.get(value[0], value) if isinstance(value, list) else SMALL.get(name, value)
    small = {
        key: node("SmallModel", family=next(f for start, f in FAMILIES.items() if name.startswith(start)), seed=seed)
        for seed, (key, name) in enumerate(files.items())
    }
    for key, own in list(graph.items()):
        if own["class_type"] == "LoadBackgroundRemovalModel":
            small[key] = node("SmallRemover")
        if own["class_type"] == "GraftCaptionDataset":
            own["inputs"] |= {"clip": ["captioner", 0], "max_length": 4}
            graph["captioner"] = node("SmallCaptioner")
    return {key: small.get(key, own) for key, own in graph.items() if key not in moved}


@pytest.mark.parametrize("title", kit.slow_but(["Practice"], TEMPLATES))
def test_it_queues_and_finishes_with_small_models(title, opened, server):
    if title == "Compare checkpoints":
        shutil.rmtree(server.base / "output")
        server.run(shrunk(opened["SDXL"][1]))
    outputs = server.run(shrunk(opened[title][1]))
    assert any(own.get("images") or (server.base / "output" / own["text"][0]).is_file() for own in outputs.values())
    assert "preview failed" not in server.log.read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(("title", "made"), [("Caption and train", "*.txt"), ("Mask and train", "*-masklabel.png")])
def test_bare_pictures_are_prepared_and_then_trained_on(title, made, opened, server):
    (folder := server.base / "datasets" / title).mkdir()
    for path in practice.DATASET.glob("0[234].png"):
        shutil.copy(path, folder)
    graph = shrunk(opened[title][1])
    ids = {own["class_type"]: key for key, own in graph.items()}
    graph[ids["GraftLoadDataset"]]["inputs"]["folder"] = title
    saved = server.run(graph)[ids["GraftTrainLora"]]["text"]
    assert len(list(folder.glob(made))) == 3
    assert server.run(graph)[ids["GraftTrainLora"]]["text"] == saved  # the first run had seen all that was made
