"""Says in words what is now read differently."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from ..data import Data, Example
from ..health.report import bucket_name
from ..items import first_names
from ..media.cuts import Cut

_SHOWN_NAMES = 3
_SHOWN_CHARACTERS = 80

type _Examples = Sequence[Example]  # of one file


def describe_changes(old: Data, new: Data) -> list[str]:
    """A sentence for each kind of change, with its first few files."""
    before = _by_name(old)
    after = _by_name(new)
    lines = []
    for title, names in (
        ("No longer trained on", [name for name in before if name not in after]),
        ("Now trained on", [name for name in after if name not in before]),
    ):
        if names:
            lines.append(f"{title}: {_some(names)}.")

    shared = [name for name in after if name in before]
    explained: set[str] = set()
    for title, describe in _ASPECTS.items():
        by_change = defaultdict(list)
        for name in shared:
            if describe(before[name]) != describe(after[name]):
                by_change[describe(before[name]), describe(after[name])].append(name)
        changes = [f"{title}, from {was} to {now}: {_some(names)}." for (was, now), names in by_change.items()]
        lines += changes[:_SHOWN_NAMES]
        if len(changes) > _SHOWN_NAMES:
            others = [name for names in list(by_change.values())[_SHOWN_NAMES:] for name in names]
            lines.append(f"{title}, in other ways: {_some(others)}.")
        if describe in (_sizes, _mask, _controls, _inputs):
            explained.update(*by_change.values())

    def differing(keys: Callable[[Example], object]) -> list[str]:
        return [name for name in shared if keys(before[name][0]) != keys(after[name][0])]

    reworded = [name for name in differing(_text_keys) if _caption(before[name]) == _caption(after[name])]
    if reworded:
        lines.append(f"The other forms of the caption, or the class caption: {_some(reworded)}.")
    videos = [name for name in shared if _cuts(after[name])[0].clip]
    if videos:
        lines.append(f"Videos are decoded as a player shows them, in colour and in timing: {_some(videos)}.")
    explained.update(videos)
    redrawn = [name for name in differing(_visual_keys) if name not in explained]
    if redrawn:
        lines.append(f"The crop, or how the mask or the controls are read: {_some(redrawn)}.")
    return lines


def _by_name(data: Data) -> dict[str, list[Example]]:
    examples = defaultdict(list)
    for example in data.examples:
        if example.cut:
            examples[example.name].append(example)
    return examples


def _some(names: Sequence[str]) -> str:
    return first_names(names, _SHOWN_NAMES)


def _cuts(examples: _Examples) -> list[Cut]:
    return [example.cut for example in examples if example.cut]


def _text_keys(example: Example) -> object:
    variant = example.variants[0]
    return [text.key for text in (*variant.texts, variant.class_text) if text]


def _visual_keys(example: Example) -> object:
    return [variant.visual.key for variant in example.variants]


def _caption(examples: _Examples) -> str:
    caption = examples[0].caption
    return f'"{caption[:_SHOWN_CHARACTERS]}..."' if len(caption) > _SHOWN_CHARACTERS else f'"{caption}"'


def _sizes(examples: _Examples) -> str:
    cuts = _cuts(examples)
    sizes = " and ".join(dict.fromkeys(bucket_name(cut.bucket) for cut in cuts))
    first_clip = cuts[0].clip
    return f"{len(cuts)} x {sizes} at {first_clip.fps:.4g} fps" if first_clip else sizes


def _mask(examples: _Examples) -> str:
    mask = _cuts(examples)[0].item.mask
    return _file(mask) if mask else "none"


def _controls(examples: _Examples) -> str:
    return " + ".join(map(_file, _cuts(examples)[0].item.controls)) or "none"


def _inputs(examples: _Examples) -> str:
    return " and ".join(sorted(examples[0].inputs)) or "nothing"


def _file(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


_ASPECTS: dict[str, Callable[[_Examples], object]] = {
    "The role": lambda examples: examples[0].role,
    "Repeats": lambda examples: examples[0].repeats,
    "Caption dropout": lambda examples: f"{examples[0].caption_dropout:.0%}",
    "The caption": _caption,
    "Size and clips": _sizes,
    "The mask": _mask,
    "Control pictures": _controls,
    "What the model gets besides the caption": _inputs,
}
