"""Writes example_workflows/: each template as the real editor lays it out and saves it, with a thumbnail."""

import json
import tempfile
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any

import editor
from bootstrap import ROOT
from harness import Server
from template_graphs import TEMPLATES
from template_thumbnails import thumbnail

from graft.recipes.downloads import downloads_of

FOLDER = ROOT / "example_workflows"

_LAY_OUT = """async ([graph, about]) => {
    const { openGraph } = await import("/extensions/graft/recipes/layout.js");
    await openGraph(graph, about);
    const saved = app.rootGraph.serialize();
    return JSON.parse(JSON.stringify(saved));
}"""


def _tidied(saved: dict[str, Any], title: str) -> str:
    """Without what the editor works out again, and with ids that are the same each time."""
    subgraphs = saved["definitions"]["subgraphs"]
    for graph in (saved, *subgraphs):
        for node in graph["nodes"]:
            for socket in (*node["inputs"], *node["outputs"]):
                socket.pop("localized_name", None)
            if node["type"] not in [subgraph["id"] for subgraph in subgraphs]:
                node["inputs"] = _sockets_in_use(node)
    saved["extra"].pop("ds", None)  # the editor fits a template to the window
    text = json.dumps(saved, separators=(",", ":"))

    sockets = [socket for subgraph in subgraphs for socket in (*subgraph["inputs"], *subgraph["outputs"])]
    for number, holder in enumerate([saved, *subgraphs, *sockets]):
        text = text.replace(holder["id"], str(uuid.uuid5(uuid.NAMESPACE_OID, f"graft {title} {number}")))
    return text + "\n"


def _sockets_in_use(node: dict[str, Any]) -> list[dict[str, Any]]:
    """Leaves out the widgets after the last linked one. Links hold the others' positions."""
    sockets = node["inputs"]
    while sockets and "widget" in sockets[-1] and sockets[-1]["link"] is None:
        sockets = sockets[:-1]
    return sockets


def main() -> None:
    for old in FOLDER.iterdir():
        if old.stem not in TEMPLATES:
            old.unlink()
    with tempfile.TemporaryDirectory() as base, Server(Path(base)) as server, editor.browser() as chromium:
        page = editor.open_editor(chromium, server)
        for title, template in TEMPLATES.items():
            downloads = [asdict(download) for download in downloads_of(template.graph)]
            about = {"title": title, "note": template.note, "downloads": downloads}
            editor.close_all_tabs(page)
            saved = page.evaluate(_LAY_OUT, [template.graph, about])
            (FOLDER / f"{title}.json").write_text(_tidied(saved, title), "utf-8")
            thumbnail(title).save(FOLDER / f"{title}.jpg", quality=80, optimize=True)
