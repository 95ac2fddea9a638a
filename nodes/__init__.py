"""The nodes: schemas and wiring."""

from comfy_api.latest import ComfyExtension, io

from . import settings
from .datasets import DatasetFromImages, DatasetFromLatents, EncodeDataset, LoadDataset, PreviewDataset
from .practice import PracticeModel
from .train import TrainLora

NODES = [LoadDataset, DatasetFromImages, PreviewDataset, EncodeDataset, DatasetFromLatents, TrainLora, PracticeModel]


class Graft(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [*NODES, *settings.NODES]


async def comfy_entrypoint() -> Graft:
    return Graft()
