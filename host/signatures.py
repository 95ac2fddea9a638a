"""Signatures, by which a run knows its model and encoders again in whatever dtype ComfyUI has loaded them.

ComfyUI casts a file's weights to the dtype that suits the GPU. A cast rounds values, but keeps their signs, and any
fine-tune or merge flips some. So a signature is three digests: of the exact weights, of their dtypes, and of their
signs. Runs store signatures, so what goes into each digest must not change.
"""

import weakref
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..storage import digest
from .identity import clip_identity, clip_options, encoder_identity, fingerprint, schedule_identity, vae_identity
from .protocols import CLIP, VAE, ModelPatcher
from .weights import loaded_weights, plain_tensors

_SAMPLED_VALUES = 8192  # from the start of each tensor
_SAMPLED_PATCH_BYTES = 4096
_CAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)
_BELOW_FP8 = 2**20 - 1  # the bits of an fp32 mantissa that no fp8 format has

# The digests of the dtypes and of the signs, for each network in memory. Clones of a patcher share one module.
_encoder_digests: weakref.WeakKeyDictionary[nn.Module, tuple[str, str]] = weakref.WeakKeyDictionary()


def model_signature(patcher: ModelPatcher) -> str:
    weights = {key: value for key, value in loaded_weights(patcher).items() if not key.startswith("model_sampling.")}
    dtypes, signs = _dtypes_and_signs(weights)
    rest = digest(signs, patcher.patches, schedule_identity(patcher), bytes_per_tensor=_SAMPLED_PATCH_BYTES)
    return f"{fingerprint(patcher)}/{dtypes}/{rest}"


def encoder_signature(patcher: ModelPatcher) -> str:
    return _signature(encoder_identity(patcher), patcher)


def vae_signature(vae: VAE) -> str:
    return _signature(vae_identity(vae), vae.patcher, other_dtypes=(vae.vae_dtype, vae.vae_output_dtype()))


def clip_signature(clip: CLIP) -> str:
    return _signature(clip_identity(clip), clip.patcher, options=clip_options(clip))


def are_same(first: str, second: str) -> bool:
    """Either may also be only its first digest, as release 0.1.0 stored it."""
    first_exact, *first_rest = first.split("/")
    second_exact, *second_rest = second.split("/")
    if first_exact == second_exact:
        return True
    if not (first_rest and second_rest):
        return False
    first_dtypes, first_signs = first_rest
    second_dtypes, second_signs = second_rest
    return first_dtypes != second_dtypes and first_signs == second_signs


def _signature(exact: str, patcher: ModelPatcher, other_dtypes: object = None, options: object = None) -> str:
    if patcher.model not in _encoder_digests:
        _encoder_digests[patcher.model] = _dtypes_and_signs(loaded_weights(patcher))
    dtypes, signs = _encoder_digests[patcher.model]
    # A CLIP's object patches hold the dtype that it computes in.
    objects = {name: value for name, value in patcher.object_patches.items() if not isinstance(value, torch.dtype)}
    cast_to = [value for value in patcher.object_patches.values() if isinstance(value, torch.dtype)]
    return f"{exact}/{digest(dtypes, other_dtypes, cast_to)}/{digest(signs, patcher.patches, objects, options)}"


def _dtypes_and_signs(weights: Mapping[str, Tensor]) -> tuple[str, str]:
    """With the signs goes whether the weights have only 8 bits, since those are another model than their source."""
    dtypes = []
    signs = []
    floats = 0
    eight_bit_floats = 0
    for key, weight in sorted(weights.items()):
        for tensor in plain_tensors(weight):
            plain = tensor.as_subclass(Tensor).detach()
            sample = plain.reshape(-1)[:_SAMPLED_VALUES].cpu()
            dtypes.append(str(sample.dtype))
            if sample.dtype in _CAST_DTYPES:
                values = sample.float()
                sample = values.signbit()
                floats += len(values)
                eight_bit_floats += int((values.view(torch.int32) & _BELOW_FP8 == 0).sum())
            signs.append(digest(key, plain.shape, sample))
    return digest(dtypes), digest(signs, eight_bit_floats > floats / 2)
