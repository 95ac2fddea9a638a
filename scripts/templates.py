"""Writes example_workflows/: each recipe as the real editor saves it, with a thumbnail."""

import json
import tempfile
import uuid
from pathlib import Path
from typing import Any

import editor
from bootstrap import ROOT
from harness import Graph, Server
from PIL import Image, ImageDraw, ImageFont
from recipes import TEMPLATES

# A column for each depth, with every node as far right as the nodes after it allow.
_LAY_OUT = """async ([graph, text]) => {
    await app.loadApiJson(graph, "template");
    await new Promise((resolve) => setTimeout(resolve, 700));
    const note = LiteGraph.createNode("MarkdownNote");
    note.widgets[0].value = text;
    note.title = "Read me";
    const nodes = [...app.graph.nodes];
    app.graph.add(note);
    const after = (node) => (node.outputs ?? []).flatMap((_, slot) => node.getOutputNodes(slot) ?? []);
    const stacked = ["RemoveBackground", "GraftUpdateDataset"]; // below the node before, to keep the graph narrow
    const height = (node) => Math.max(0, ...after(node).map((next) => height(next) + !stacked.includes(next.type)));
    const last = Math.max(...nodes.map(height));
    const linked = (node) => node.inputs.some((input) => input.link != null);
    const column = (node) => (node === note || !linked(node) ? 0 : last - height(node));
    const extra = { GraftLossSettings: 200, GraftClassImages: 240, GraftEncodeDataset: 90, GraftPreviewSettings: 40 };
    Object.assign(extra, { GraftCaptionDataset: 90, GraftDatasetItems: 70, GraftUpdateDataset: 90 });
    const pictures = ["SaveImage", "GraftCompareCheckpoints"];
    const bottoms = [];
    const isDataset = (node) => node.type === "GraftLoadDataset"; // pictures are dropped on it, so it goes on top
    for (const node of [note, ...nodes.toSorted((a, b) => isDataset(b) - isDataset(a))]) {
        const shown = extra[node.type] ?? 300 * pictures.includes(node.type);
        const tall = node === note ? 260 : node.computeSize()[1] + shown;
        node.setSize([420, tall]);
        node.setPos(490 * column(node), bottoms[column(node)] ?? 0);
        bottoms[column(node)] = node.pos[1] + tall + 80;
    }
    app.canvas.ds.scale = 0.7;
    app.canvas.ds.offset = [110 / app.canvas.ds.scale, 150 / app.canvas.ds.scale];
    return app.graph.serialize();
}"""


def _numbered(graph: Graph) -> Graph:
    """The editor's own ids are numbers."""
    ids = {key: str(number) for number, key in enumerate(graph, 1)}

    def linked(value: Any) -> Any:
        return [ids[value[0]], value[1]] if isinstance(value, list) else value

    return {ids[key]: own | {"inputs": {n: linked(v) for n, v in own["inputs"].items()}} for key, own in graph.items()}


def _thumbnail(title: str, saved: dict[str, Any]) -> Image.Image:
    """The graph in outline, with Graft's nodes in blue."""
    card = Image.new("RGB", (1200, 1200), "#1b1d22")
    draw, nodes = ImageDraw.Draw(card), {node["id"]: node for node in saved["nodes"] if node["type"] != "MarkdownNote"}
    width, height = (max(node["pos"][axis] + node["size"][axis] for node in nodes.values()) for axis in (0, 1))
    boxes = {
        key: [
            80 + (node["pos"][axis] + far * node["size"][axis]) * (1040 / width, 760 / height)[axis]
            for far in (0, 1)
            for axis in (0, 1)
        ]
        for key, node in nodes.items()
    }
    for _, source, _, target, *_ in saved["links"]:
        draw.line((boxes[source][2], boxes[source][1] + 14, boxes[target][0], boxes[target][1] + 14), "#8a93a5", 5)
    for key, box in boxes.items():
        colour = {"GraftTrainLora": "#f0a030"}.get(
            kind := nodes[key]["type"], "#4c9be8" if "Graft" in kind else "#555b68"
        )
        draw.rounded_rectangle(box, 14, colour)
    draw.text((600, 1030), title, "white", ImageFont.load_default(92), "mm")
    return card.reduce(3)


def main() -> None:
    folder = ROOT / "example_workflows"
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as base, Server(Path(base)) as server, editor.browser() as chromium:
        for title, template in TEMPLATES.items():
            # The editor remembers widget values by graph and node id, so each gets a page and an id of its own.
            with editor.open_editor(chromium, server) as page:
                saved = page.evaluate(_LAY_OUT, [_numbered(template.graph), template.note])
            saved["id"] = str(uuid.uuid5(uuid.NAMESPACE_OID, f"graft {title}"))
            (folder / f"{title}.json").write_text(json.dumps(saved, separators=(",", ":")) + "\n", "utf-8")
            _thumbnail(title, saved).save(folder / f"{title}.jpg", quality=85)
