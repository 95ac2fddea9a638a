"""The nodes: schemas and wiring."""

import importlib
import logging
from typing import TYPE_CHECKING

from comfy_api.latest import ComfyExtension, io

from ..host.interfaces import all_changes, changes, explain

if TYPE_CHECKING:  # not at run time, since this module has to import under a ComfyUI that has changed
    from ..training.distributed import DistributedState

# Each has a list `NODES`.
_MODULES = (
    "datasets",
    "captioning",
    "annotating",
    "preservation",
    "train",
    "settings",
    "previews",
    "runs",
    "scores",
    "export",
    "practice",
    "check",
)


def load_nodes(distributed: "DistributedState | None" = None) -> list[type[io.ComfyNode]]:
    """If ComfyUI has changed under Graft, one message says how, and whatever can still be imported is."""
    comfyui_changes = all_changes()
    nodes: list[type[io.ComfyNode]] = []
    for name in _MODULES:
        try:
            nodes += importlib.import_module(f".{name}", __package__).NODES
        except (ImportError, AttributeError):
            if not comfyui_changes:
                raise
    if comfyui_changes:
        logging.error("Graft: %s", explain(comfyui_changes))
    if distributed is None:
        return nodes
    return [type(node.__name__, (node,), {"distributed": distributed}) for node in nodes]


class Graft(ComfyExtension):
    async def on_load(self) -> None:
        if changes()["everything"]:
            return
        from ..host.folders import list_trained_embeddings
        from ..host.progress import add_routes
        from . import choices
        from .routes import routes

        add_routes(routes)
        add_routes(choices.routes)
        list_trained_embeddings()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return load_nodes()
