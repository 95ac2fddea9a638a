"""The nodes that find, show and encode what is trained on."""

from typing import get_args

import torch
from comfy_api.latest import io, ui

from ..dataset.cache import Cache
from ..dataset.data import Data, Role
from ..dataset.given import EditChoices, EditStyle, ReferenceMethod
from ..dataset.items import Dataset
from ..dataset.options import Options
from ..dataset.sheet import PAGE, preview
from ..dataset.sources.images import from_images
from ..dataset.sources.load import fingerprint, load
from ..dataset.sources.roots import Roots
from ..host import folders
from ..host.conditioning.geometry import geometry
from ..host.encoding.datasets import encode_dataset
from ..host.encoding.encoders import Encoders
from ..host.encoding.latents import data_from_latents
from ..host.encoding.prompts import Prompts
from ..host.progress import log, progress_bar
from ..host.protocols import CLIP, VAE, ClipVision, Conditioning, Latent
from .distributed import DistributedNode
from .widgets import CATEGORY, DATA, DATASET, as_image, clip_input, data_output, vae_input, widgets

CACHE_GB = 20


def _dataset_output() -> io.Output:
    return DATASET.Output(display_name="dataset", tooltip="Connect it to Encode Dataset, or to another Load Dataset.")


def _chained_dataset() -> io.Input:
    return DATASET.Input("dataset", optional=True, tooltip="Another dataset, to train together with this one.")


def _audio_vae() -> io.Input:
    return io.Vae.Input("audio_vae", optional=True, tooltip="For LTX-2 and MiniMax H3: to learn the clips' sound.")


def _read(folder: str, options: dict[str, object]) -> Dataset:
    return load(folder, Options().changed("Load Dataset", **options), Roots(folders.dataset_roots()))


