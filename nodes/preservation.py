"""The nodes that make data for prior preservation and for sliders."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from comfy_api.latest import io, ui

from ..dataset.cache import Cache
from ..dataset.data import Data, Role
from ..host.progress import progress_bar
from ..host.sampling import decode, encode_prompt
from ..sampling.class_images import class_images, encoded_prompt
from ..sampling.previews import Previews
from ..training.distributed import TEAM
from ..training.settings import PreviewSettings
from .widgets import CATEGORY, DATA, clip_input, vae_input, widgets


class ClassImages(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftClassImages",
            display_name="Class Images (Graft)",
            category=CATEGORY,
            description="Draws pictures with the base model and caches them, so that training keeps it able to.",
            inputs=[
                io.Model.Input("model", tooltip="The model that you train on."),
                clip_input(),
                vae_input(),
                DATA.Input("data", optional=True, tooltip="Other data, to train together with this."),
                io.Int.Input("count", default=100, min=1, max=100_000, tooltip="How many to draw, over all prompts."),
                io.Combo.Input(
                    "role",
                    options=["regularisation", "train"],
                    default="regularisation",
                    tooltip="regularisation preserves the class. train gives Slider Prompts its pictures.",
                ),
                *widgets(
                    PreviewSettings, *(name for name in PreviewSettings.model_fields if name != "every"), optional=True
                ),
            ],
            outputs=[DATA.Output(display_name="data")],
        )

    @classmethod
    def fingerprint_inputs(cls, **inputs: Any) -> int:
        return Cache.losses()

    @classmethod
    def execute(
        cls, model: Any, clip: Any, vae: Any, count: int, role: Role, data: Data | None = None, **settings: Any
    ) -> io.NodeOutput:
        draw = partial(
            class_images, model, Previews.prepare(PreviewSettings(**settings), clip, vae), count, role, progress_bar()
        )
        TEAM.share(draw)
        made = draw()
        shown = decode(vae, [example.variants[0].visual.load()["latent"] for example in made.examples[:4]])
        both = Data((*(data.examples if data else ()), *made.examples), keeps=(data, made))
        return io.NodeOutput(both, ui=ui.PreviewImage(torch.cat([frames[:1] for frames in shown])))


class SliderPrompts(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftSliderPrompts",
            display_name="Slider Prompts (Graft)",
            category=CATEGORY,
            description="Makes the run learn the direction between two prompts, on the data's pictures and captions.",
            inputs=[
                DATA.Input("data", tooltip="Pictures of the subject with neutral captions, such as Class Images."),
                clip_input(),
                io.String.Input("towards", default="", tooltip="What strength 1 moves to, such as: an old man."),
                io.String.Input("away", default="", tooltip="What strength -1 moves to, such as: a young man."),
                io.Float.Input(
                    "distance",
                    default=1,
                    min=0.01,
                    max=20,
                    step=0.01,
                    tooltip="Strength 1 moves this many times their gap.",
                ),
            ],
            outputs=[DATA.Output(display_name="data")],
        )

    @classmethod
    def execute(cls, data: Data, clip: Any, towards: str, away: str, distance: float) -> io.NodeOutput:
        if towards.split() == away.split():
            raise ValueError("`towards` and `away` are the same, so there is no direction between them.")
        first, second = (encoded_prompt(encode_prompt(clip, prompt), prompt, clip) for prompt in (towards, away))
        examples = (
            replace(e, direction=(first, second, distance)) if e.role in ("train", "validation") else e
            for e in data.examples
        )
        return io.NodeOutput(replace(data, examples=tuple(examples)))


NODES = [ClassImages, SliderPrompts]
