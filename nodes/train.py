"""The node that trains."""

from typing import Any

from comfy_api.latest import io

from ..dataset.data import Data
from ..host.lora import apply_adapter
from ..training.loop import train
from ..training.previews import Previews
from ..training.settings import PreviewSettings, TrainSettings
from .settings import SETTINGS, socket
from .widgets import CATEGORY, DATA, PREVIEWS, widgets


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
                *(socket(name).Input(name, optional=True, tooltip=kind.__doc__) for name, kind in SETTINGS.items()),
                PREVIEWS.Input("previews", optional=True, tooltip=PreviewSettings.__doc__),
            ],
            outputs=[
                io.Model.Output(display_name="model", tooltip="With the new adapter applied."),
                io.Custom("LORA_MODEL").Output(display_name="lora"),
                io.Custom("LOSS_MAP").Output(display_name="loss"),
                io.Int.Output(display_name="steps"),
                io.String.Output(display_name="run", tooltip="The run's name, for Compare Checkpoints."),
            ],
        )

    @classmethod
    def execute(cls, model: Any, data: Data, previews: Previews | None = None, **settings: Any) -> io.NodeOutput:
        result = train(model, data, TrainSettings(**settings), previews=previews)
        return io.NodeOutput(
            apply_adapter(model, result.tensors),
            result.tensors,
            {"loss": result.losses},
            result.steps,
            result.run,
            ui={"text": [f"loras/{result.file.name}"]},
        )
