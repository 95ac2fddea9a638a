"""What is likely to make the adapter worse, as lines for the report."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from ..captions.texts import training_captions
from ..items import Item, first_names
from ..media.cuts import Cut
from .survey import Findings

_TINY = 0.5  # of the resolution, as the side of a square
_BLURRED = 0.2  # sharpness. Sharp photographs have 0.35 or more, and a Gaussian blur of two pixels leaves about 0.17.
_HEAVY_CROP = 0.2  # of the picture's area
_SHOWN_TWINS = 10

type Overflow = Callable[[str], str]  # says in a clause how a caption is too long for the text encoder, if it is


def find_problems(findings: Findings, overflow: Overflow) -> dict[str, list[str]]:
    """Lines by their heading, the gravest first."""
    largest: dict[Item, Cut] = {cut.item: cut for cut in findings.plan.cuts}
    # A file may be several items, as at several resolutions. It is listed once.
    files = list({(cut.item.name, cut.media.digest): cut for cut in largest.values()}.values())
    return {
        "No caption": list(_missing_captions(files)),
        "Caption too long": list(_long_captions(files, overflow)),
        "Sound not used": list(_sound_faults(findings)),
        "Duplicates": [_twins(group) for group in findings.twins],
        "Tiny": [_tiny(cut) for cut in files if _is_tiny(cut)],
        "Blurred": [cut.item.name for cut in files if findings.traits[cut].sharpness < _BLURRED and not _is_tiny(cut)],
        "Heavily cropped": list(dict.fromkeys(_heavy_crops(list(largest.values())))),
    }


def _missing_captions(files: Sequence[Cut]) -> Iterator[str]:
    for item in (cut.item for cut in files):
        if item.captions:
            continue
        if not item.options.class_words:
            yield f"{item.name}: none was found, or it is empty"
        elif item.options.role != "regularisation":  # those usually have only their class
            yield f"{item.name}: the class words stand in"


def _long_captions(files: Sequence[Cut], overflow: Overflow) -> Iterator[str]:
    for cut in files:
        reason = overflow(max(training_captions(cut.item), key=len))
        if reason:
            yield f"{cut.item.name}: {reason}"


def _sound_faults(findings: Findings) -> Iterator[str]:
    """A clip counts once, at however many sizes it is trained."""
    faults = {(cut.item.name, cut.clip): findings.traits[cut].sound_fault for cut in findings.plan.cuts if cut.clip}
    clips = Counter(name for name, _ in faults)
    for (name, fault), count in Counter((name, fault) for (name, _), fault in faults.items() if fault).items():
        where = f" in {count} of its {clips[name]} clips" if clips[name] > 1 else ""
        yield f"{name}: its soundtrack {fault}{where}, so only the frames are learnt"


def _twins(group: Sequence[Cut]) -> str:
    names = first_names([cut.item.name for cut in group], _SHOWN_TWINS)
    is_exact = len({cut.media.digest for cut in group}) == 1
    line = f"{names}: {'the same file' if is_exact else 'nearly the same'}"
    roles = {cut.item.options.role for cut in group}
    if roles >= {"train", "validation"}:
        return f"{line}. It is both trained on and scored, so the validation loss will look too good."
    return line


def _is_tiny(cut: Cut) -> bool:
    return not cut.excerpt and math.sqrt(math.prod(cut.media.size)) < _TINY * cut.item.options.resolution


def _tiny(cut: Cut) -> str:
    width, height = cut.media.size
    return f"{cut.item.name}: {width}x{height}, for a resolution of {cut.item.options.resolution}"


def _heavy_crops(cuts: Sequence[Cut]) -> Iterator[str]:
    for cut in cuts:
        if cut.crop.share_lost > _HEAVY_CROP:
            width, height = cut.crop.size
            yield f"{cut.item.name}: {cut.crop.share_lost:.0%} is cut off, to make it {width}x{height}"
