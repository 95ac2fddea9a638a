"""The nodes that make data for prior preservation and for sliders."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from comfy_api.latest import io, ui

from ..dataset.cache import Cache
from ..dataset.data import Data, Example, Role
from ..host.progress import progress_bar
from ..host.protocols import CLIP, VAE, ModelPatcher
from ..host.sampling import decode, encode_prompt
from ..host.signatures import clip_signature
from ..sampling.automatic import commonest_size, suited
from ..sampling.class_images import ClassPrompts, class_images, encoded_prompt
from ..sampling.settings import SamplerSettings
from ..storage import digest
from .distributed import DistributedNode
from .widgets import CATEGORY, DATA, clip_input, data_output, vae_input, widgets

_SHOWN = 4  # class images, under the node


class ClassImages(DistributedNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftClassImages",
            display_name="Class Images (Graft)",
            category=CATEGORY,
            search_aliases=["dreambooth", "prior preservation", "regularization images", "regularisation images"],
            description="Draws pictures with the base model to train on too, so that it does not forget what it knew.",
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
                *widgets(SamplerSettings, optional=True),
            ],
            outputs=[data_output()],
        )

    @classmethod
    def fingerprint_inputs(cls, **inputs: object) -> int:
        return Cache.losses()

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        clip: CLIP,
        vae: VAE,
        count: int,
        role: Role,
        data: Data | None = None,
        **settings: object,
    ) -> io.NodeOutput:
        size = commonest_size(data) if data else None
        prompts = ClassPrompts.encode(suited(SamplerSettings.model_validate(settings), model, size), clip, vae)
        draw = partial(class_images, model, prompts, count, role, progress_bar())
        cls.distributed.split_among_local_ranks(draw)
        images = draw()  # under torchrun, all from the cache

        joined = Data.join([data, images]) if data else images
        latents = [example.variants[0].visual.load()["latent"] for example in images.examples[:_SHOWN]]
        first_frames = torch.cat([frames[:1] for frames in decode(vae, latents)])
        return io.NodeOutput(joined, ui=ui.PreviewImage(first_frames))


class SliderPrompts(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftSliderPrompts",
            display_name="Slider Prompts (Graft)",
            category=CATEGORY,
            search_aliases=["concept slider", "slider lora", "leco"],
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
            outputs=[data_output()],
        )

    @classmethod
    def execute(cls, data: Data, clip: CLIP, towards: str, away: str, distance: float) -> io.NodeOutput:
        if towards.split() == away.split():
            raise ValueError("`towards` and `away` are the same, so there is no direction between them.")
        encoded_towards = encoded_prompt(encode_prompt(clip, towards), towards, clip)
        encoded_away = encoded_prompt(encode_prompt(clip, away), away, clip)
        direction = encoded_towards, encoded_away, distance

        def with_direction(data: Data) -> Iterator[Example]:
            for example in data.examples:
                yield replace(example, direction=direction) if example.role in ("train", "validation") else example

        tokens = digest(clip.tokenize(towards), clip.tokenize(away))  # with the vectors of any embedding
        return io.NodeOutput(data.changed(with_direction).signed(("clip", clip_signature(clip)), ("slider", tokens)))


NODES = [ClassImages, SliderPrompts]
