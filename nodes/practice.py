"""The node that gives the practice model."""

from comfy_api.latest import io

from .. import practice
from ..dataset.options import Options
from ..dataset.sources.load import load
from ..dataset.sources.roots import Roots
from ..host.practice import load as load_model
from ..practice.pictures import SIZE
from .widgets import CATEGORY, DATASET


class PracticeModel(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftPracticeModel",
            display_name="Practice Model (Graft)",
            category=CATEGORY,
            search_aliases=["demo model", "tutorial", "try training"],
            description='A tiny model that draws 64x64 pictures such as "a red star on navy", and trains in a minute.',
            outputs=[
                io.Model.Output(tooltip="For Train LoRA and KSampler."),
                io.Clip.Output(tooltip="Its text encoder."),
                io.Vae.Output(tooltip="Its VAE."),
                DATASET.Output(display_name="dataset", tooltip="Pictures of a toadstool, which it has never seen."),
            ],
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        parts = load_model(practice.WEIGHTS)
        dataset = load(practice.DATASET.name, Options(resolution=SIZE), Roots([practice.DATASET.parent]))
        return io.NodeOutput(parts.model, parts.clip, parts.vae, dataset)


NODES = [PracticeModel]
