"""What Graft uses of ComfyUI's MODEL, CLIP, VAE, CLIP_VISION, LATENT and CONDITIONING values.

ComfyUI ships no types, so these Protocols stand in for its classes. They list only the members that Graft uses, and
import nothing from ComfyUI.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NotRequired, Protocol, Self, TypedDict, overload

import torch
from torch import Tensor, nn

from ..dataset.data import ConditioningEntry

# A CONDITIONING has one entry, unless a node has combined several prompts.
type Conditioning = Sequence[ConditioningEntry]

# An entry that comes from a text encoder: the embedding [1, tokens, width], and extras such as `pooled_output`.
type TextEmbedding = tuple[Tensor, dict[str, Any]]

# For each text encoder, rows of (token, emphasis). A token is an id, an embedding's vector or a picture.
type Tokens = dict[str, list[list[tuple[object, float]]]]

# A change to one weight: (strength, the change, strength of the weight, (axis, start, length), reordering function).
type WeightPatch = tuple[float, object, float, tuple[int, int, int] | None, Callable[[Tensor], Tensor] | None]

# How much a VAE scales. For video it is (a function of the number of frames, height, width).
type ScaleRatio = int | tuple[Callable[[int], int], int, int]


class Latent(TypedDict):
    """A LATENT."""

    samples: Any  # a Tensor [batch, channels, *space], or ComfyUI's NestedTensor of a video and an audio stream
    noise_mask: NotRequired[Any]  # 1 where a sampler denoises, and 0 where it holds `samples`. Of any size.
    downscale_ratio_temporal: NotRequired[int]  # of the VAE that an empty latent was made for


class LatentFormat(Protocol):
    """The shape of the latents that a diffusion model works on."""

    latent_channels: int
    latent_dimensions: int  # 1 for audio, 2 for pictures, 3 for video and for pictures held as one frame
    spacial_downscale_ratio: int  # pixels per latent position, along one side

    def process_in(self, latent: Tensor) -> Tensor: ...


class ModelSampling(Protocol):
    """A model's noise schedule, and what its network predicts: noise, velocity or the clean sample."""

    sigmas: Tensor  # [timesteps], ascending

    def percent_to_sigma(self, percent: float) -> float:
        """The sigma this far through sampling, from 0 at the start to 1 at the end."""

    def noise_scaling(self, sigma: Tensor, noise: Tensor, latent_image: Tensor) -> Tensor:
        """The noisy latent at this sigma."""

    def calculate_denoised(self, sigma: Tensor, model_output: Tensor, model_input: Tensor) -> Tensor:
        """The clean latent that the network's output implies."""


class ModelConfig(Protocol):
    """A model family's entry in `comfy.supported_models`. Its class name is the family's name."""

    unet_config: dict[str, Any]  # the arguments of the network's constructor, whether or not it is a UNet
    supported_inference_dtypes: list[torch.dtype]
    quant_config: object  # None unless the file is quantised in ComfyUI's own format


class Module(Protocol):
    """What Graft uses of `nn.Module`, which a Protocol cannot inherit from."""

    def modules(self) -> Iterator[nn.Module]: ...
    def named_modules(self) -> Iterator[tuple[str, nn.Module]]: ...
    def named_children(self) -> Iterator[tuple[str, nn.Module]]: ...
    def get_submodule(self, target: str) -> nn.Module: ...


class DiffusionModel(Module, Protocol):
    """ComfyUI's `BaseModel`, or Graft's private view of one: a network, its schedule and its conditioning."""

    diffusion_model: nn.Module  # the network itself
    model_config: ModelConfig
    model_sampling: ModelSampling
    latent_format: LatentFormat
    concat_keys: tuple[str, ...]  # what a UNet takes in further input channels, such as "mask"
    device: torch.device
    manual_cast_dtype: torch.dtype | None  # the dtype to compute in, if that is not the weights' own
    latent_shapes: list[torch.Size]  # one for each stream. Set by whoever runs the model; newer ComfyUI reads it.

    def get_dtype(self) -> torch.dtype:
        """The dtype of the weights."""

    def get_dtype_inference(self) -> torch.dtype:
        """The dtype that ComfyUI computes in."""

    def process_latent_in(self, latent: Tensor) -> Tensor:
        """Scale and shift a VAE's latent to the range that the network was trained on."""

    def scale_latent_inpaint(
        self, *, x: Tensor, sigma: Tensor, noise: Tensor, latent_image: Tensor, denoise_mask: Tensor
    ) -> Tensor:
        """What a sampler holds in the places that the denoise mask protects."""

    def apply_model(
        self, x: Tensor, t: Tensor, *, transformer_options: Mapping[str, object], **conds: object
    ) -> Tensor:
        """Predict the clean latent from the noisy latent `x` at the sigmas `t`, which are [batch]."""


