"""The optional nodes that hold further settings for Train LoRA."""

from typing import ClassVar

from comfy_api.latest import io, ui
from pydantic import BaseModel

from ..adapters.settings import AdapterSettings
from ..host.encoding.encoders import require_clip
from ..host.protocols import CLIP, ModelPatcher
from ..host.schedule import Schedule
from ..runs.search.candidates import read_lists
from ..training.optimizers import optimizer_problem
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
            description=cls.settings.__doc__,
            inputs=[*cls.sockets(), *widgets(cls.settings, optional=True)],
            outputs=[socket(cls.name).Output(display_name=cls.name)],
        )

    @classmethod
    def execute(cls, **values: object) -> io.NodeOutput:
        return io.NodeOutput(cls.settings.model_validate(values))


class AdapterNode(_SettingsNode):
    title = "Adapter"
    name = "adapter"
    settings = AdapterSettings


class OptimizerNode(_SettingsNode):
    title = "Optimizer"
    name = "optimizer"
    settings = OptimizerSettings

    @classmethod
    def validate_inputs(cls, optimizer: str | None = None) -> bool | str:
        """Runs when the graph is queued, before any node. A linked input arrives as None."""
        problem = optimizer_problem(optimizer) if optimizer else None
        return problem or True


class LossNode(_SettingsNode):
    title = "Loss"
    name = "loss"
    settings = LossSettings

    @classmethod
    def sockets(cls) -> list[io.Input]:
        return [io.Model.Input("model", optional=True, tooltip="Only to draw this model's own noise levels.")]

    @classmethod
    def execute(cls, model: ModelPatcher | None = None, **values: object) -> io.NodeOutput:  # type: ignore[override]
        settings = LossSettings.model_validate(values)
        histogram = noise_level_histogram(settings, None if model is None else Schedule(model))
        return io.NodeOutput(settings, ui=ui.PreviewImage(as_image(histogram)))


class TextNode(_SettingsNode):
    title = "Text"
    name = "text"
    settings = TextSettings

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


class SearchNode(_SettingsNode):
    title = "Search"
    name = "search"
    settings = SearchSettings

    @classmethod
    def execute(cls, **values: object) -> io.NodeOutput:
        settings = SearchSettings.model_validate(values)
        read_lists(settings)  # so that the editor marks this node if one cannot be read
        return io.NodeOutput(settings)


NODES = [AdapterNode, OptimizerNode, LossNode, TextNode, PerformanceNode, SearchNode]
