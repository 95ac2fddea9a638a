"""The node that trains."""

from comfy_api.latest import io

from ..dataset.data import Data
from ..host.lora.loader import apply
from ..host.protocols import ModelPatcher
from ..runs.experts import train_experts
from ..runs.train import train
from ..sampling.inputs import PreviewInputs
from ..sampling.settings import PreviewSettings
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
                socket("previews").Input("previews", optional=True, tooltip=PreviewSettings.__doc__),
                io.Model.Input(
                    "low_noise_model",
                    optional=True,
                    tooltip="For Wan 2.2: the low-noise expert, with the high-noise one as `model`. Each gets an "
                    "adapter, one after the other.",
                ),
            ],
            outputs=[
                io.Model.Output(display_name="model", tooltip="With the new adapter applied."),
                io.Custom("LORA_MODEL").Output(display_name="lora"),
                io.Custom("LOSS_MAP").Output(display_name="loss"),
                io.Int.Output(display_name="steps"),
                io.String.Output(display_name="run", tooltip="The run's name, for Compare Checkpoints."),
                io.Clip.Output(display_name="clip", tooltip="With what Text Settings trained. Empty without them."),
                io.Model.Output(display_name="low_noise_model", tooltip="With its own adapter. Empty without one."),
            ],
        )

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        data: Data,
        previews: PreviewInputs | None = None,
        text: TextTraining | None = None,
        low_noise_model: ModelPatcher | None = None,
        **values: object,
    ) -> io.NodeOutput:
        settings = TrainSettings.model_validate(values)
        if low_noise_model is None:
            result = train(model, data, settings, previews, text, cls.distributed)
            files = result.files
            adapted_low = None
        else:
            result, low = train_experts(model, low_noise_model, data, settings, previews, text, cls.distributed)
            files = result.files + low.files
            adapted_low, _ = apply(low_noise_model, None, low.tensors)

        adapted, clip = apply(model, text.clip if text else None, result.tensors, result.embedding)
        saved = {"text": [f"{file.parent.name}/{file.name}" for file in files]}
        losses = {"loss": result.losses}
        return io.NodeOutput(adapted, result.tensors, losses, result.steps, result.run, clip, adapted_low, ui=saved)


NODES = [TrainLora]
