"""The nodes in a real editor: their inputs, reports, search and help, and what the sidebar's buttons do to them."""

import json
import os
import re
import shutil
from decimal import Decimal

import editor
import graphs
import kit
import numpy as np
import pytest
from harness import Server, node
from PIL import Image
from playwright.sync_api import expect

from graft.host.schedule import Schedule
from graft.nodes.charts import noise_level_histogram
from graft.training.settings import LossSettings

expect.set_options(timeout=30_000)

TRAIN = "GraftTrainLora"
LOAD = "GraftLoadCheckpoint"
EXPORT = "GraftExportAdapter"
DATASET = "GraftLoadDataset"
HELPERS = """async () => {
    const script = (await app.api.getExtensions()).find((url) => url.endsWith("/graph/actions.js"));
    window.actions = await import(script);
    window.workflows = await import(script.replace("/graph/actions.js", "/host/workflows.js"));
    window.find = (type) => [app.rootGraph, ...app.rootGraph.subgraphs.values()]
        .flatMap((graph) => graph.nodes).find((node) => node.type === type);
    window.widget = (type, name) => find(type).widgets.find((widget) => widget.name === name);
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("graph")) as running:
        running.run(graphs.training("face", steps=6, save_every=2, learning_rate=0.01))
        yield running


class Editor:
    """The page, used by clicking wherever a user would."""

    def __init__(self, page, vue):
        self.page = page
        self.vue = vue

    def load(self, graph):
        self.page.evaluate("(graph) => workflows.openInNewTab('test', null, graph)", graph)

    def act(self, action, *arguments):
        self.page.evaluate(f"(args) => actions.{action}(...args)", list(arguments))

    def sent(self, kind):
        """The inputs that the server would get for the node of this type."""
        (inputs,) = [own["inputs"] for own in self.prompt().values() if own["class_type"] == kind]
        return inputs

    def prompt(self):
        return self.page.evaluate("async () => (await app.graphToPrompt()).output")

    def value(self, kind, name):
        return self.page.evaluate("([type, name]) => widget(type, name).value", [kind, name])

    def set(self, kind, name, value):
        self.page.evaluate("([type, name, value]) => { widget(type, name).value = value }", [kind, name, value])

    def show(self, kind):
        self.page.evaluate(
            """(type) => {
                app.canvas.graph.nodes.forEach((node, i) => node.setPos(-500, 400 * i));
                find(type).setPos(0, 0);
                app.canvas.ds.scale = 1;
                app.canvas.ds.offset = [600, 140];
                app.canvas.draw(true, true);
            }""",
            kind,
        )

    def element(self, kind):
        return self.page.locator(f'.lg-node[data-node-id="{self.page.evaluate("(type) => find(type).id", kind)}"]')

    def open_list(self, kind, name):
        """Returns its entries."""
        self.show(kind)
        if self.vue:
            self.element(kind).get_by_role("combobox", name=name, exact=True).click()
            return self.page.get_by_role("option")
        self.click_widget(kind, name)
        return self.page.locator(".litecontextmenu .litemenu-entry")

    def click_widget(self, kind, name, across=0.5):
        """On the canvas, after `show`."""
        spot = "([type, name, x]) => app.canvasPosToClientPos([find(type).size[0] * x, widget(type, name).y + 10])"
        self.page.mouse.click(*self.page.evaluate(spot, [kind, name, across]), delay=20)

    def row(self, kind, name):
        return self.element(kind).locator(".lg-node-widget", has=self.page.get_by_text(name, exact=True))

    def number_box(self, kind, name):
        return self.row(kind, name).get_by_role("spinbutton")

    def type_number(self, kind, name, text):
        self.show(kind)
        if not self.vue:
            self.click_widget(kind, name)
        box = self.number_box(kind, name) if self.vue else self.page.locator(".graphdialog input")
        box.fill(text)
        box.press("Enter")

    def expect_number(self, kind, name, text):
        if self.vue:
            expect(self.number_box(kind, name)).to_have_value(text)
        else:
            number = f"widget('{kind}', '{name}')"
            self.page.wait_for_function(f"{number}.value.toFixed({number}.options.precision) === '{text}'")

    def pick(self, kind, name, entry):
        self.open_list(kind, name).filter(has_text=re.compile(rf"^\s*{re.escape(entry)}\s*$")).click()

    def expect_inputs(self, kind, shown=(), hidden=()):
        for name in (*shown, *hidden):
            if self.vue:
                expect(self.element(kind).get_by_text(name, exact=True)).to_have_count(int(name in shown))
            else:
                visible = f"find('{kind}').getLayoutWidgets().some((widget) => widget.name === '{name}')"
                self.page.wait_for_function(f"{visible} === {json.dumps(name in shown)}")

    def undo(self):
        """What Ctrl+Z does. A second key press would be lost while the graph is still loading."""
        self.page.evaluate("() => app.extensionManager.command.execute('Comfy.Undo')")

    def expect_toast(self, text):
        expect(self.page.get_by_text(text).last).to_be_visible()

    def screenshot(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.wait_for_timeout(700)
            self.page.screenshot(path=f"{folder}/{name}-{'vue' if self.vue else 'canvas'}.png")


@pytest.fixture(scope="module", params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["canvas", "vue"])
def ui(request, server, chromium):
    page = editor.open_editor(chromium, server, request.param, (1440, 900))
    page.set_default_timeout(30_000)
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.evaluate(HELPERS)
    yield Editor(page, request.param)
    page.close()
    assert [error for error in errors if "/extensions/" in error] == []


def with_checkpoints(checkpoint, run="face"):
    graph = graphs.generation(model="load")
    graph["empty"]["inputs"]["batch_size"] = 1
    graph["load"] = node(LOAD, model=["practice", 0], run=run, checkpoint=checkpoint, strength=1)
    return graph


def saved_workflow(name="face"):
    return {"version": 1, "workflow": None, "prompt": graphs.training(name, steps=6), "node": "train"}


def test_the_users_sampler_runs_once_for_each_checkpoint(server):
    def pictures(graph):
        paths = server.images(server.run(graph)["before"])
        return {path.name.rsplit("_", 2)[0]: np.array(Image.open(path)) for path in paths}

    graph = with_checkpoints("model alone, all")
    graph["load"]["inputs"]["clip"] = ["practice", 1]
    graph["prompt"]["inputs"]["clip"] = ["load", 1]
    graph["before"]["inputs"]["filename_prefix"] = ["load", 2]
    listed = pictures(graph)
    assert list(listed) == ["face_model_alone", "face_step000002", "face_step000004", "face_step000006"]
    assert len({picture.tobytes() for picture in listed.values()}) == 4

    plain = with_checkpoints("6")
    assert np.array_equal(*pictures(plain).values(), listed["face_step000006"])
    finished = server.get("/models/loras")[0]
    plain["load"] = node("LoraLoaderModelOnly", model=["practice", 0], lora_name=finished, strength_model=1)
    assert np.array_equal(*pictures(plain).values(), listed["face_step000006"])
    plain["sample_before"]["inputs"]["model"] = ["practice", 0]
    assert np.array_equal(*pictures(plain).values(), listed["face_model_alone"])


def test_runs_and_checkpoints_are_chosen_from_current_lists(ui, server):
    ui.load(with_checkpoints("Step 2", run="face_000002.safetensors"))
    assert (ui.sent(LOAD)["run"], ui.sent(LOAD)["checkpoint"]) == ("face_000002.safetensors", "Step 2")

    # It appears with no job, so nothing tells the editor.
    copied = server.base / "output/graft/face_2"
    (copied / "checkpoints").mkdir(parents=True)
    (copied / "checkpoints/copy_000009.safetensors").touch()
    (copied / "settings.json").write_bytes((server.base / "output/graft/face/settings.json").read_bytes())
    ui.pick(LOAD, "run", copied.name)
    ui.pick(LOAD, "checkpoint", "9")
    assert (ui.sent(LOAD)["run"], ui.sent(LOAD)["checkpoint"]) == (copied.name, "9")

    ui.pick(LOAD, "run", "face")
    ui.pick(LOAD, "checkpoint", "Choose several…")
    dialog = ui.page.locator(".graft-dialog")
    for entry in ("model alone", "2", "6"):
        dialog.get_by_label(entry, exact=True).check()
    ui.screenshot("several")
    dialog.get_by_text("Apply").click()
    ui.page.wait_for_function(f"widget('{LOAD}', 'checkpoint').value === 'model alone, 2, 6'")
    ui.pick(LOAD, "checkpoint", "Choose several…")
    expect(dialog.locator("input:checked")).to_have_count(3)
    dialog.get_by_text("Cancel").click()

    ui.page.get_by_test_id("queue-button").click()
    note = f"face: the model alone, step 2, step 6. A newer run under the name face is {copied.name}."
    expect(ui.page.locator(".graft-loaded")).to_have_text(note)
    expect(ui.open_list(LOAD, "checkpoint")).to_contain_text(["latest", "best", "all", "model alone", "2", "4", "6"])
    ui.screenshot("list")
    ui.page.keyboard.press("Escape")
    ui.page.mouse.click(1200, 700)
    shutil.rmtree(copied)

    ui.pick(LOAD, "run", "Type…")
    ui.page.get_by_role("dialog").get_by_role("textbox").fill("not yet trained")
    ui.page.keyboard.press("Enter")
    ui.page.wait_for_function(f"widget('{LOAD}', 'run').value === 'not yet trained'")


@pytest.mark.slow
def test_branch_from_is_set_and_cleared_and_a_linked_run_lists_its_steps(ui):
    load = node(LOAD, model=["practice", 0], run=["train", 4], checkpoint="latest", strength=1)
    ui.load(graphs.training("face") | {"load": load})
    assert ui.sent(LOAD)["run"] == ["train", 4]
    ui.pick(LOAD, "checkpoint", "4")

    if ui.vue:
        ui.show(TRAIN)
        ui.page.evaluate(f"find('{TRAIN}').showAdvanced = true")
    ui.pick(TRAIN, "branch_from", "face:4")
    assert ui.sent(TRAIN)["branch_from"] == "face:4"
    ui.pick(TRAIN, "branch_from", "none: start at step 0")
    assert ui.sent(TRAIN)["branch_from"] == ""


def with_settings():
    graph = graphs.training("x", adapter=["adapter", 0], optimizer=["optimizer", 0], loss=["loss", 0])
    return graphs.with_previews(graph, "a star") | {
        "adapter": node("GraftAdapterSettings", factor=4),
        "optimizer": node("GraftOptimizerSettings", cycles=7),
        "loss": node("GraftLossSettings"),
        "text": node("GraftTextSettings", clip=["practice", 1]),
    }


def test_every_settings_node_shows_only_what_acts_and_keeps_its_values(ui):
    ui.load(with_settings())
    for algorithm, shown in [("LoKr", {"alpha", "factor"}), ("OFT", {"constraint"}), ("LoRA", {"alpha"})]:
        ui.set(TRAIN, "algorithm", algorithm)
        ui.expect_inputs("GraftAdapterSettings", shown, {"alpha", "factor", "constraint"} - shown)
    ui.expect_inputs("GraftOptimizerSettings", ["momentum"], ["cycles"])
    ui.expect_inputs("GraftLossSettings", ["spread"], ["huber_delta"])
    ui.expect_inputs("GraftTextSettings", ["adapter_until"], ["token_start"])
    ui.expect_inputs("GraftPreviewSettings", ["width"], ["lora_strength"])

    ui.set("GraftOptimizerSettings", "epochs", 2)
    ui.pick("GraftOptimizerSettings", "optimizer", "SGD")
    ui.expect_inputs("GraftOptimizerSettings", ["ema"], ["momentum"])
    ui.page.wait_for_function(f"widget('{TRAIN}', 'steps').disabled")

    ui.screenshot("hidden")

    before = ui.prompt()
    ui.page.evaluate("() => app.loadGraphData(app.rootGraph.serialize())")
    ui.expect_inputs("GraftOptimizerSettings", ["ema"], ["momentum"])
    assert ui.prompt() == before
    assert (ui.sent("GraftAdapterSettings")["factor"], ui.sent("GraftOptimizerSettings")["cycles"]) == (4, 7)


BETWEEN = {
    "a Reroute node": """
        const reroute = app.graph.add(LiteGraph.createNode("Reroute"));
        adapter.connect(0, reroute, 0);
        reroute.connect(0, train, train.findInputSlot("adapter"));""",
    "a native reroute": "app.graph.createReroute([0, 0], train.getInputLink(train.findInputSlot('adapter')));",
    "a subgraph": "app.graph.convertToSubgraph(new Set([train]));",
}


@pytest.mark.parametrize("between", kit.slow_but(["a Reroute node"], BETWEEN))
def test_inputs_are_hidden_behind(between, ui):
    ui.load(with_settings())
    ui.page.evaluate(f"""() => {{
        const [train, adapter] = [find("{TRAIN}"), find("GraftAdapterSettings")];
        {BETWEEN[between]}
    }}""")
    ui.set(TRAIN, "algorithm", "OFT")
    ui.expect_inputs("GraftAdapterSettings", ["constraint"], ["factor", "alpha"])


@pytest.mark.slow
def test_an_algorithm_that_the_editor_cannot_know_hides_nothing(ui):
    graph = with_settings() | {"word": node("StringTrim", string="LoKr", mode="Both")}
    ui.load(graph)
    ui.expect_inputs("GraftAdapterSettings", hidden=["factor"])
    ui.page.evaluate(f"""() => {{
        const [word, train] = [find("StringTrim"), find("{TRAIN}")];
        word.outputs[0].type = "*";
        word.connect(0, train, train.findInputSlot("algorithm"));
    }}""")
    ui.expect_inputs("GraftAdapterSettings", ["factor", "constraint", "alpha"])


def test_a_checkpoint_is_wired_in_front_of_the_sampler_and_not_of_training(ui):
    ui.load(graphs.training("face") | graphs.generation())
    before = ui.prompt()
    ui.act("useCheckpoint", "face", 4)
    ui.expect_toast("Using face at step 4")
    ui.screenshot("use")

    after = ui.prompt()
    (key,) = after.keys() - before.keys()
    wanted = {"run": "face", "checkpoint": "4", "strength": 1, "model": ["practice", 0], "clip": ["practice", 1]}
    assert after[key]["inputs"] == wanted
    assert (after["sample_before"]["inputs"]["model"], after["prompt"]["inputs"]["clip"]) == ([key, 0], [key, 1])
    assert (after["train"], after["encode"]) == (before["train"], before["encode"])
    assert ui.page.evaluate("[...app.canvas.selectedItems].map((node) => node.type)") == [LOAD]

    ui.act("useCheckpoint", "face", 2)
    assert ui.sent(LOAD)["checkpoint"] == "2"
    ui.undo()
    ui.page.wait_for_function(f"find('{LOAD}') && widget('{LOAD}', 'checkpoint').value === '4'")
    ui.undo()
    ui.page.wait_for_function(f"!find('{LOAD}')")
    assert ui.prompt() == before


@pytest.mark.slow
def test_a_checkpoint_is_left_unconnected_beside_two_models(ui):
    ui.load(graphs.generation() | {"second": node("GraftPracticeModel")})
    ui.act("useCheckpoint", "face", 4)
    ui.expect_toast("Connect it between")
    assert "model" not in ui.sent(LOAD)


def test_continuing_uses_the_open_train_lora_or_opens_the_runs_own_workflow(ui):
    tabs = "app.extensionManager.workflow.openWorkflows.length"
    ui.load(graphs.training("face", steps=100))
    open_tabs = ui.page.evaluate(tabs)
    ui.act("continueFrom", "face_2", 4, saved_workflow())
    assert (ui.sent(TRAIN)["branch_from"], ui.sent(TRAIN)["steps"]) == ("face_2:4", 100)
    ui.expect_inputs(TRAIN, ["branch_from"])
    assert ui.page.evaluate(tabs) == open_tabs

    ui.act("continueFrom", "other", 6, saved_workflow("other"))
    ui.expect_toast("`steps` is now 9. Change what you like, and press Run.")
    assert [ui.sent(TRAIN)[name] for name in ("name", "branch_from", "steps")] == ["other", "other:6", 9]
    assert ui.page.evaluate(tabs) == open_tabs + 1
    ui.screenshot("continue")

    # The same workflow again, as the editor saves it. The tab that is open keeps its changes.
    saved = saved_workflow() | {"workflow": ui.page.evaluate("app.rootGraph.serialize()")}
    ui.act("openWorkflow", "other", saved)
    assert ui.page.evaluate(tabs) == open_tabs + 2
    assert ui.sent(TRAIN)["steps"] == 9

    ui.act("continueFrom", "released", 2, None)
    assert ui.sent(TRAIN)["branch_from"] == "released:2"
    ui.load(graphs.generation())
    ui.act("continueFrom", "released", 2, None)
    ui.expect_toast("Open one with a Train LoRA")


def test_a_new_adapter_is_listed_at_once(ui):
    name = f"fresh_{ui.vue}"
    lora = node("LoraLoaderModelOnly", model=["practice", 0])
    ui.load(graphs.training(name, steps=1) | {"lora": lora, "adapter": node("GraftAdapterSettings")})
    ui.page.get_by_test_id("queue-button").click()
    for kind, widget in [("LoraLoaderModelOnly", "lora_name"), ("GraftAdapterSettings", "continue_from")]:
        ui.page.wait_for_function(f"widget('{kind}', '{widget}').options.values.some((v) => v.startsWith('{name}'))")
    assert ui.value(TRAIN, "branch_from") == ""


@pytest.mark.slow
def test_a_checkpoint_is_exported(ui):
    ui.load({})
    ui.act("exportCheckpoint", "face", 4)
    assert (ui.sent(EXPORT)["run"], ui.sent(EXPORT)["checkpoints"]) == ("face", "4")
    ui.screenshot("export")
    ui.pick(EXPORT, "run", "none")
    assert ui.sent(EXPORT)["run"] == ""


@pytest.mark.slow
def test_a_run_that_has_started_from_step_0_is_cancelled_for_a_branch(ui, server):
    name = f"twig_{ui.vue}"
    ui.load(graphs.training(name, steps=10**6))
    ui.page.get_by_test_id("queue-button").click()
    graphs.until(lambda: graphs.steps_done(server, name))
    ui.set(TRAIN, "steps", 8)
    ui.page.evaluate(f"actions.branchInstead(find('{TRAIN}'), 'face', 4)")
    ui.expect_toast("The workflow is queued again.")
    graphs.until(lambda: server.get("/prompt")["exec_info"]["queue_remaining"] == 0)

    *_, cancelled, branched = server.get("/history").values()
    assert cancelled["status"]["messages"][-1][0] == "execution_interrupted"
    assert branched["status"]["status_str"] == "success"
    assert branched["prompt"][2]["train"]["inputs"]["branch_from"] == "face:4"


@pytest.mark.slow
def test_a_list_on_a_subgraphs_node_works_as_on_its_own(ui):
    ui.load(with_checkpoints("latest"))
    outer = ui.page.evaluate(f"""() => {{
        const {{ subgraph, node }} = app.graph.convertToSubgraph(new Set([find("{LOAD}")]));
        const inner = find("{LOAD}");
        subgraph.addInput("checkpoint", "STRING").connect(inner.inputs[inner.findInputSlot("checkpoint")], inner);
        return node.type;
    }}""")
    ui.page.wait_for_function(f"widget('{outer}', 'checkpoint').options.values.includes('4')")
    ui.pick(outer, "checkpoint", "4")
    assert ui.sent(LOAD)["checkpoint"] == "4"
    ui.pick(outer, "checkpoint", "Choose several…")
    ui.page.locator(".graft-several").get_by_label("6", exact=True).check()
    ui.page.locator(".graft-dialog").get_by_text("Apply").click()
    ui.page.wait_for_function(f"widget('{outer}', 'checkpoint').value === '4, 6'")


@pytest.mark.slow
def test_a_grid_names_its_run_and_a_newer_one(server):
    for seed in range(3):
        server.run(graphs.training("sweep", steps=1, seed=seed))
    graph = graphs.with_previews(graphs.training("sweep"), "Zoë, кошка, 猫の写真", steps=1)
    choice = {"run": "sweep", "checkpoints": "Step 1", "strengths": "1"}
    graph["grid"] = node("GraftCompareCheckpoints", model=["practice", 0], previews=["previews", 0], **choice)
    del graph["train"]
    shown = server.run(graph)["grid"]
    assert shown["comparison"][0]["notes"] == ["A newer run under the name sweep is sweep_3."]
    if folder := os.environ.get("SCREENSHOTS"):
        shutil.copy(*server.images(shown), f"{folder}/grid.png")


def folded(ui, graph, *outside):
    """Loads it with all but the nodes of these types in a subgraph, as in the templates. Returns its type."""
    ui.load(graph)
    return ui.page.evaluate(
        """(outside) => {
            const inside = app.graph.nodes.filter((node) => !outside.includes(node.type));
            return app.graph.convertToSubgraph(new Set(inside)).node.type;
        }""",
        outside,
    )


def expose(ui, kind, name):
    """Gives the subgraph's node a widget for this input."""
    ui.page.evaluate(
        """([type, name]) => {
            const input = find(type).inputs.find((input) => input.name === name);
            find(type).graph.addInput(name, input.type).connect(input, find(type));
        }""",
        [kind, name],
    )


