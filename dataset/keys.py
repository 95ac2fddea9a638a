"""How crops, clips and cuts are spelt in stored keys.

Keys name the files in users' caches, and a run recognises its data by them. If one character here changes, every
dataset is encoded again and no half-done run can continue. So the formats are literal text, which follows no
Python name. tests/dataset/test_keys.py holds them in place.
"""

from collections.abc import Sequence

from .cache import key_of
from .media.cuts import Crop, Cut
from .media.video import Clip
from .rules import WHITE, MaskRules

_AS_PLAYED = ("as played",)  # release 0.1.0 decoded clips in another way, and its keys have nothing here


class _Verbatim(str):
    """Text that stands in a key without quotes, however deep in tuples it is nested."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _spell_crop(crop: Crop) -> _Verbatim:
    left, top, right, bottom = crop.box
    width, height = crop.size
    return _Verbatim(
        f"Crop(content={crop.file_digest!r}, box=({left}, {top}, {right}, {bottom}), size=({width}, {height}))"
    )


def _spell_clip(clip: Clip | None) -> _Verbatim | None:
    if clip is None:
        return None
    return _Verbatim(f"Clip(start={clip.start}, frames={clip.frames}, fps={clip.fps})")


def _spell_controls(cut: Cut) -> tuple[_Verbatim, ...]:
    return tuple(map(_spell_crop, cut.controls))


def _spell_rules(cut: Cut) -> list[object]:
    """Those of another trainer's rules that change a cut's pixels. With Graft's own, there are none."""
    rules = cut.item.rules
    spelt: list[object] = []
    if (cut.mask_digest or cut.item.options.alpha_mask) and rules.masks != MaskRules():
        spelt.append(("mask", rules.masks.red_only, rules.masks.invert, rules.masks.floor))
    if cut.controls and rules.framing.control_background != WHITE:
        spelt.append(("control background", rules.framing.control_background))
    return spelt


def _spell_tracks(cut: Cut) -> list[object]:
    """The sound and the control video. A cut with neither has the key that it had before there were any."""
    spelt: list[object] = []
    if cut.excerpt:
        spelt.append(("excerpt", cut.excerpt.start, cut.excerpt.seconds))
    elif cut.has_sound:
        spelt.append(("sound", cut.soundtrack_digest, cut.item.rules.sound.normalise))
    if cut.control_video:
        spelt.append(("control video", _spell_crop(cut.control_video)))
    return spelt


def visual_key(encoder_identity: object, cut: Cut, flip: bool, clip_decoding: Sequence[str] = _AS_PLAYED) -> str:
    """The cache key of a cut's latent, with its mask, its sound and its controls' latents."""
    return key_of(
        encoder_identity,
        _spell_crop(cut.crop),
        _spell_clip(cut.clip),
        cut.mask_digest,
        cut.item.options.alpha_mask,
        _spell_controls(cut),
        flip,
        *_spell_rules(cut),
        *(clip_decoding if cut.clip else ()),
        *_spell_tracks(cut),
    )


def pixels_key(cut: Cut) -> str:
    """Equal for cuts that decode to the same pixels and sound."""
    return visual_key("pixels", cut, flip=False)


def controls_identity(cut: Cut, flip: bool) -> object:
    """What a cut's control pictures add to a caption's key, if the text encoder sees them. None without controls."""
    if not cut.controls:
        return None
    return _spell_controls(cut), flip, *_spell_rules(cut)
