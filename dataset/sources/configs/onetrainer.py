"""OneTrainer's concepts: a concepts.json, or a training configuration that holds them."""

from dataclasses import replace
from typing import Literal

from ...items import Item
from ...rules import CaptionRules, Framing, Rules, TagDropout
from ..folders import scan_folder
from ..layout import BARE
from .section import Section, side_of_square

_DEFAULTS = {"caption_dropout": 0, "caption_lines": "each", "upscale": True}
_ROLES = {"STANDARD": {}, "VALIDATION": {"role": "validation"}}
_DROPOUT_WAYS: dict[str, Literal["each", "weighted", "together"]] = {
    "FULL": "together",
    "RANDOM": "each",
    "RANDOM WEIGHTED": "weighted",
}
_CHANGES = ("rotate", "brightness", "contrast", "saturation", "hue")
_REFUSED_FOR_PICTURES = dict.fromkeys(
    [
        *(f"enable_{how}_{change}" for how in ("random", "fixed") for change in _CHANGES),
        *("enable_fixed_flip", "enable_random_circular_mask_shrink", "enable_random_mask_rotate_crop"),
    ]
)
_STRENGTHS = ("random_rotate_max_angle", *(f"random_{change}_max_strength" for change in _CHANGES))
_VERSION = "__version"


def read(document: Section) -> list[Item]:
    concepts = document.sections("concepts")
    if not concepts:
        raise document.error("it holds no concepts. Choose the file in OneTrainer's training_concepts folder.")
    if len(document.keys) > 1:
        document.note(
            "only its concepts, and whether they use masks and controls, are read. Set the rest on the nodes."
        )
    enabled = [concept for concept in concepts if concept.take("enabled", bool, True)]
    if len(enabled) < len(concepts):
        document.note(f"concepts that are not enabled are left out: {len(concepts) - len(enabled)}.")
    return [item for concept in enabled for item in _read_concept(concept, document)]


def _read_concept(concept: Section, document: Section) -> list[Item]:
    image = concept.section("image")
    text = concept.section("text")
    # The variations say how many random draws it caches.
    concept.pass_over((_VERSION, "name", "seed", "image_variations", "text_variations", "concept_stats"))
    concept.refuse({"loss_weight": 1, "balancing_strategy": "REPEATS"})
    image.pass_over((_VERSION, *_STRENGTHS))
    image.refuse(_REFUSED_FOR_PICTURES)
    text.pass_over((_VERSION, "caps_randomize_mode", "caps_randomize_probability"))
    text.refuse({"caps_randomize_enable": False, "caps_randomize_lowercase": False})

    folder = concept.take_folder("path")
    old_repeats = concept.take_repeats("repeats")  # its earlier name
    repeats = concept.take_repeats("balancing", old_repeats)
    given = _role(concept) | _resolution(image)
    given |= image.take_options({"enable_random_flip": "flip"})
    given |= text.take_options({"enable_tag_shuffling": "shuffle_tags", "keep_tags_count": "keep_tags"})

    source = text.take("prompt_source", str, "sample")
    if source not in ("sample", "concept", "filename"):
        raise text.error(f"prompt_source should be sample, concept or filename, not {source!r}.")
    text.pass_over(["prompt_path"])
    delimiter = text.take_separator("tag_delimiter", ",")
    captions = CaptionRules(separator=delimiter, joiner=f"{delimiter} ", dropout=_tag_dropout(text, delimiter))
    layout = replace(
        BARE,
        reader="OneTrainer",
        rules=Rules(captions, Framing(jitter=image.take("enable_crop_jitter", bool, True))),
        subfolders=concept.take("include_subdirectories", bool, False),
        shared_caption=text.take_file("prompt_path") if source == "concept" else None,
        name_as_caption=source == "filename",
        mask_labels=document.take("masked_training", bool, True),
        control_labels=document.take("custom_conditioning_image", bool, True),
        controls=concept.layout.controls,
    )
    for section in (concept, image, text):
        section.finish()
    if folder is None or (source == "concept" and layout.shared_caption is None):
        raise concept.error(f"a concept has no {'prompt_path' if folder else 'path'}.")

    items = scan_folder(folder, concept.options(_DEFAULTS, given, repeats), layout, concept.ledger)
    concept.warn_if_empty(items, folder)
    return items


def _role(concept: Section) -> dict[str, object]:
    was_validation = concept.take("validation_concept", bool, False)  # its earlier name
    kind = concept.take("type", str, "VALIDATION" if was_validation else "STANDARD")
    if kind not in _ROLES:
        raise concept.unsupported(f"type = {kind!r}")
    return dict(_ROLES[kind])


def _resolution(image: Section) -> dict[str, object]:
    written = image.take("resolution_override", str, "512").strip()
    if not image.take("enable_resolution_override", bool, False):
        return {}
    if not (written.isdecimal() and len(written) < 10):  # a list, of which it draws one, or a fixed 512x768
        raise image.unsupported(f"resolution_override = {written[:40]!r}, which is not one number,")
    return {"resolution": side_of_square(image.check_size("resolution_override", int(written)))}


def _tag_dropout(text: Section, delimiter: str) -> TagDropout:
    rate = text.take_share("tag_dropout_probability")
    mode = text.take("tag_dropout_mode", str, "FULL")
    list_mode = text.take("tag_dropout_special_tags_mode", str, "NONE")
    written = text.take("tag_dropout_special_tags", str, "")
    is_regex = text.take("tag_dropout_special_tags_regex", bool, False)
    if not (text.take("tag_dropout_enable", bool, False) and rate):
        return TagDropout()
    if mode not in _DROPOUT_WAYS:
        raise text.unsupported(f"tag_dropout_mode = {mode!r}")
    if list_mode != "NONE" and (is_regex or written.endswith((".txt", ".csv"))):
        raise text.unsupported("tag_dropout_special_tags as a file or a regular expression")

    special = frozenset(tag.strip() for tag in written.split(delimiter))
    never = special if list_mode == "WHITELIST" else frozenset[str]()
    return TagDropout(rate, _DROPOUT_WAYS[mode], never, only=special if list_mode == "BLACKLIST" else None)