def enter(ui, subgraph):
    ui.page.evaluate("(type) => { app.canvas.openSubgraph(find(type).subgraph, find(type)) }", subgraph)
    ui.page.wait_for_function("!app.canvas.graph.isRootGraph")


def switch_tabs_and_back(ui):
    title = ui.page.evaluate("app.extensionManager.workflow.activeWorkflow.filename")
    ui.page.evaluate("() => app.extensionManager.command.execute('Comfy.NewBlankWorkflow')")
    ui.page.wait_for_function("app.rootGraph.nodes.length === 0")
    ui.page.locator(".workflow-tab").get_by_text(title, exact=True).click()
    ui.page.wait_for_function("app.rootGraph.nodes.length > 0")


def with_a_broken_picture(graph, server):
    graph = graphs.with_mixed_folder(graph, server.base)
    (server.base / "input/mixed/broken.png").write_bytes(b"not a picture")
    return graph


@pytest.mark.slow
def test_inputs_are_hidden_inside_a_subgraph(ui):
    graph = with_settings()
    graph["train"]["inputs"]["text"] = ["text", 0]
    subgraph = folded(ui, graph, TRAIN)
    ui.set(TRAIN, "algorithm", "OFT")
    enter(ui, subgraph)
    ui.expect_inputs("GraftAdapterSettings", ["constraint"], ["factor", "alpha"])
    ui.expect_inputs("GraftOptimizerSettings", ["momentum"], ["cycles"])
    ui.expect_inputs("GraftLossSettings", ["spread"], ["huber_delta"])
    ui.expect_inputs("GraftTextSettings", ["adapter_until"], ["token_start"])
    ui.expect_inputs("GraftPreviewSettings", ["width"], ["lora_strength"])

    ui.set("GraftOptimizerSettings", "epochs", 2)
    ui.page.wait_for_function(f"widget('{TRAIN}', 'steps').disabled")
    expose(ui, "GraftLossSettings", "loss")
    ui.set(subgraph, "loss", "Huber")
    ui.expect_inputs("GraftLossSettings", ["huber_delta"])


