"""Decodes cuts into pixels and sound: the picture or the clip's frames, the mask, the controls and the waveform."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image, ImageChops

from ..given import Sound
from ..prefetch import THREADS, prefetch, run_ahead
from . import pictures
from .buckets import WHOLE_PICTURE
from .cuts import Cut, Unusable, describe_error
from .filters import Display
from .frames import ControlReader, decode_clips
from .sounds import SoundReader

_SMALL_CROP = 0.05  # of a picture's area
_UNCROPPED_SIZE = (64, 64)


@dataclass(frozen=True)
class Decoded:
    frames: list[Image.Image]  # RGB, at the bucket's size. A picture is one frame, and an audio file none.
    mask: Image.Image | None  # greyscale, at the bucket's size. White counts in the loss.
    controls: list[Image.Image]  # RGB, each at the size of its own crop
    uncropped: Image.Image | None = None  # a small view of the whole picture, if the crop leaves much out
    sound: Sound | None = None
    sound_fault: str = ""  # why a clip that was to have sound has none, such as "is silent"
    control_video: list[Image.Image] | None = None  # one for each of `frames`, at its size

    def mirrored(self) -> "Decoded":
        """Left and right are swapped in the sound too."""
        return Decoded(
            frames=list(map(pictures.mirror, self.frames)),
            mask=pictures.mirror(self.mask) if self.mask is not None else None,
            controls=list(map(pictures.mirror, self.controls)),
            sound=Sound(self.sound.waveform.flip(0), self.sound.rate) if self.sound else None,
            sound_fault=self.sound_fault,
            control_video=list(map(pictures.mirror, self.control_video)) if self.control_video else None,
        )


type Result = tuple[Cut, Decoded | Unusable]


def decode_cuts(cuts: Sequence[Cut]) -> Generator[Result, None, None]:
    """Every cut once, decoded in the background: the pictures in their order, then each file's clips or excerpts.

    A failure is given and not raised, so that one damaged file does not end the rest.
    """
    yield from prefetch(_decode_picture, [cut for cut in cuts if not (cut.clip or cut.excerpt)], THREADS)
    # One thread is enough for clips, which are large, and FFmpeg has threads of its own.
    yield from run_ahead(_decode_videos([cut for cut in cuts if cut.clip]))
    yield from run_ahead(_decode_audio_files([cut for cut in cuts if cut.excerpt]))


def decode_controls(cut: Cut) -> list[Image.Image]:
    background = cut.item.rules.framing.control_background
    crops = zip(cut.item.controls, cut.controls, strict=True)
    return [pictures.decode(path, crop.box, crop.size, background)[0] for path, crop in crops]


def _decode_picture(cut: Cut) -> Result:
    try:
        picture, alpha = pictures.decode(cut.item.source, cut.crop.box, cut.crop.size)
        uncropped = None
        if cut.crop.share_lost > _SMALL_CROP:
            uncropped, _ = pictures.decode(cut.item.source, WHOLE_PICTURE, _UNCROPPED_SIZE)
        return cut, _with_companions(cut, [picture], alpha, uncropped)
    except Exception as error:  # decoders raise all kinds
        return cut, _failure(error)


def _decode_videos(cuts: Sequence[Cut]) -> Generator[Result, None, None]:
    display = Display()
    for of_one_file in _by_files(cuts):
        yield from _decode_video(of_one_file, display)


def _by_files(cuts: Sequence[Cut]) -> list[list[Cut]]:
    """Groups of cuts that are decoded from the same bytes."""
    groups = defaultdict(list)
    for cut in cuts:
        groups[cut.crop.file_digest, cut.soundtrack_digest, cut.control_media].append(cut)
    return list(groups.values())


def _decode_video(cuts: Sequence[Cut], display: Display) -> Iterator[Result]:
    path = cuts[0].item.source
    assert isinstance(path, Path)
    missing = dict.fromkeys(cuts)
    failure = Unusable("it ends early")
    try:
        with (
            closing(decode_clips(path, cuts, display)) as clips,
            closing(SoundReader([cut for cut in cuts if cut.has_sound])) as sounds,
            closing(ControlReader([cut for cut in cuts if cut.control_video], display)) as controls,
        ):
            for cut, frames in clips:
                result = _with_tracks(cut, frames, sounds, controls)
                del missing[cut]
                yield cut, result
    except Exception as error:  # decoders raise all kinds
        failure = _failure(error)
    for cut in missing:
        yield cut, failure


def _with_tracks(
    cut: Cut, frames: list[Image.Image], sounds: SoundReader, controls: ControlReader
) -> Decoded | Unusable:
    """A clip is trained on without its sound, but not without its control video."""
    control_video = controls.read(cut) if cut.control_video else None
    sound = None
    sound_fault = ""
    if cut.has_sound:
        try:
            sound = sounds.read(cut)
        except Unusable as fault:
            sound_fault = str(fault)
    decoded = _with_companions(cut, frames, alpha=None)
    if isinstance(decoded, Unusable):
        return decoded
    return replace(decoded, sound=sound, sound_fault=sound_fault, control_video=control_video)


def _decode_audio_files(cuts: Sequence[Cut]) -> Generator[Result, None, None]:
    for of_one_file in _by_files(cuts):
        with closing(SoundReader(of_one_file)) as sounds:
            for cut in sorted(of_one_file, key=lambda cut: sum(cut.span)):
                yield cut, _decode_excerpt(cut, sounds)


def _decode_excerpt(cut: Cut, sounds: SoundReader) -> Decoded | Unusable:
    try:
        return Decoded([], None, [], sound=sounds.read(cut))
    except Unusable as fault:
        is_whole = cut.span[1] == cut.media.seconds
        return Unusable(f"it {fault}" if is_whole else f"the part that is taken {fault}")


def _failure(error: Exception) -> Unusable:
    if isinstance(error, MemoryError):  # not the file's fault
        raise error
    return Unusable(describe_error(error))


def _with_companions(
    cut: Cut, frames: list[Image.Image], alpha: Image.Image | None, uncropped: Image.Image | None = None
) -> Decoded | Unusable:
    mask = decode_mask(cut, alpha)
    if mask is not None and mask.getbbox() is None:
        return Unusable("its mask hides all of it")
    return Decoded(frames, mask, decode_controls(cut), uncropped)


def decode_mask(cut: Cut, alpha: Image.Image | None) -> Image.Image | None:
    """The mask file, the alpha channel if `alpha_mask` is on, or the product of the two."""
    rules = cut.item.rules.masks
    mask = alpha if cut.item.options.alpha_mask else None
    if cut.item.mask is not None:
        from_file = pictures.decode_mask(cut.item.mask, cut.crop.box, cut.crop.size, rules.red_only)
        mask = from_file if mask is None else ImageChops.multiply(mask, from_file)
    if mask is None:
        return None
    if rules.invert:
        mask = ImageChops.invert(mask)
    return mask.point([round(255 * rules.floor + value * (1 - rules.floor)) for value in range(256)])