class LoadDataset(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        folder = io.String.Input(
            "folder",
            default="",
            tooltip="A folder under ComfyUI's datasets or input folder, or a table or a trainer's dataset file there.",
        )
        return io.Schema(
            node_id="GraftLoadDataset",
            display_name="Load Dataset (Graft)",
            category=CATEGORY,
            search_aliases=["training images", "image folder", "dataset toml", "regularization images", "trigger word"],
            description="Finds the pictures, videos, audio, captions, masks and controls in a folder.",
            inputs=[folder, _chained_dataset(), *widgets(Options)],
            outputs=[_dataset_output()],
        )

    @classmethod
    def fingerprint_inputs(cls, folder: str | None, dataset: None = None, **options: object) -> str | float:
        # Linked inputs arrive as None. ComfyUI follows those itself, but only it knows where a linked folder is.
        if folder is None or options.get("control_folder", "") is None:
            return float("nan")
        try:
            return fingerprint(_read(folder, {name: value for name, value in options.items() if value is not None}))
        except (OSError, ValueError):  # running the node reports it
            return float("nan")

    @classmethod
    def execute(cls, folder: str, dataset: Dataset | None = None, **options: object) -> io.NodeOutput:
        return io.NodeOutput(Dataset.join([dataset or Dataset(), _read(folder, options)]))


class DatasetFromImages(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftDatasetFromImages",
            display_name="Dataset From Images (Graft)",
            category=CATEGORY,
            search_aliases=["images to dataset", "training images from nodes"],
            description="Makes a dataset of pictures and captions from any nodes.",
            is_input_list=True,
            inputs=[
                io.Image.Input("images", tooltip="A batch or a list of pictures, of any sizes."),
                io.String.Input("captions", default="", tooltip="One caption for all, or a list with one each."),
                *widgets(Options, "role"),
                _chained_dataset(),
                *widgets(
                    Options, "trigger", "repeats", "resolution", "flip", "caption_dropout", "class_words", optional=True
                ),
            ],
            outputs=[_dataset_output()],
        )

    @classmethod
    def execute(
        cls,
        images: list[torch.Tensor],
        captions: list[str],
        dataset: list[Dataset] | None = None,
        **options: list[object],
    ) -> io.NodeOutput:
        chosen = Options().changed("Dataset From Images", **{name: values[0] for name, values in options.items()})
        return io.NodeOutput(Dataset.join([*(dataset or []), from_images(images, captions, chosen)]))


class PreviewDataset(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftPreviewDataset",
            display_name="Preview Dataset (Graft)",
            category=CATEGORY,
            search_aliases=["check dataset", "buckets", "find duplicates", "contact sheet"],
            description="Shows the crops, captions and masks that will be trained, and reports the dataset's problems.",
            is_output_node=True,
            inputs=[
                DATASET.Input("dataset", tooltip="From Load Dataset or Dataset From Images."),
                io.Vae.Input("vae", tooltip="Decides the sizes and clip lengths. Nothing is encoded."),
                io.Int.Input("page", default=1, min=1, max=100_000, tooltip=f"Each page shows {PAGE} samples."),
                io.Clip.Input("clip", optional=True, tooltip="To find captions that are too long for it."),
                _audio_vae(),
            ],
            outputs=[
                io.Image.Output(display_name="sheet", tooltip="This page of samples, as one picture."),
                io.String.Output(display_name="report", tooltip="The text under the node."),
            ],
        )

    @classmethod
    def execute(
        cls, dataset: Dataset, vae: VAE, page: int, clip: CLIP | None = None, audio_vae: VAE | None = None
    ) -> io.NodeOutput:
        overflow = Prompts(clip).overflow if clip else None
        sheet, report = preview(dataset, geometry(vae, audio_vae), overflow, folders.cache(), page, progress_bar())
        image = as_image(sheet)
        log(report)
        return io.NodeOutput(image, report, ui=ui.PreviewImage(image).as_dict() | ui.PreviewText(report).as_dict())


class EncodeDataset(DistributedNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        extra = {"optional": True, "advanced": True}
        return io.Schema(
            node_id="GraftEncodeDataset",
            display_name="Encode Dataset (Graft)",
            category=CATEGORY,
            search_aliases=["cache latents", "cache text embeddings", "prepare dataset"],
            description="Encodes pictures, sound and captions once, and keeps them in a cache on disk.",
            has_intermediate_output=True,  # so that its report is shown again when the node is cached
            inputs=[
                DATASET.Input("dataset", tooltip="From Load Dataset or Dataset From Images."),
                vae_input(),
                clip_input(),
                io.ClipVision.Input("clip_vision", optional=True, tooltip="For Wan 2.1 image-to-video."),
                io.Combo.Input(
                    "edit_style",
                    options=list(get_args(EditStyle)),
                    default="automatic",
                    tooltip="How control pictures are shown to the model. Only the first Qwen-Image-Edit differs.",
                    **extra,
                ),
                io.Int.Input(
                    "cache_gb",
                    default=CACHE_GB,
                    min=0,
                    max=100_000,
                    tooltip="Past this size the cache drops what was read longest ago, but never data in use.",
                    **extra,
                ),
                _audio_vae(),
                io.Combo.Input(
                    "reference_method",
                    options=list(get_args(ReferenceMethod)),
                    default="automatic",
                    tooltip="As on Edit Model Reference Method. Set it if the workflow that you generate with does.",
                    **extra,
                ),
            ],
            outputs=[data_output()],
        )

    @classmethod
    def fingerprint_inputs(cls, **inputs: object) -> int:
        return Cache.losses()  # so that the node runs again once the cache has lost an entry

    @classmethod
    def execute(
        cls,
        dataset: Dataset,
        vae: VAE,
        clip: CLIP,
        clip_vision: ClipVision | None = None,
        edit_style: EditStyle = "automatic",
        cache_gb: int = CACHE_GB,
        audio_vae: VAE | None = None,
        reference_method: ReferenceMethod = "automatic",
    ) -> io.NodeOutput:
        encoders = Encoders.of(vae, clip, audio_vae, clip_vision, EditChoices(edit_style, reference_method))
        data, report = encode_dataset(dataset, encoders, cache_gb * 10**9, cls.distributed.split_among_local_ranks)
        log(report)
        return io.NodeOutput(data, ui=ui.PreviewText(report))


class DatasetFromLatents(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftDatasetFromLatents",
            display_name="Dataset From Latents (Graft)",
            category=CATEGORY,
            search_aliases=["latents to dataset", "train on latents"],
            description="Trains on latents and conditioning from any nodes, such as a model's own.",
            is_input_list=True,
            inputs=[
                io.Latent.Input("latents", tooltip="A batch or a list of latents, of any sizes."),
                io.Conditioning.Input("conditioning", tooltip="One for all, or a list with one for each latent."),
                *widgets(Options, "role"),
                DATA.Input("data", optional=True, tooltip="Other data, to train together with this."),
                io.Conditioning.Input(
                    "negative", optional=True, tooltip="The same with an empty prompt, for a loss that keeps guidance."
                ),
            ],
            outputs=[data_output()],
        )

    @classmethod
    def execute(
        cls,
        latents: list[Latent],
        conditioning: list[Conditioning],
        role: list[Role],
        data: list[Data] | None = None,
        negative: list[Conditioning] | None = None,
    ) -> io.NodeOutput:
        return io.NodeOutput(
            Data.join([*(data or ()), data_from_latents(latents, conditioning, role[0], negative or ())])
        )


NODES = [LoadDataset, DatasetFromImages, PreviewDataset, EncodeDataset, DatasetFromLatents]