def test_a_datasets_problems_come_out_of_a_subgraph_and_stay_after_a_switch_of_tabs(ui, server):
    graph = with_a_broken_picture(graphs.training(f"folded_{ui.vue}", steps=1), server)
    subgraph = folded(ui, graph, TRAIN, DATASET)
    ui.show(DATASET)
    ui.page.get_by_test_id("queue-button").click()
    ui.expect_toast("The report is on Load Dataset")
    verdict = ui.page.locator(".graft-verdict")
    expect(verdict).to_contain_text("Problems: skipped 1")
    expect(ui.page.locator(".graft-panel")).to_contain_text("Finished")
    ui.screenshot("verdict")

    switch_tabs_and_back(ui)
    verdict.get_by_text("Read the report").click()
    expect(ui.page.locator(".graft-dialog")).to_contain_text("broken.png")
    ui.screenshot("report")
    ui.page.keyboard.press("Escape")
    enter(ui, subgraph)
    expect(ui.page.locator(".graft-dataset-report")).to_have_value(re.compile("^Problems: skipped 1"))


@pytest.mark.slow
def test_dataset_reports_are_readable_with_problems_first_and_stay_after_a_switch_of_tabs(ui, server):
    graph = with_a_broken_picture(graphs.training(f"reported_{ui.vue}", steps=1), server)
    ui.load(graph | {"look": node("GraftPreviewDataset", dataset=["load", 0], vae=["practice", 2], page=1)})
    ui.page.get_by_test_id("queue-button").click()
    reports = ui.page.locator(".graft-dataset-report")
    expect(reports).to_have_count(2)
    graphs.until(lambda: server.get("/prompt")["exec_info"]["queue_remaining"] == 0)

    switch_tabs_and_back(ui)
    expect(reports).to_have_count(2)
    for kind in ("GraftEncodeDataset", "GraftPreviewDataset"):
        ui.show(kind)
        ui.screenshot(kind)
        shown = ui.page.evaluate_handle("(type) => widget(type, 'report').element", kind)
        assert re.match(
            r"[^\n]*Problems: skipped 1.*?\n\nSkipped \(1\)\n[^\n]*broken.png", shown.input_value(), re.DOTALL
        )
        ui.page.wait_for_function("(box) => box.clientWidth > 380 && box.clientHeight > 6 * 17", arg=shown)
    expect(ui.page.locator(".graft-verdict")).to_have_count(0)