class TextEncoder(Module, Protocol):
    """One text encoder, such as CLIP-L or T5: ComfyUI's `SDClipModel`."""

    transformer: Any  # the network, of a different class for each kind of encoder
    encode_token_weights: Callable[..., tuple[object, ...]]


class TextModel(Module, Protocol):
    """All the text encoders of a CLIP as one module, or Graft's private view of that module."""

    def reset_clip_options(self) -> None: ...
    def set_clip_options(self, options: Mapping[str, object]) -> None: ...

    def encode_token_weights(self, tokens: Tokens) -> tuple[Any, ...]:
        """The embedding, the pooled output and, from some models, a dict of extras."""


class ModelPatcher(Protocol):
    """A MODEL: a network, and the patches that nodes have put on it. A CLIP and a VAE each hold one too."""

    model: Any  # a DiffusionModel in a MODEL, a TextModel in a CLIP, and an nn.Module in every case
    load_device: torch.device
    offload_device: torch.device

    patches: dict[str, list[WeightPatch]]  # by the weight's key. Load LoRA adds to these.
    object_patches: dict[str, Any]  # replacements for attributes of `model`, by dotted path
    model_options: dict[str, Any]  # for samplers. "transformer_options" is passed on to the network.

    # Four ways in which a node can attach code to the model.
    wrappers: dict[str, object]
    injections: dict[str, object]
    weight_wrapper_patches: dict[str, object]
    forced_hooks: object

    cached_patcher_init: tuple[object, tuple[object, ...]] | None  # the function that loaded it, and its arguments

    def clone(self) -> Self:
        """A patcher with its own patches and options, on the same `model`."""

    def add_patches(self, patches: Mapping[object, object]) -> object: ...

    @overload
    def get_model_object(self, name: Literal["latent_format"]) -> LatentFormat: ...
    @overload
    def get_model_object(self, name: Literal["model_sampling"]) -> ModelSampling: ...
    def get_model_object(self, name: str) -> object:
        """An attribute of `model`, or the object patch that replaces it."""

    def is_dynamic(self) -> bool:
        """Whether dynamic VRAM manages the weights, which then stay mapped from the file, in the file's dtype."""

    def model_patches_models(self) -> list["ModelPatcher"]:
        """Other models that the patches run."""

    # A sampler calls these before and after it runs the model.
    def memory_required(self, input_shape: Sequence[int]) -> float: ...
    def pre_run(self) -> None: ...
    def cleanup(self) -> None: ...


class Tokenizer(Protocol):
    """A CLIP's tokenizer. It holds one tokenizer for each text encoder, as an attribute."""

    tokenize_with_weights: Callable[..., Tokens]


class CLIP(Protocol):
    """One or more text encoders of any kind, with their tokenizer."""

    patcher: ModelPatcher
    cond_stage_model: TextModel  # the same object as `patcher.model`
    tokenizer: Tokenizer
    tokenizer_options: dict[str, object]
    layer_idx: int | None  # the layer whose output is used, if CLIP Set Last Layer has chosen one
    apply_hooks_to_conds: object  # hooks that every conditioning from this CLIP carries, or None

    def clone(self) -> Self: ...
    def set_tokenizer_option(self, option_name: str, value: object) -> None: ...
    def tokenize(self, text: str) -> Tokens: ...

    def encode_from_tokens_scheduled(self, tokens: Tokens) -> list[TextEmbedding]:
        """What CLIP Text Encode gives."""


class VAE(Protocol):
    """Turns pixels [pictures or frames, height, width, channels] in 0..1 into latents, and back."""

    patcher: ModelPatcher
    first_stage_model: nn.Module  # the network
    vae_dtype: torch.dtype
    latent_channels: int
    latent_dim: int  # as `LatentFormat.latent_dimensions`
    downscale_ratio: ScaleRatio
    upscale_ratio: ScaleRatio
    extra_1d_channel: int | None  # set in an audio VAE whose latents have a frequency axis
    output_channels: int  # 2 in a VAE for stereo sound
    audio_sample_rate: int
    not_video: bool  # has a time axis, but reads a batch as separate pictures

    def encode(self, pixel_samples: Tensor) -> Tensor: ...
    def decode(self, samples_in: Tensor) -> Tensor: ...
    def vae_output_dtype(self) -> torch.dtype: ...

    def spacial_compression_encode(self) -> float:
        """Pixels per latent position, along one side."""

    def throw_exception_if_invalid(self) -> None:
        """Raise if the checkpoint held no VAE."""


class ClipVisionOutput(Protocol):
    last_hidden_state: Tensor  # [pictures, tokens, channels]
    image_embeds: Tensor


class ClipVision(Protocol):
    """A CLIP_VISION: the picture encoder that scores samples, and that some video models show their first frame to."""

    patcher: ModelPatcher

    def encode_image(self, image: Tensor, crop: bool) -> ClipVisionOutput:
        """An object whose attributes are the hidden states and the embedding."""
