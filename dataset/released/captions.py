"""The texts that release 0.1.0 made of a caption. It took only Latin letters and digits for parts of a word."""

import re
from random import Random

from ..captions.lines import normalise
from ..items import Item

_TAG_ORDERS = 4
_SHUFFLES = 16


def training_captions(item: Item) -> list[str]:
    caption = _full_caption(item)
    if not item.options.shuffle_tags:
        return [caption]
    tags = [tag.strip() for tag in caption.split(",") if tag.strip()]
    trigger_was_added = any(caption.endswith(f", {written}") for written in item.captions)
    keep = item.options.keep_tags + trigger_was_added
    rng = Random(caption)
    orders = [tags] + [tags[:keep] + rng.sample(tags[keep:], len(tags[keep:])) for _ in range(_SHUFFLES)]
    return list(dict.fromkeys(map(", ".join, orders)))[:_TAG_ORDERS]


def class_caption(item: Item) -> str | None:
    class_words = normalise(item.options.class_words)
    if not (normalise(item.options.trigger) and class_words and item.options.role == "train"):
        return None
    pattern = f"{_pattern(item.options.trigger)}( {_pattern(class_words)})?"
    return re.sub(pattern, lambda _: class_words, _full_caption(item), flags=re.IGNORECASE)


def _full_caption(item: Item) -> str:
    trigger = normalise(item.options.trigger)
    caption = item.captions[0] if item.captions else normalise(item.options.class_words)
    if "[trigger]" in caption:
        return normalise(caption.replace("[trigger]", trigger))
    if not trigger or re.search(_pattern(trigger), caption, re.IGNORECASE):
        return caption
    return f"{trigger}{', ' if item.captions else ' '}{caption}".strip()


def _pattern(words: str) -> str:
    escaped = re.escape(normalise(words)).replace(r"\(", r"\\?\(").replace(r"\)", r"\\?\)")
    return rf"(?<![a-z0-9]){escaped}(?![a-z0-9])"