@pytest.mark.slow
def test_the_sidebars_buttons_reach_into_and_out_of_a_subgraph(ui, server):
    graph = with_a_broken_picture(graphs.training("face", optimizer=["optimizer", 0]), server)
    subgraph = folded(ui, graph | {"optimizer": node("GraftOptimizerSettings", epochs=2)}, TRAIN, DATASET)
    saved = saved_workflow() | {"workflow": ui.page.evaluate("app.rootGraph.serialize()")}
    before = ui.prompt()
    ui.act("useCheckpoint", "face", 4)
    ui.expect_toast("Connect its MODEL to a sampler.")
    assert ui.sent(LOAD)["model"] == ui.sent(TRAIN)["model"] == before["train"]["inputs"]["model"]

    enter(ui, subgraph)
    ui.act("useDataset", "other")
    assert ui.sent(DATASET)["folder"] == "other"
    assert ui.page.evaluate("app.canvas.graph.isRootGraph")

    ui.load({})
    ui.act("continueFrom", "face", 4, saved)
    ui.expect_toast("`epochs` has to reach beyond that step.")
    assert (ui.sent(TRAIN)["branch_from"], ui.sent("GraftOptimizerSettings")["epochs"]) == ("face:4", 2)

    subgraph = folded(ui, with_checkpoints("latest"), "SaveImage")
    expose(ui, LOAD, "checkpoint")
    ui.act("useCheckpoint", "face", 2)
    assert ui.value(subgraph, "checkpoint") == ui.sent(LOAD)["checkpoint"] == "2"


