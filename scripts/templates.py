"""Writes example_workflows/: each recipe as the real editor saves it, with a thumbnail."""

import io
import json
import tempfile
from pathlib import Path
from typing import Any

import editor
from bootstrap import ROOT
from harness import Graph, Server
from PIL import Image, ImageDraw, ImageFont, ImageOps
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
    const height = (node) => Math.max(0, ...after(node).map((next) => height(next) + 1));
    const last = Math.max(...nodes.map(height));
    const linked = (node) => node.inputs.some((input) => input.link != null);
    const column = (node) => (node === note || !linked(node) ? 0 : last - height(node));
    const extra = { GraftLossSettings: 200, GraftClassImages: 240, GraftEncodeDataset: 90, GraftPreviewSettings: 40 };
    const pictures = ["SaveImage", "GraftCompareCheckpoints"];
    const bottoms = [];
    for (const node of [note, ...nodes]) {
        const shown = extra[node.type] ?? 300 * pictures.includes(node.type);
        const tall = node === note ? 260 : node.computeSize()[1] + shown;
        node.setSize([420, tall]);
        node.setPos(490 * column(node), bottoms[column(node)] ?? 0);
        bottoms[column(node)] = node.pos[1] + tall + 80;
    }
    app.canvas.ds.scale = Math.min(1300 / (490 * (last + 1)), 800 / Math.max(...bottoms.filter(Boolean)));
    app.canvas.ds.offset = [110 / app.canvas.ds.scale, 150 / app.canvas.ds.scale];
    app.canvas.draw(true, true);
    return app.graph.serialize();
}"""


def _numbered(graph: Graph) -> Graph:
    """The editor's own ids are numbers."""
    ids = {key: str(number) for number, key in enumerate(graph, 1)}

    def linked(value: Any) -> Any:
        return [ids[value[0]], value[1]] if isinstance(value, list) else value

    return {ids[key]: own | {"inputs": {n: linked(v) for n, v in own["inputs"].items()}} for key, own in graph.items()}


def _thumbnail(title: str, screenshot: bytes) -> Image.Image:
    card = ImageOps.pad(
        Image.open(io.BytesIO(screenshot)).convert("RGB"), (400, 400), color="#1b1b1b", centering=(0.5, 0.15)
    )
    draw = ImageDraw.Draw(card)
    draw.rectangle((0, 310, 400, 400), "#24527a")
    draw.text((200, 355), title, "white", ImageFont.load_default(30), "mm")
    return card


def main() -> None:
    folder = ROOT / "example_workflows"
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as base, Server(Path(base)) as server, editor.browser() as chromium:
        page = editor.open_editor(chromium, server)
        for title, template in TEMPLATES.items():
            saved = page.evaluate(_LAY_OUT, [_numbered(template.graph), template.note])
            saved.pop("id", None)
            (folder / f"{title}.json").write_text(json.dumps(saved, separators=(",", ":")) + "\n", "utf-8")
            page.wait_for_timeout(300)
            screenshot = page.screenshot(clip={"x": 90, "y": 110, "width": 1340, "height": 860})
            _thumbnail(title, screenshot).save(folder / f"{title}.jpg", quality=80)
