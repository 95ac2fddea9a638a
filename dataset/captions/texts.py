"""The texts that an item is trained on. All are encoded beforehand, and each step draws one of them."""

import math
from dataclasses import replace
from itertools import cycle, islice
from random import Random

from .. import limits
from ..items import Item
from ..rules import CaptionRules, TagDropout
from . import wildcards
from .lines import normalise
from .tags import Tags
from .triggers import compile_with_words, word_pattern

_DRAWS = 8  # of a caption whose tags are dropped
_SHUFFLES_PER_ORDER = 4  # shuffling a few tags often repeats an order


def full_caption(item: Item) -> str:
    """The item's first caption, or else its class words, with the trigger and all its tags in their order."""
    text = _expansions(_written(item)[0], item)[0]
    keep_separator = item.rules.captions.keep_separator
    if keep_separator and keep_separator in text and _tags_vary(text, item):
        text = _tags(text, item).as_written()
    return _finished(text, item)


def class_caption(item: Item) -> str | None:
    """The caption with the class words in place of the trigger, for prior preservation.

    None unless the item is trained on and has both a trigger and class words.
    """
    trigger = normalise(item.options.trigger)
    class_words = normalise(item.options.class_words)
    if not (trigger and class_words and item.options.role == "train"):
        return None
    # "ohwx man" becomes "man", and not "man man".
    pattern = compile_with_words(f"{word_pattern(trigger).pattern}( {word_pattern(class_words).pattern})?")
    # A function, so that a backslash in the class words is not read as an escape.
    return pattern.sub(lambda _: class_words, full_caption(item))


def training_captions(item: Item) -> list[str]:
    """Texts to draw from evenly. One is repeated where that gives each of the item's captions an equal share."""
    forms_by_caption = [_forms(caption, item) for caption in _written(item)]
    share = max(map(len, forms_by_caption))
    texts = [text for forms in forms_by_caption for text in islice(cycle(forms), share)]
    if len(texts) > limits.TEXTS:
        raise ValueError(f"{item.name} has {len(texts):,} forms of its captions, over the limit of {limits.TEXTS:,}.")
    return texts


def _written(item: Item) -> list[str]:
    return list(item.captions) or [normalise(item.options.class_words)]


def _forms(caption: str, item: Item) -> list[str]:
    """What one caption becomes through wildcards, shuffling and tag dropout."""
    texts = _expansions(caption, item)
    if _tags_vary(caption, item):
        rng = Random(_finished(caption, item))  # the same draws every time, so that they are found in the cache
        if len(texts) == 1 and not _tag_rules(item).dropout.rate:
            texts = _distinct_orders(_tags(texts[0], item), rng)
        else:
            rounds = math.ceil(_DRAWS / len(texts))
            texts = [_tags(text, item).draw(rng, item.options.shuffle_tags) for text in texts * rounds]
    return [_finished(text, item) for text in texts]


def _expansions(caption: str, item: Item) -> list[str]:
    rules = item.rules.captions
    text = f"{rules.prefix}{caption}{rules.suffix}"
    if not rules.wildcards:
        return [text]
    try:
        return wildcards.expand(text)
    except ValueError as error:
        raise ValueError(f"In the caption of {item.name}, {error}.") from None


def _tags_vary(caption: str, item: Item) -> bool:
    """kohya leaves a caption of several lines as it is."""
    rules = _tag_rules(item)
    if rules.block_separator and "\n" in caption:
        return False
    return item.options.shuffle_tags or rules.dropout.rate > 0


def _tags(text: str, item: Item) -> Tags:
    return Tags.of(text, item.options.keep_tags, _tag_rules(item))


def _tag_rules(item: Item) -> CaptionRules:
    """A settings file's own tag dropout wins over Load Dataset's."""
    rules = item.rules.captions
    if rules.dropout.rate or not item.options.tag_dropout:
        return rules
    return replace(rules, dropout=TagDropout(item.options.tag_dropout))


def _distinct_orders(tags: Tags, rng: Random) -> list[str]:
    """The order as it is written, and some others."""
    count = tags.rules.orders
    orders = [tags.as_written()]
    orders += [tags.draw(rng, shuffle=True) for _ in range(_SHUFFLES_PER_ORDER * count)]
    return list(dict.fromkeys(orders))[:count]


def _finished(text: str, item: Item) -> str:
    """With the trigger in place of its placeholder, or else in front unless it is already there."""
    rules = item.rules.captions
    if rules.group_separator:
        text = text.replace(rules.group_separator, rules.separator)
    text = rules.final_prefix + text

    trigger = normalise(item.options.trigger)
    for placeholder in rules.placeholders:
        if placeholder in text:
            text = text.replace(placeholder, trigger)
    text = text.strip() if "\n" in text else normalise(text)
    if not trigger or word_pattern(trigger).search(text):
        return text
    if not text:
        return trigger
    separator = rules.after_trigger if item.captions else " "  # "ohwx, a man outdoors", but "ohwx man"
    return f"{trigger}{separator}{text}"
