"""The nodes: schemas and wiring."""

import importlib
import logging

from comfy_api.latest import ComfyExtension, io

from ..host.interfaces import changes, explain

# Each has a list `NODES`.
_MODULES = "datasets", "preservation", "train", "settings", "runs", "practice", "check"


def load_nodes() -> list[type[io.ComfyNode]]:
    """If ComfyUI has changed under Graft, one message says how, and whatever can still be imported is."""
    found = [change for own in changes().values() for change in own]
    nodes: list[type[io.ComfyNode]] = []
    for name in _MODULES:
        try:
            nodes += importlib.import_module(f".{name}", __package__).NODES
        except (ImportError, AttributeError):
            if not found:
                raise
    if found:
        logging.error("Graft: %s", explain(found))
    return nodes


class Graft(ComfyExtension):
    async def on_load(self) -> None:
        if not changes()["everything"]:
            from ..host.folders import list_trained_embeddings
            from ..host.progress import add_routes
            from .panel import routes

            add_routes(routes)
            list_trained_embeddings()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return load_nodes()