def test_numbers_are_shown_and_kept_as_typed(ui):
    typed = [
        ("GraftOptimizerSettings", "momentum", "0.999"),
        ("GraftLossSettings", "shift", "3.1582"),
        ("GraftLossSettings", "noise_offset", "0.00357"),
        (TRAIN, "learning_rate", "4e-7"),
        (TRAIN, "learning_rate", "2.5e-8"),
    ]
    ui.load(with_settings())
    for kind, name, text in typed:
        ui.type_number(kind, name, text)
        ui.expect_number(kind, name, f"{Decimal(text):f}")
        assert ui.sent(kind)[name] == float(text)
    ui.screenshot("decimals")

    before = ui.prompt()
    ui.load(before)
    ui.expect_number("GraftLossSettings", "shift", "3.1582")
    assert ui.prompt() == before


@pytest.mark.slow
def test_arrows_and_a_subgraphs_widget_keep_a_numbers_digits(ui):
    loss = "GraftLossSettings"
    ui.load({"loss": node(loss, shift=3.1582)})
    ui.show(loss)
    if ui.vue:
        ui.row(loss, "shift").get_by_test_id("increment").click()
    else:
        ui.click_widget(loss, "shift", 0.93)
    ui.expect_number(loss, "shift", "3.1682")
    assert ui.sent(loss)["shift"] == 3.1682

    subgraph = folded(ui, {"loss": node(loss)})
    expose(ui, loss, "shift")
    ui.type_number(subgraph, "shift", "3.1582")
    ui.expect_number(subgraph, "shift", "3.1582")
    assert ui.sent(loss)["shift"] == 3.1582


