"""The optional nodes that hold further settings for Train LoRA."""

from collections.abc import Sequence
from typing import ClassVar

from comfy_api.latest import io, ui
from pydantic import BaseModel

from ..adapters import ALGORITHMS
from ..adapters.settings import AdapterSettings
from ..host.encoding.encoders import require_clip
from ..host.protocols import CLIP, ModelPatcher
from ..host.schedule import Schedule
from ..runs.search.candidates import read_lists
from ..training.optimizers import OPTIMIZERS, optimizer_problem
from ..training.optimizers.settings import OptimizerSettings
from ..training.settings import LossSettings, PerformanceSettings, SearchSettings, TextSettings
from ..training.text_encoder import TextTraining
from .charts import noise_level_histogram
from .widgets import CATEGORY, as_image, clip_input, socket, widgets


class _SettingsNode(io.ComfyNode):
    """A node with a widget for each field of a settings class."""

    title: ClassVar[str]  # it goes into the node's id, which saved workflows hold
    name: ClassVar[str]  # of the input of Train LoRA that takes it
    settings: ClassVar[type[BaseModel]]
    aliases: ClassVar[Sequence[str]]  # what else people search for it by

    @classmethod
    def sockets(cls) -> list[io.Input]:
        """Its inputs besides the widgets."""
        return []

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=f"Graft{cls.title}Settings",
            display_name=f"{cls.title} Settings (Graft)",
            category=CATEGORY,
            search_aliases=list(cls.aliases),
            description=cls.settings.__doc__,
            inputs=[*cls.sockets(), *widgets(cls.settings, optional=True)],
            outputs=[
                socket(cls.name).Output(display_name=cls.name, tooltip=f"Connect it to Train LoRA's `{cls.name}`.")
            ],
        )

    @classmethod
    def execute(cls, **values: object) -> io.NodeOutput:
        return io.NodeOutput(cls.settings.model_validate(values))


class AdapterNode(_SettingsNode):
    title = "Adapter"
    name = "adapter"
    settings = AdapterSettings
    aliases = (*ALGORITHMS, "lycoris", "locon", "rslora", "network alpha", "target modules", "training adapter")


class OptimizerNode(_SettingsNode):
    title = "Optimizer"
    name = "optimizer"
    settings = OptimizerSettings
    aliases = (*OPTIMIZERS, "optimiser", "lr scheduler", "warmup", "epochs", "gradient accumulation", "ema", "lora+")

    @classmethod
    def validate_inputs(cls, optimizer: str | None = None, arguments: str | None = None) -> bool | str:
        """Runs when the graph is queued, before any node. A linked input arrives as None."""
        problem = optimizer_problem(optimizer, arguments or "") if optimizer else None
        return problem or True


class LossNode(_SettingsNode):
    title = "Loss"
    name = "loss"
    settings = LossSettings
    aliases = ("timestep sampling", "flow shift", "min snr", "noise offset", "multires noise", "huber", "masked loss")

    @classmethod
    def sockets(cls) -> list[io.Input]:
        tooltip = "Connect the model that you train, to see how often each noise level is trained. It changes nothing."
        return [io.Model.Input("model", optional=True, tooltip=tooltip)]

    @classmethod
    def execute(cls, model: ModelPatcher | None = None, **values: object) -> io.NodeOutput:  # type: ignore[override]
        settings = LossSettings.model_validate(values)
        if model is None:  # the curve depends on it
            return io.NodeOutput(settings, ui={"images": []})
        histogram = noise_level_histogram(settings, Schedule(model))
        return io.NodeOutput(settings, ui=ui.PreviewImage(as_image(histogram)))


class TextNode(_SettingsNode):
    title = "Text"
    name = "text"
    settings = TextSettings
    aliases = ("textual inversion", "train embedding", "train text encoder", "pivotal tuning")

    @classmethod
    def sockets(cls) -> list[io.Input]:
        return [clip_input()]

    @classmethod
    def execute(cls, clip: CLIP, **values: object) -> io.NodeOutput:  # type: ignore[override]
        require_clip(clip)
        return io.NodeOutput(TextTraining(TextSettings.model_validate(values), clip))


class PerformanceNode(_SettingsNode):
    title = "Performance"
    name = "performance"
    settings = PerformanceSettings
    aliases = ("low vram training", "block swap", "gradient checkpointing", "compile training", "out of memory")


class SearchNode(_SettingsNode):
    title = "Search"
    name = "search"
    settings = SearchSettings
    aliases = ("learning rate finder", "hyperparameter sweep", "auto tune", "early stopping")

    @classmethod
    def execute(cls, **values: object) -> io.NodeOutput:
        settings = SearchSettings.model_validate(values)
        read_lists(settings)  # so that the editor marks this node if one cannot be read
        return io.NodeOutput(settings)


NODES = [AdapterNode, OptimizerNode, LossNode, TextNode, PerformanceNode, SearchNode]
