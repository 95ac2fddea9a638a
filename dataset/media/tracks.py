"""Gives a video's cuts what runs beside their frames: the soundtrack and the control video."""

import math
from collections.abc import Sequence
from dataclasses import replace

from .. import limits
from ..items import first_names
from .buckets import same_aspect
from .cuts import Crop, Cut, Geometry, MediaInfo, Unusable
from .video import frame_count

_IN_STEP = 0.002  # relative. 23.976 frames a second may pass for 24, and 25 may not.
_SHOWN_NAMES = 3


def why_no_sound(cut: Cut, geometry: Geometry) -> str:
    """A clause, if the model hears soundtracks and this clip's cannot go with it."""
    assert cut.clip
    if not cut.item.rules.sound.soundtracks:
        return "its ai-toolkit dataset does not set do_audio"
    # A model that is told each clip's rate sees it at its true speed, however the frames were chosen.
    if geometry.fps and not math.isclose(cut.clip.fps, geometry.fps, rel_tol=_IN_STEP):
        return (
            f"frames that are taken at {cut.clip.fps:.4g} a second and shown at the model's {geometry.fps:g} "
            "would be out of step with it"
        )
    if cut.span[1] > limits.SOUND_SECONDS:
        return f"its clip spans more than the limit of {limits.SOUND_SECONDS} seconds"
    return ""


def has_soundtrack(cut: Cut) -> bool:
    """Whether there is sound that could go with this cut, used or not."""
    return cut.frames > 1 and (cut.media.has_sound or cut.item.soundtrack is not None)


def sound_notes(cuts: Sequence[Cut], geometry: Geometry) -> list[str]:
    """What is said once for a whole dataset."""
    if geometry.sound == "none" and any(map(has_soundtrack, cuts)):
        return [
            "The clips' sound is not used. "
            "LTX-2 and MiniMax H3 learn it once `audio_vae` is connected on Encode Dataset."
        ]
    mute = list(dict.fromkeys(cut.item.name for cut in cuts if cut.frames > 1 and not has_soundtrack(cut)))
    if geometry.sound == "soundtracks" and mute:
        return [f"These have no soundtrack, so only their frames are learnt: {first_names(mute, _SHOWN_NAMES)}."]
    return []


def with_control_video(cuts: Sequence[Cut], control: MediaInfo) -> tuple[list[Cut], list[str]]:
    """Those of one item's cuts that the control video is long enough for, and warnings. Raises Unusable."""
    item = cuts[0].item
    media = cuts[0].media
    assert item.control_video
    name = f"{item.control_video.parent.name}/{item.control_video.name}"
    if not same_aspect(control.size, media.size):
        sizes = [f"{width}x{height}" for width, height in (control.size, media.size)]
        raise Unusable(f"its control video {name} has another aspect ratio: {sizes[0]}, and not {sizes[1]}")

    covered = [cut for cut in cuts if _lasts_for(control, cut)]
    too_short = f"its control video {name} ends early, after {control.seconds:.2f} of {media.seconds:.2f} seconds"
    if not covered:
        raise Unusable(too_short)
    warnings = []
    if len(covered) < len(cuts):
        warnings.append(f"{item.name}: {len(cuts) - len(covered)} of its clips cannot be used, since {too_short}.")
    has_same_count = frame_count(control.seconds, control.fps) == frame_count(media.seconds, media.fps)
    if has_same_count and abs(control.seconds - media.seconds) > 1 / media.fps:
        warnings.append(
            f"{item.name} has as many frames as {name}, but at {media.fps:.4g} a second and not {control.fps:.4g}. "
            "Frames are paired by their times. If they belong together one by one, save both at one rate."
        )
    return [
        replace(cut, control_video=Crop(control.digest, cut.crop.box, cut.crop.size), control_media=control)
        for cut in covered
    ], warnings


def _lasts_for(control: MediaInfo, cut: Cut) -> bool:
    """With a tenth of a frame to spare for rounded timestamps."""
    assert cut.clip
    last_frame_time = (cut.clip.end - 1) / cut.clip.fps
    return last_frame_time < control.seconds - 0.1 / control.fps
