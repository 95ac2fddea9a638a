"""The inputs that a cut has for a model: their kinds, their values, and how a caption's key spells them."""

from collections.abc import Set
from dataclasses import astuple, replace
from typing import Any

from .given import Given, Input
from .keys import controls_identity, pixels_key
from .media.cuts import Cut
from .media.decode import Decoded
from .media.pictures import to_tensor


def offered_by(cut: Cut) -> frozenset[Input]:
    options = cut.item.options
    offered = {
        Input.CONTROLS: bool(cut.controls),
        Input.CONTROL_VIDEO: cut.control_video is not None,
        Input.FIRST_FRAME: options.first_frame and cut.frames > 1,
        Input.LAST_FRAME: options.last_frame and cut.frames > 1,
        Input.MASK: cut.mask_digest is not None or options.alpha_mask,
        Input.SOUND: cut.has_sound and cut.excerpt is None,
        Input.LYRICS: cut.excerpt is not None,  # none is as much a fact about a song as some
    }
    return frozenset(kind for kind, is_offered in offered.items() if is_offered)


def given_by_words(cut: Cut) -> Given:
    """All that can be told without decoding."""
    if cut.excerpt:
        return Given(seconds=cut.excerpt.seconds, song=cut.item.song)
    return Given(*cut.bucket, fps=cut.clip.fps if cut.clip else 0)


def given_by(cut: Cut, decoded: Decoded, inputs: Set[Input]) -> Given:
    values: dict[str, Any] = {}
    if Input.CONTROLS in inputs:
        values["controls"] = tuple(to_tensor([control]) for control in decoded.controls)
    if Input.CONTROL_VIDEO in inputs and decoded.control_video:
        values["control_video"] = to_tensor(decoded.control_video)
    if Input.FIRST_FRAME in inputs:
        values["first_frame"] = to_tensor(decoded.frames[:1])
    if Input.LAST_FRAME in inputs:
        values["last_frame"] = to_tensor(decoded.frames[-1:])
    if Input.MASK in inputs and decoded.mask is not None:
        values["pixels"] = to_tensor(decoded.frames)
        values["mask"] = to_tensor([decoded.mask])
    return replace(given_by_words(cut), **values)


def spell_seen(cut: Cut, flip: bool, seen: Set[Input]) -> object:
    """What the inputs that the text encoder sees add to a caption's key. None if it sees none."""
    if not seen:
        return None
    if cut.excerpt:
        return astuple(cut.item.song), cut.excerpt.seconds
    if seen == {Input.CONTROLS}:
        return controls_identity(cut, flip)
    return pixels_key(cut), flip, sorted(kind.name for kind in seen)
