"""From a caption as it was written to the texts that are encoded."""

import re
import unicodedata
from random import Random

from . import limits
from .items import Item

WORDINGS = 4  # of a shuffled caption. Each is encoded and cached, so the text encoder is not needed in training.


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\x1a", "").split())


def trigger_pattern(trigger: str) -> str:
    """Only Latin letters and digits join into words, since Chinese and Japanese have no spaces."""
    words = re.sub(r"\\[()]", lambda bracket: r"\\?" + bracket[0], re.escape(tidy(trigger)))  # a prompt escapes them
    return rf"(?<![a-z0-9]){words}(?![a-z0-9])"


def full_caption(item: Item) -> str:
    if len(item.caption) > limits.CAPTION_BYTES:
        raise ValueError(f"The caption of {item.name} is longer than the limit of {limits.CAPTION_BYTES:,} characters.")
    trigger, caption = tidy(item.options.trigger), tidy(item.caption)
    separator = ", " if caption else " "  # "ohwx, a man outdoors", but "ohwx man"
    caption = caption or tidy(item.options.class_words)
    if "[trigger]" in caption:  # ai-toolkit's placeholder
        return tidy(caption.replace("[trigger]", trigger))
    if not trigger or re.search(trigger_pattern(trigger), caption, re.IGNORECASE):
        return caption
    return f"{trigger}{separator}{caption}".strip()


def class_caption(item: Item) -> str | None:
    """The caption with the class words in place of the trigger."""
    trigger, words = tidy(item.options.trigger), tidy(item.options.class_words)
    if not (trigger and words and item.options.role == "train"):
        return None
    pattern = f"{trigger_pattern(trigger)}( {trigger_pattern(words)})?"
    return re.sub(pattern, lambda _: words, full_caption(item), flags=re.IGNORECASE)


def wordings(item: Item) -> list[str]:
    """The caption, and with `shuffle_tags` some other orders of it that depend on the caption alone."""
    caption = full_caption(item)
    if not item.options.shuffle_tags:
        return [caption]
    tags = [tag.strip() for tag in caption.split(",") if tag.strip()]
    added = bool(item.caption) and caption.endswith(f", {tidy(item.caption)}")  # the trigger stays in front as well
    kept = item.options.keep_tags + added
    rng, rest = Random(caption), tags[kept:]
    orders = [", ".join(tags[:kept] + rng.sample(rest, len(rest))) for _ in range(4 * WORDINGS)]
    return list(dict.fromkeys([", ".join(tags), *orders]))[:WORDINGS]
