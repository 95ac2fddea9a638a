"""What is likely to make the adapter worse, as lines for the report."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from ..captions.texts import training_captions
from ..items import Item, first_names
from ..media.cuts import Cut
from ..media.plan import framed_size
from .survey import Findings

_TINY = 0.5  # of the resolution, as the side of a square
_BLURRED = 0.2  # sharpness. Sharp photographs have 0.35 or more, and a Gaussian blur of two pixels leaves about 0.17.
_HEAVY_CROP = 0.2  # of the picture's area
_SHOWN_TWINS = 10

type Overflow = Callable[[str], str]  # says in a clause how a caption is too long for the text encoder, if it is
type Problems = Iterable[tuple[Item, str]]  # each with a clause, which may be empty


def find_problems(findings: Findings, overflow: Overflow) -> dict[str, list[str]]:
    """Lines by their heading, the gravest first."""
    lines = {
        heading: list(dict.fromkeys(f"{item.name}: {clause}" if clause else item.name for item, clause in problems))
        for heading, problems in problems_of_items(findings, overflow).items()
    }
    lines["Duplicates"] = [_twins(group) for group in findings.twins]
    return lines


def problems_of_items(findings: Findings, overflow: Overflow) -> dict[str, Problems]:
    """An extra crop is meant to be small and to show a part of its picture, so it has none."""
    largest: dict[Item, Cut] = {cut.item: cut for cut in findings.plan.cuts if not cut.item.is_extra}
    # A file may be several items, as at several resolutions. It is listed once.
    files = list({(cut.item.name, cut.media.digest): cut for cut in largest.values()}.values())
    return {
        "No caption": _missing_captions(files),
        "Caption too long": _long_captions(files, overflow),
        "Sound not used": _sound_faults(findings),
        "Duplicates": [(cut.item, "") for group in findings.twins for cut in group],
        "Tiny": [(cut.item, _tiny(cut)) for cut in files if _is_tiny(cut)],
        "Blurred": [(cut.item, "") for cut in files if findings.traits[cut].sharpness < _BLURRED and not _is_tiny(cut)],
        "Heavily cropped": _heavy_crops(list(largest.values())),
    }


def _missing_captions(files: Sequence[Cut]) -> Problems:
    for item in (cut.item for cut in files):
        if item.captions:
            continue
        if not item.options.class_words:
            yield item, "none was found, or it is empty"
        elif item.options.role != "regularisation":  # those usually have only their class
            yield item, "the class words stand in"


def _long_captions(files: Sequence[Cut], overflow: Overflow) -> Problems:
    for cut in files:
        reason = overflow(max(training_captions(cut.item), key=len))
        if reason:
            yield cut.item, reason


def _sound_faults(findings: Findings) -> Problems:
    """A clip counts once, at however many sizes it is trained."""
    items = {cut.item.name: cut.item for cut in findings.plan.cuts}
    faults = {(cut.item.name, cut.clip): findings.traits[cut].sound_fault for cut in findings.plan.cuts if cut.clip}
    clips = Counter(name for name, _ in faults)
    for (name, fault), count in Counter((name, fault) for (name, _), fault in faults.items() if fault).items():
        where = f" in {count} of its {clips[name]} clips" if clips[name] > 1 else ""
        yield items[name], f"its soundtrack {fault}{where}, so only the frames are learnt"


def _twins(group: Sequence[Cut]) -> str:
    names = first_names([cut.item.name for cut in group], _SHOWN_TWINS)
    is_exact = len({cut.media.digest for cut in group}) == 1
    line = f"{names}: {'the same file' if is_exact else 'nearly the same'}"
    roles = {cut.item.options.role for cut in group}
    if roles >= {"train", "validation"}:
        return f"{line}. It is both trained on and scored, so the validation loss will look too good."
    return line


def _is_tiny(cut: Cut) -> bool:
    side = math.sqrt(math.prod(framed_size(cut.item, cut.media)))
    return not cut.excerpt and side < _TINY * cut.item.options.resolution


def _tiny(cut: Cut) -> str:
    width, height = framed_size(cut.item, cut.media)
    return f"{width}x{height}, for a resolution of {cut.item.options.resolution}"


def _heavy_crops(cuts: Sequence[Cut]) -> Problems:
    """A crop that the user chose is no problem."""
    for cut in cuts:
        if cut.crop.share_lost > _HEAVY_CROP and not cut.item.marks.crop:
            width, height = cut.crop.size
            yield cut.item, f"{cut.crop.share_lost:.0%} is cut off, to make it {width}x{height}"
