"""Shuffles and drops a caption's tags."""

from dataclasses import dataclass
from random import Random

from ..rules import CaptionRules, TagDropout


@dataclass(frozen=True)
class Tags:
    """A caption's tags. Only those in the middle are shuffled and dropped."""

    first: list[str]
    middle: list[str]
    last: list[str]
    rules: CaptionRules

    @classmethod
    def of(cls, caption: str, keep: int, rules: CaptionRules) -> "Tags":
        def split(text: str) -> list[str]:
            return [tag.strip() for tag in text.split(rules.separator) if tag.strip()]

        if rules.keep_separator and rules.keep_separator in caption:
            first, _, rest = caption.partition(rules.keep_separator)
            middle, _, last = rest.partition(rules.keep_separator)
            return cls(split(first), split(middle), split(last), rules)
        tags = split(caption)
        return cls(tags[:keep], tags[keep:], [], rules)

    def as_written(self) -> str:
        return self.rules.joiner.join(self.first + self.middle + self.last)

    def draw(self, rng: Random, shuffle: bool) -> str:
        first = self.first
        middle = _survivors(self.middle, self.rules.dropout, rng)
        if self.rules.shuffle_kept_tags:
            middle = first + middle
            first = []
        if shuffle:
            middle = rng.sample(middle, len(middle))
        return self.rules.joiner.join(first + middle + self.last)


def _survivors(tags: list[str], dropout: TagDropout, rng: Random) -> list[str]:
    if not dropout.rate:
        return tags
    shared_draw = rng.random()
    survivors = []
    for position, tag in enumerate(tags, 1):
        draw = shared_draw if dropout.way == "together" else rng.random()
        rate = dropout.rate * position / len(tags) if dropout.way == "weighted" else dropout.rate
        is_protected = tag in dropout.never or (dropout.only is not None and tag not in dropout.only)
        if is_protected or draw >= rate:
            survivors.append(tag)
    return survivors
