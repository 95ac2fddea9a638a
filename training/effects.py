"""Checks before training that the model's prediction depends on each input that it is given.

A model passes over conditioning that it does not know. The run would succeed, and the adapter would be wrong.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..dataset.data import Data, Example, Sample, is_denoised
from ..host.conditioning.extras import GIVEN_EXTRAS, POOLED, is_vision_output, may_hold_the_caption
from ..runtime.tree import map_leaves
from .element_weights import element_weights
from .model import TrainableModel

_QUANTILE = 0.7  # of the sigmas. At a noisy one, the model leans on its conditioning.
_ROUNDING = 1e-6  # of the prediction's size. An ignored input changes nothing, but for rounding where it is a latent.

_CAPTION = "caption"
_CAPTION_REMEDY = "Check that the text encoder is the one that you generate with."
_REMEDY = "Leave it out, or condition the model as its own workflow does, through Dataset From Latents."


@torch.no_grad()
def check_inputs_have_effect(model: TrainableModel, data: Data) -> None:
    """Changes each input of one sample of each kind. Raises ValueError if the prediction stays as it was."""
    objective = model.objective
    checked: set[str] = set()
    for example in _one_of_each_kind(data):
        sample = _sample_of(example)
        changes = {name: changed for name, changed in _changes(example, sample) if name not in checked}
        if not changes:
            continue
        item = objective.noised(sample, np.random.default_rng(0), weight=1, quantile=_QUANTILE)
        before = _learnt_part(objective.output(item), sample)
        for name, changed in changes.items():
            after = _learnt_part(objective.output(replace(item, sample=changed)), sample)
            if (after - before).norm() <= _ROUNDING * before.norm():
                raise ValueError(
                    f"{model.context.denoiser.name} ignores the {name} of {sample.name}: with another, it predicts "
                    f"the same. {_CAPTION_REMEDY if name == _CAPTION else _REMEDY}"
                )
        checked.update(changes)


def _sample_of(example: Example) -> Sample:
    variant = example.variants[0]
    return variant.sample(example.name, variant.texts[0])


def _one_of_each_kind(data: Data) -> list[Example]:
    """The smallest, which is the quickest. Those from a folder are on disk, and say what they hold."""
    kinds: dict[object, Example] = {}
    for example in sorted(data.with_role("train"), key=lambda example: example.variants[0].visual.size):
        kind = example.inputs if example.cut else _names_of_inputs(_sample_of(example))
        kinds.setdefault(kind, example)
    return list(kinds.values())


def _names_of_inputs(sample: Sample) -> object:
    return frozenset(sample.conditioning[1]), sample.denoise_mask is None, sample.streams is None


def _learnt_part(output: Tensor, sample: Sample) -> Tensor:
    weights = element_weights(sample)
    return output.cpu().flatten() if weights is None else output.cpu().flatten()[weights.flatten() > 0]


def _changes(example: Example, sample: Sample) -> Iterator[tuple[str, Sample]]:
    """The name of each input, and the sample with another in its place."""
    other_caption = _with_another_caption(example, sample)
    if other_caption:
        yield _CAPTION, other_caption

    embedding, extras = sample.conditioning
    for key, name in GIVEN_EXTRAS.items():
        if extras.get(key) is not None:
            value = vars(extras[key]) if is_vision_output(extras[key]) else extras[key]
            yield name, replace(sample, conditioning=(embedding, extras | {key: map_leaves(value, Tensor, _another)}))

    latent = sample.latent
    if sample.denoise_mask is not None and not is_denoised(sample.denoise_mask).all():
        yield (
            "given frame",
            replace(sample, latent=torch.where(is_denoised(sample.denoise_mask), latent, _another(latent))),
        )
    if sample.streams and not sample.is_silent:
        is_video = torch.arange(latent.shape[-1]) < sample.streams[0].numel()
        yield "sound", replace(sample, latent=torch.where(is_video, latent, _another(latent)))


def _with_another_caption(example: Example, sample: Sample) -> Sample | None:
    """None if there is no telling what another would be."""
    embedding, extras = sample.conditioning
    if may_hold_the_caption(extras):  # so only a real one will do
        variant = example.variants[0]
        empty = variant.unconditional
        return variant.sample(example.name, empty) if empty and empty.key != variant.texts[0].key else None
    if embedding is None or not embedding.any():  # zeros stand for no text
        return None
    pooled = map_leaves(extras.get(POOLED), Tensor, _another)
    return replace(sample, conditioning=(_another(embedding), extras | {POOLED: pooled}))


def _another(values: Tensor) -> Tensor:
    """Of the same shape and about the same size. Token ids stay within their vocabulary."""
    if not values.is_floating_point():
        return values // 2 + 1
    noise = torch.randn(values.shape, generator=torch.Generator().manual_seed(0))
    return values + (noise * values.abs().mean().cpu().clamp(min=0.1)).to(values)