SEARCHES = {
    "Train LoRA": ["lokr", "loha", "dora", "oft", "lycoris", "dreambooth", "finetune", "kohya"],
    "Adapter Settings": ["lycoris", "locon"],
    "Optimizer Settings": ["prodigy", "warmup"],
    "Loss Settings": ["min snr"],
    "Text Settings": ["textual inversion"],
    "Performance Settings": ["block swap"],
    "Class Images": ["dreambooth", "regularization"],
    "Caption Dataset": ["tagger"],
    "Dataset Items": ["wd14"],
    "Compare Checkpoints": ["xy plot"],
    "Export Adapter": ["resize", "resize lora", "merge", "merge lora", "civitai"],
}


@pytest.mark.parametrize(
    "searches", [{"Train LoRA": ["lokr"]}, pytest.param(SEARCHES, marks=pytest.mark.slow)], ids=["one", "all"]
)
def test_search_finds_nodes_by_the_words_that_people_use(searches, ui):
    ui.page.evaluate("() => app.extensionManager.command.execute('Workspace.SearchBox.Toggle')")
    box = ui.page.get_by_role("dialog").get_by_role("combobox").first
    for title, words in searches.items():
        for word in words:
            box.fill("no such node at all")
            expect(ui.page.get_by_role("option")).to_have_count(0)
            box.fill(word)
            found = ui.page.get_by_role("option").filter(has_text=f"{title} (Graft)")
            # Some 40 of ComfyUI's own nodes merge, and newer editors draw only the rows in view.
            for _ in range(40 if word == "merge" else 0):
                box.press("ArrowDown")
            expect(found, word).to_have_count(1)
    ui.screenshot("search")
    box.press("Escape")


