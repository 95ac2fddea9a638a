"""The node that trains."""

from typing import Any

from comfy_api.latest import io

from ..dataset.data import Data
from ..host.lora.loader import apply
from ..runs.train import train
from ..sampling.previews import Previews
from ..training.settings import TrainSettings
from ..training.text_encoder import TextTraining
from .settings import NODES as SETTINGS_NODES
from .widgets import CATEGORY, DATA, socket, widgets


class TrainLora(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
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
                *(socket(n.name).Input(n.name, optional=True, tooltip=n.settings.__doc__) for n in SETTINGS_NODES),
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
        cls, model: Any, data: Data, previews: Previews | None = None, text: TextTraining | None = None, **settings: Any
    ) -> io.NodeOutput:
        result = train(model, data, TrainSettings(**settings), previews=previews, text=text)
        adapted, clip = apply(model, text and text.clip, result.tensors, result.embedding)
        saved = {"text": [f"{file.parent.name}/{file.name}" for file in result.files]}
        return io.NodeOutput(adapted, result.tensors, {"loss": result.losses}, result.steps, result.run, clip, ui=saved)


NODES = [TrainLora]
