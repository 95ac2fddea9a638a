"""Lists what has to be encoded for each cut, with the cache key of every part."""

from dataclasses import dataclass

from .cache import key_of
from .captions import class_caption, training_captions
from .encoders import Encoders
from .keys import controls_identity, visual_key
from .media.cuts import Cut


@dataclass(frozen=True, slots=True)
class Caption:
    text: str
    key: str  # of its embedding in the cache


@dataclass(frozen=True, slots=True)
class EncodeJob:
    """A cut, flipped or not, with its captions. Once encoded, it becomes a `Variant`."""

    cut: Cut
    flip: bool
    visual_key: str
    captions: tuple[Caption, ...]  # one for each order of the tags
    empty_caption: Caption | None  # for caption dropout
    class_caption: Caption | None  # for prior preservation

    @property
    def all_captions(self) -> list[Caption]:
        captions = (*self.captions, self.empty_caption, self.class_caption)
        return [caption for caption in captions if caption is not None]


def jobs_for(cut: Cut, encoders: Encoders) -> list[EncodeJob]:
    """A job for the cut as it is, and a second for its mirror image if `flip` is on."""
    options = cut.item.options
    jobs = [_job(cut, encoders, flip=False)]
    if options.flip and options.role != "validation":
        jobs.append(_job(cut, encoders, flip=True))
    return jobs


def _job(cut: Cut, encoders: Encoders, flip: bool) -> EncodeJob:
    encoder_identity = encoders.visual_identity(bool(cut.controls), cut.gives_first_frame)
    controls = controls_identity(cut, flip)

    def with_key(text: str) -> Caption:
        return Caption(text, key_of(encoders.text_identity(text, controls)))

    class_text = class_caption(cut.item)
    return EncodeJob(
        cut=cut,
        flip=flip,
        visual_key=visual_key(encoder_identity, cut, flip),
        captions=tuple(map(with_key, training_captions(cut.item))),
        empty_caption=with_key("") if cut.item.options.caption_dropout else None,
        class_caption=with_key(class_text) if class_text is not None else None,
    )
