"""Lists what has to be encoded for each cut, with the cache key of every part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .cache import key_of
from .captions.texts import class_caption, training_captions
from .data import EncodedPrompt, Stored, Variant
from .encoders import Identities
from .given import Input
from .inputs import spell_seen
from .keys import visual_key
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
    inputs: frozenset[Input]  # that the model gets
    text_sees: frozenset[Input]
    visual_key: str
    captions: tuple[Caption, ...]  # that a step draws from
    empty_caption: Caption  # for caption dropout, and for a loss that preserves guidance
    class_caption: Caption | None  # for prior preservation

    @property
    def all_captions(self) -> list[Caption]:
        captions = (*self.captions, self.empty_caption, self.class_caption)
        return [caption for caption in captions if caption is not None]

    def keys_with(self, identities: Identities) -> tuple[object, ...]:
        """What would name its latent and the captions that a step draws from, with other encoders."""
        seen = spell_seen(self.cut, self.flip, self.text_sees)
        captions = [identities.text(caption.text, seen) for caption in self.captions]
        return visual_key(identities.visual(self.inputs), self.cut, self.flip), captions

    def variant(self, visual: Stored, encoded: Callable[[Caption], EncodedPrompt]) -> Variant:
        return Variant(
            visual=visual,
            texts=tuple(map(encoded, self.captions)),
            no_text=encoded(self.empty_caption) if self.cut.item.options.caption_dropout else None,
            class_text=encoded(self.class_caption) if self.class_caption else None,
            unconditional=encoded(self.empty_caption),
        )


def jobs_for(cut: Cut, identities: Identities) -> list[EncodeJob]:
    """A job for the cut as it is, and a second for its mirror image if `flip` is on."""
    return jobs_with(cut, training_captions(cut.item), class_caption(cut.item), identities)


def jobs_with(cut: Cut, texts: Sequence[str], class_text: str | None, identities: Identities) -> list[EncodeJob]:
    options = cut.item.options
    inputs = identities.inputs(cut)
    text_sees = identities.text_sees(inputs)
    encoder_identity = identities.visual(inputs)

    def job(flip: bool) -> EncodeJob:
        seen = spell_seen(cut, flip, text_sees)

        def with_key(text: str) -> Caption:
            return Caption(text, key_of(identities.text(text, seen)))

        return EncodeJob(
            cut=cut,
            flip=flip,
            inputs=inputs,
            text_sees=text_sees,
            visual_key=visual_key(encoder_identity, cut, flip),
            captions=tuple(map(with_key, texts)),
            empty_caption=with_key(""),
            class_caption=with_key(class_text) if class_text is not None else None,
        )

    is_flipped = options.flip and options.role != "validation" and cut.can_flip
    return [job(False), job(True)] if is_flipped else [job(False)]
