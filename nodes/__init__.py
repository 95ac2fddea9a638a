"""The nodes: schemas and wiring."""

from comfy_api.latest import ComfyExtension, io

from ..host.progress import add_routes
from . import panel, settings
from .datasets import DatasetFromImages, DatasetFromLatents, EncodeDataset, LoadDataset, PreviewDataset
from .practice import PracticeModel
from .runs import CompareCheckpoints, LoadCheckpoint, PreviewSettingsNode
from .train import TrainLora

NODES: list[type[io.ComfyNode]] = [
    LoadDataset,
    DatasetFromImages,
    PreviewDataset,
    EncodeDataset,
    DatasetFromLatents,
    TrainLora,
    *settings.NODES,
    PreviewSettingsNode,
    LoadCheckpoint,
    CompareCheckpoints,
    PracticeModel,
]


class Graft(ComfyExtension):
    async def on_load(self) -> None:
        add_routes(panel.routes)

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES


async def comfy_entrypoint() -> Graft:
    return Graft()