@pytest.mark.slow
def test_every_help_page_fits_the_side_panel(ui, server):
    page = ui.page.locator(".node-help-content")
    ui.load({"train": node(TRAIN)})
    ui.show(TRAIN)
    ui.page.evaluate(f"app.canvas.selectItems([find('{TRAIN}')])")
    ui.page.get_by_test_id("info-button").click()
    expect(page).to_contain_text("Default: 1,500. From 1 up.")
    ui.screenshot("help")

    for kind, about in server.get("/object_info").items():
        if not kind.startswith("Graft"):
            continue
        ui.page.evaluate("(type) => app.canvas.selectItems([app.graph.add(LiteGraph.createNode(type))])", kind)
        expect(page).to_contain_text(about["description"].replace("`", ""))
        assert page.evaluate("(page) => page.clientWidth <= 346 && page.scrollWidth <= page.clientWidth"), kind
        expect(page.locator("table")).to_have_count(0)
        text = page.inner_text()
        assert not re.search(r"\de\+\d|\\|\*\*", text), kind
        assert all(tooltip.replace("`", "") in text for tooltip in about["output_tooltips"]), kind
    ui.page.evaluate("() => app.extensionManager.setting.set('Comfy.RightSidePanel.IsOpen', false)")


def test_an_empty_output_is_harmless_and_names_its_cause_to_a_node_that_uses_it(server):
    graph = graphs.training("face", steps=6, save_every=2, learning_rate=0.01) | graphs.generation()
    graph["empty"]["inputs"]["batch_size"] = 1
    graph["load"] = with_checkpoints("2")["load"]
    for key, name, link, cause in [
        ("prompt", "clip", ["train", 5], "no Text Settings are connected"),
        ("prompt", "clip", ["load", 1], "its `clip` input is not connected"),
        ("sample_before", "model", ["train", 6], "`low_noise_model` output is empty"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            server.run(graph | {key: node(graph[key]["class_type"], **graph[key]["inputs"] | {name: link})})
    assert server.run(graph)["before"]["images"]


def test_loss_settings_draws_the_models_own_noise_levels_or_none(server):
    graph = graphs.training("face", steps=6, save_every=2, learning_rate=0.01, loss=["loss", 0])
    assert server.run(graph | {"loss": node("GraftLossSettings")})["loss"]["images"] == []
    assert len(server.run(graph | {"loss": node("GraftLossSettings", model=["practice", 0])})["loss"]["images"]) == 1

    def bar_heights(family):
        chart = np.array(noise_level_histogram(LossSettings(), Schedule(kit.model(family))))
        return set((chart == (0x4C, 0x9B, 0xE8)).all(axis=2).sum(axis=0)) - {0}

    assert max(bar_heights("sdxl")) - min(bar_heights("sdxl")) <= 1  # it trains every level alike
    assert max(bar_heights("flux")) - min(bar_heights("flux")) > 200
