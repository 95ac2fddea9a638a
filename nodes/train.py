"""The node that trains."""

from comfy_api.latest import io

from ..dataset.data import Data
from ..host.lora.loader import apply
from ..host.protocols import ModelPatcher
from ..runs.train import train
from ..sampling.previews import Previews
from ..training.settings import TrainSettings
from ..training.text_encoder import TextTraining
from .distributed import DistributedNode
from .settings import NODES as SETTINGS_NODES
from .widgets import CATEGORY, DATA, socket, widgets


class TrainLora(DistributedNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        settings_inputs = [
            socket(node.name).Input(node.name, optional=True, tooltip=node.settings.__doc__) for node in SETTINGS_NODES
        ]
        return io.Schema(
            node_id="GraftTrainLora",
            display_name="Train LoRA (Graft)",
            category=CATEGORY,
            description="Trains an adapter on any model, and saves it where Load LoRA finds it.",
            is_output_node=True,
            inputs=[
                io.Model.Input("model", tooltip="The model that you generate with. LoRAs on it stay on, frozen."),
                DATA.Input("data", tooltip="From Encode Dataset or Dataset From Latents."),
                *widgets(TrainSettings),
                *settings_inputs,
            ],
            outputs=[
                io.Model.Output(display_name="model", tooltip="With the new adapter applied."),
                io.Custom("LORA_MODEL").Output(display_name="lora"),
                io.Custom("LOSS_MAP").Output(display_name="loss"),
                io.Int.Output(display_name="steps"),
                io.String.Output(display_name="run", tooltip="The run's name, for Compare Checkpoints."),
                io.Clip.Output(display_name="clip", tooltip="With what Text Settings trained. Empty without them."),
            ],
        )

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        data: Data,
        previews: Previews | None = None,
        text: TextTraining | None = None,
        **settings: object,
    ) -> io.NodeOutput:
        result = train(model, data, TrainSettings.model_validate(settings), previews, text, cls.distributed)
        adapted, clip = apply(model, text.clip if text else None, result.tensors, result.embedding)
        saved = {"text": [f"{file.parent.name}/{file.name}" for file in result.files]}
        return io.NodeOutput(adapted, result.tensors, {"loss": result.losses}, result.steps, result.run, clip, ui=saved)


NODES = [TrainLora]
