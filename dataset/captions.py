"""From a caption as it was written to the texts that are encoded: trigger word, class words and tag shuffling."""

import re
import unicodedata
from random import Random

from . import limits
from .items import Item

# The tag orders of one caption. Each is encoded and cached, so that training does not need the text encoder.
MAX_TAG_ORDERS = 4
_SHUFFLES = 4 * MAX_TAG_ORDERS  # more than are kept, because shuffling a few tags often repeats an order
_PLACEHOLDER = "[trigger]"  # as in ai-toolkit's captions


def normalise(text: str) -> str:
    """One line with single spaces and composed accents, without byte-order marks or DOS end-of-file marks."""
    text = unicodedata.normalize("NFC", text)
    text = text.replace("\ufeff", "").replace("\x1a", "")
    return " ".join(text.split())


def trigger_pattern(trigger: str) -> str:
    """A regular expression for the trigger as a whole word, to be used with re.IGNORECASE."""
    pattern = re.escape(normalise(trigger))
    # A prompt escapes its brackets, so allow a backslash before each.
    pattern = pattern.replace(r"\(", r"\\?\(").replace(r"\)", r"\\?\)")
    # Not \b: Chinese and Japanese have no spaces, so only Latin letters and digits continue a word.
    return rf"(?<![a-z0-9]){pattern}(?![a-z0-9])"


def full_caption(item: Item) -> str:
    """The item's caption, or else its class words, with the trigger put in front unless it is already there."""
    if len(item.caption) > limits.CAPTION_BYTES:
        raise ValueError(f"The caption of {item.name} is longer than the limit of {limits.CAPTION_BYTES:,} characters.")
    trigger = normalise(item.options.trigger)
    caption = normalise(item.caption)
    if caption:
        separator = ", "  # "ohwx, a man outdoors"
    else:
        caption = normalise(item.options.class_words)
        separator = " "  # "ohwx man"

    if _PLACEHOLDER in caption:
        return normalise(caption.replace(_PLACEHOLDER, trigger))
    if not trigger or re.search(trigger_pattern(trigger), caption, re.IGNORECASE):
        return caption
    return f"{trigger}{separator}{caption}".strip()


def class_caption(item: Item) -> str | None:
    """The caption with the class words in place of the trigger, for prior preservation.

    None unless the item is trained on and has both a trigger and class words.
    """
    trigger = normalise(item.options.trigger)
    class_words = normalise(item.options.class_words)
    if not (trigger and class_words and item.options.role == "train"):
        return None
    # "ohwx man" becomes "man", and not "man man".
    pattern = f"{trigger_pattern(trigger)}( {trigger_pattern(class_words)})?"
    # A function, so that a backslash in the class words is not read as an escape.
    return re.sub(pattern, lambda _: class_words, full_caption(item), flags=re.IGNORECASE)


def training_captions(item: Item) -> list[str]:
    """The full caption and, with `shuffle_tags`, some other orders of its tags. No two are the same."""
    caption = full_caption(item)
    if not item.options.shuffle_tags:
        return [caption]

    tags = [tag.strip() for tag in caption.split(",") if tag.strip()]
    keep = item.options.keep_tags
    trigger_was_added = item.caption and caption.endswith(f", {normalise(item.caption)}")
    if trigger_was_added:
        keep += 1
    fixed = tags[:keep]
    movable = tags[keep:]

    rng = Random(caption)  # the same orders every time, so that they are found in the cache
    orders = [", ".join(tags)]
    for _ in range(_SHUFFLES):
        orders.append(", ".join(fixed + rng.sample(movable, len(movable))))
    return list(dict.fromkeys(orders))[:MAX_TAG_ORDERS]
