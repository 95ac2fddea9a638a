"""The nodes: schemas and wiring."""

from comfy_api.latest import ComfyExtension, io

from ..host.folders import list_trained_embeddings
from ..host.progress import add_routes
from . import panel, settings
from .datasets import DatasetFromImages, DatasetFromLatents, EncodeDataset, LoadDataset, PreviewDataset
from .lessons import ClassImages, SliderPrompts
from .practice import PracticeModel
from .runs import CompareCheckpoints, LoadCheckpoint
from .train import TrainLora

NODES: list[type[io.ComfyNode]] = [
    LoadDataset,
    DatasetFromImages,
    PreviewDataset,
    EncodeDataset,
    DatasetFromLatents,
    ClassImages,
    SliderPrompts,
    TrainLora,
    *settings.NODES,
    LoadCheckpoint,
    CompareCheckpoints,
    PracticeModel,
]


class Graft(ComfyExtension):
    async def on_load(self) -> None:
        add_routes(panel.routes)
        list_trained_embeddings()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES
