"""The node that says what to preview. It takes lists, so that each socket can give every preview its own item."""

from collections.abc import Mapping, Sequence
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..sampling.inputs import PreviewInputs
from ..sampling.settings import PreviewSettings
from ..sampling.sources import Sockets
from .widgets import CATEGORY, DATASET, clip_input, socket, vae_input, widgets

_CONTROLS = [f"control_{number}" for number in range(1, 17)]
_PAIRED = "One for all previews, or a list with one for each."


class PreviewNode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        control = io.Image.Input("control", optional=True, tooltip=f"For an edit model, a control picture. {_PAIRED}")
        return io.Schema(
            node_id="GraftPreviewSettings",
            display_name="Preview Settings (Graft)",
            category=CATEGORY,
            search_aliases=["sample prompts", "training samples", "validation prompts"],
            description=PreviewSettings.__doc__,
            is_input_list=True,
            inputs=[
                clip_input(),
                vae_input(),
                io.Vae.Input("audio_vae", optional=True, tooltip="For the sound of LTX-2 and MiniMax H3."),
                io.ClipVision.Input(
                    "clip_vision", optional=True, tooltip="For a model that is shown its first frame, and for scores."
                ),
                io.Conditioning.Input(
                    "positive_conditioning",
                    optional=True,
                    tooltip=f"In place of `prompts`, whose lines are then only captions. {_PAIRED}",
                ),
                io.Conditioning.Input(
                    "negative_conditioning", optional=True, tooltip=f"In place of `negative`. {_PAIRED}"
                ),
                io.Latent.Input(
                    "latent", optional=True, tooltip=f"In place of `width`, `height` and `frames`. {_PAIRED}"
                ),
                io.Image.Input("first_frame", optional=True, tooltip=f"For an image-to-video model. {_PAIRED}"),
                io.Image.Input("last_frame", optional=True, tooltip=f"For a model that takes one. {_PAIRED}"),
                io.Image.Input("control_video", optional=True, tooltip=f"The frames of a control video. {_PAIRED}"),
                io.Autogrow.Input(
                    "controls",
                    io.Autogrow.TemplateNames(control, _CONTROLS, min=0),
                    optional=True,
                    tooltip=f"For an edit model, a socket for each of a preview's control pictures. {_PAIRED}",
                ),
                *widgets(PreviewSettings, optional=True),
                DATASET.Input(
                    "dataset", optional=True, tooltip="The training pictures. With `clip_vision`, previews are scored."
                ),
            ],
            outputs=[
                socket("previews").Output(display_name="previews", tooltip="For Train LoRA or Compare Checkpoints.")
            ],
        )

    @classmethod
    def execute(
        cls,
        positive_conditioning: Sequence[Any] = (),
        negative_conditioning: Sequence[Any] = (),
        latent: Sequence[Any] = (),
        first_frame: Sequence[Tensor] = (),
        last_frame: Sequence[Tensor] = (),
        control_video: Sequence[Tensor] = (),
        controls: Mapping[str, Sequence[Tensor]] | None = None,
        prompts: Sequence[str] = (),
        **others: Sequence[Any],
    ) -> io.NodeOutput:
        controls = controls or {}
        sockets = Sockets(
            positive_conditioning=positive_conditioning,
            negative_conditioning=negative_conditioning,
            latent=latent,
            controls=[_pictures(controls[name]) for name in _CONTROLS if controls.get(name)],
            control_video=[frames[..., :3] for frames in control_video],
            first_frame=_pictures(first_frame),
            last_frame=_pictures(last_frame),
        )
        values = {name: _only(name, items) for name, items in others.items()}
        linked = {name: values.pop(name, None) for name in ("clip", "vae", "audio_vae", "clip_vision", "dataset")}
        settings = PreviewSettings(prompts="\n".join(prompts), **values)
        return io.NodeOutput(PreviewInputs(settings, sockets=sockets, **linked))


def _pictures(images: Sequence[Tensor]) -> list[Tensor]:
    """Every picture of every batch, as [1, height, width, 3]."""
    return [picture for batch in images for picture in batch[..., :3].split(1)]


def _only(name: str, items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"`{name}` is the same for all previews, but it was given a list of {len(items)}.")
    return items[0]


NODES = [PreviewNode]
