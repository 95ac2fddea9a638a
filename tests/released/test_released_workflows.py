"""The templates and API workflows of each release mean what they meant, and run on small models.

A release's `exported` folder has the API workflow that its own editor made of each template.
"""

import json
import shutil
from pathlib import Path

import editor
import in_process
import nodes
import pytest
import small_models
from bootstrap import ROOT
from harness import Server, node

HERE = Path(__file__).parent
TEMPLATES = sorted(HERE.glob("*/templates/*.json"))
API_WORKFLOWS = sorted(HERE.glob("*/exported/*.json"))

# The small model that stands in for a file, by the start of the file's name.
FAMILIES = {
    "v1-5": "sd15",
    "sd_xl": "sdxl",
    "flux1": "flux",
    "flux-2": "flux2",
    "qwen": "qwen_image",
    "krea2": "krea2",
    "z_image": "z_image",
    "wan": "wan21",
}
# The output of that model's node that stands in for each other loader.
SLOTS = {"CLIPLoader": 1, "DualCLIPLoader": 1, "VAELoader": 2}
SMALL = {"steps": 2, "resolution": 64, "width": 64, "height": 64, "count": 2, "more_resolutions": "", "helper": "none"}
WIDGET_TYPES = ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO")

OPEN = """async (workflow) => {
    await app.loadGraphData(workflow);
    await new Promise((resolve) => setTimeout(resolve, 350));
    return (await app.graphToPrompt()).output;
}"""


def title(path):
    return f"{path.parents[1].name}-{path.stem}"


def read(path):
    return json.loads(path.read_bytes())


def exported(template):
    return read(template.parents[1] / "exported" / template.name)


def write_datasets(base):
    for name in ("my_subject", "my_edit/before", "my_edit/after"):
        (base / "datasets" / name).mkdir(parents=True)
        for path in (ROOT / "practice" / "toadstools").glob("0[01].*"):
            shutil.copy(path, base / "datasets" / name)


def shrunk(graph):
    """The workflow on small models, with few steps and small pictures."""
    models = {}
    for key, own in graph.items():
        if file := own["inputs"].get("unet_name") or own["inputs"].get("ckpt_name"):
            family = next(family for start, family in FAMILIES.items() if file.startswith(start))
            models[key] = node("SmallModel", family=family)
    loaders = {key: [min(models), SLOTS[own["class_type"]]] for key, own in graph.items() if own["class_type"] in SLOTS}

    def small(name, value):
        is_link = isinstance(value, list)
        return loaders.get(value[0], value) if is_link else SMALL.get(name, value)

    others = {}
    for key in graph.keys() - models.keys() - loaders.keys():
        inputs = {name: small(name, value) for name, value in graph[key]["inputs"].items()}
        others[key] = node(graph[key]["class_type"], **inputs)
    return models | others


def assert_it_runs(path, graph, run, base):
    graph = shrunk(graph)
    if path.stem == "Compare checkpoints":
        # It needs a run to look at, and one that no other template has named.
        training = shrunk(read(path.parents[1] / "exported" / "SDXL.json"))
        graph[only("GraftCompareCheckpoints", graph)]["inputs"]["run"] = title(path)
        training[only("GraftTrainLora", training)]["inputs"]["name"] = title(path)
        run(training)

    shown = run(graph)

    for key, own in graph.items():
        if own["class_type"] == "GraftTrainLora":
            assert (base / "output" / shown[key]["text"][0]).is_file()
        if own["class_type"] in ("SaveImage", "GraftCompareCheckpoints"):
            assert shown[key]["images"]
    for metrics in base.glob("output/graft/*/metrics.jsonl"):
        assert "failed" not in metrics.read_text("utf-8")  # a run outlives a failed preview


def only(kind, graph):
    (key,) = (key for key, own in graph.items() if own["class_type"] == kind)
    return key


def widget_names(kind):
    """In the order in which the editor hands out a saved node's values."""
    inputs = kind.INPUT_TYPES()
    names = []
    for name, (type_name, options) in (inputs["required"] | inputs.get("optional", {})).items():
        if type_name in WIDGET_TYPES:
            names.append(name)
        if options.get("control_after_generate"):
            names.append("control_after_generate")
    return names


@pytest.fixture(scope="module")
def comfyui():
    with in_process.installed(**small_models.NODE_CLASS_MAPPINGS):
        yield


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("released")
    small_models.install(base)
    write_datasets(base)
    with Server(base) as running:
        yield running


@pytest.fixture(scope="module")
def opened(server):
    """The API workflow that today's editor makes of each template."""
    with editor.browser() as chromium:
        page = editor.open_editor(chromium, server)
        return {path: page.evaluate(OPEN, read(path)) for path in TEMPLATES}


def test_no_release_has_lost_its_workflows():
    assert sum(HERE / "0.1.0" in path.parents for path in TEMPLATES) == 13
    assert sum(HERE / "0.1.0" in path.parents for path in API_WORKFLOWS) == 14


@pytest.mark.parametrize("path", TEMPLATES, ids=title)
def test_a_templates_values_and_outputs_are_where_they_were(path, comfyui):
    """A template holds both by position. This needs no browser, so it runs with the quick tests."""
    graph = exported(path)
    for saved in read(path)["nodes"]:
        if not saved["type"].startswith("Graft"):
            continue
        kind = nodes.NODE_CLASS_MAPPINGS[saved["type"]]

        values = dict(zip(widget_names(kind), saved.get("widgets_values", []), strict=False))
        for name, value in graph[str(saved["id"])]["inputs"].items():
            if not isinstance(value, list):
                assert values.get(name) == value, f"{name} of {saved['type']}"

        outputs = [output["type"] for output in saved["outputs"]]
        assert list(kind.RETURN_TYPES[: len(outputs)]) == outputs


@pytest.mark.parametrize("path", API_WORKFLOWS, ids=title)
def test_an_api_workflow_is_accepted(path, comfyui):
    assert in_process.validate(shrunk(read(path)))


@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=[] if path.stem == "workflow" else pytest.mark.slow) for path in API_WORKFLOWS],
    ids=title,
)
def test_an_api_workflow_runs(path, comfyui, base):
    write_datasets(base)
    assert_it_runs(path, read(path), in_process.run, base)


@pytest.mark.slow
@pytest.mark.skipif(not editor.CHROMIUM, reason="needs Chromium on the PATH, or in CHROMIUM")
@pytest.mark.parametrize("path", TEMPLATES, ids=title)
def test_a_template_opens_in_the_editor_as_it_did_and_runs(path, opened, server):
    graph, expected = opened[path], exported(path)

    assert graph.keys() == expected.keys()
    for key, own in expected.items():
        assert graph[key]["class_type"] == own["class_type"]
        assert graph[key]["inputs"].items() >= own["inputs"].items()  # a node may have gained inputs

    assert_it_runs(path, graph, server.run, server.base)
