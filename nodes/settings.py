"""The optional nodes that hold further settings for Train LoRA."""

from typing import Any, ClassVar

from comfy_api.latest import io, ui
from pydantic import BaseModel

from ..adapters.settings import AdapterSettings
from ..host.encoding.encoders import require_clip
from ..host.schedule import Schedule
from ..sampling.previews import Previews
from ..training.optimizers import missing_package
from ..training.settings import LossSettings, OptimizerSettings, PerformanceSettings, PreviewSettings, TextSettings
from ..training.sigmas import SigmaDistribution
from ..training.text_encoder import TextTraining
from .widgets import CATEGORY, as_image, clip_input, socket, vae_input, widgets


class _Node(io.ComfyNode):
    name: ClassVar[str]  # of Train LoRA's input
    settings: ClassVar[type[BaseModel]]
    sockets: ClassVar[tuple[Any, ...]] = ()  # functions that make its other inputs

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=f"Graft{cls.settings.__name__}",
            display_name=f"{cls.settings.__name__.removesuffix('Settings')} Settings (Graft)",
            category=CATEGORY,
            description=cls.settings.__doc__,
            inputs=[*(make() for make in cls.sockets), *widgets(cls.settings, optional=True)],
            outputs=[socket(cls.name).Output(display_name=cls.name)],
        )

    @classmethod
    def execute(cls, **values: Any) -> io.NodeOutput:
        return io.NodeOutput(cls.settings(**values))


class AdapterNode(_Node):
    name, settings = "adapter", AdapterSettings


class OptimizerNode(_Node):
    name, settings = "optimizer", OptimizerSettings

    @classmethod
    def validate_inputs(cls, optimizer: str | None = None) -> bool | str:
        """Runs when the graph is queued, before any node."""
        return (optimizer and missing_package(optimizer)) or True


class LossNode(_Node):
    name, settings = "loss", LossSettings
    sockets = (lambda: io.Model.Input("model", optional=True, tooltip="Only to draw this model's own noise levels."),)

    @classmethod
    def execute(cls, model: Any = None, **values: Any) -> io.NodeOutput:
        settings = LossSettings(**values)
        return io.NodeOutput(
            settings, ui=ui.PreviewImage(as_image(SigmaDistribution(settings, model and Schedule(model)).picture()))
        )


class TextNode(_Node):
    name, settings, sockets = "text", TextSettings, (clip_input,)

    @classmethod
    def execute(cls, clip: Any = None, **values: Any) -> io.NodeOutput:
        require_clip(clip)
        return io.NodeOutput(TextTraining(TextSettings(**values), clip))


class PerformanceNode(_Node):
    name, settings = "performance", PerformanceSettings


class PreviewNode(_Node):
    name, settings, sockets = "previews", PreviewSettings, (clip_input, vae_input)

    @classmethod
    def execute(cls, clip: Any = None, vae: Any = None, **values: Any) -> io.NodeOutput:
        return io.NodeOutput(Previews.prepare(PreviewSettings(**values), clip, vae))


NODES = [AdapterNode, OptimizerNode, LossNode, TextNode, PerformanceNode, PreviewNode]
