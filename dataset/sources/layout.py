"""Where a trainer looks for a folder's samples, and for what goes with them."""

from dataclasses import dataclass
from pathlib import Path

from ..rules import OWN_RULES, Rules
from .leftovers import CAPTION_SUFFIXES


@dataclass(frozen=True)
class Layout:
    """The defaults are for a folder that comes with no settings file."""

    reader: str = "Graft"  # whose ways these are, for messages
    rules: Rules = OWN_RULES

    subfolders: bool = True
    kohya_names: bool = True  # whether folder names such as "20_ohwx man", and kohya_ss projects, are recognised
    tables: tuple[str, ...] = ("metadata.jsonl", "metadata.csv", "captions.json")  # read wherever they are found
    pictures: bool = True
    videos: bool = True

    caption_suffixes: tuple[str, ...] = CAPTION_SUFFIXES
    shared_caption: Path | None = None  # one caption file for all
    name_as_caption: bool = False
    needs_caption: bool = False  # whether a picture without one is left out
    repeats_per_caption: bool = False  # whether an epoch shows a picture once for each of its captions

    masks: Path | None = None
    mask_labels: bool = True  # whether a-masklabel.png is a mask
    default_mask: Path | None = None
    controls: tuple[Path, ...] = ()
    control_labels: bool = True  # whether a-condlabel.png is a control picture
    generated: tuple[str, ...] = ()  # which of ai-toolkit's _controls/a.depth.jpg and the like are used
