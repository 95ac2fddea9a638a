"""Where a trainer looks for a folder's samples, and for what goes with them."""

from dataclasses import dataclass
from pathlib import Path

from ..rules import OWN_RULES, Rules
from .leftovers import CAPTION_SUFFIXES
from .metadata import PLAIN_TABLE, TableRules


@dataclass(frozen=True)
class Layout:
    """The defaults are for a folder that comes with no settings file."""

    reader: str = "Graft"  # whose ways these are, for messages
    rules: Rules = OWN_RULES

    subfolders: bool = True
    kohya_names: bool = True  # whether folder names such as "20_ohwx man", and kohya_ss projects, are recognised
    tables: tuple[str, ...] = ("metadata.jsonl", "metadata.csv", "captions.json")  # read wherever they are found
    table_rules: TableRules = PLAIN_TABLE  # for a table that is the dataset
    pictures: bool = True
    videos: bool = True
    audio: bool = True
    soundtracks_beside: bool = True  # whether a.wav is the sound of a.mp4

    caption_suffixes: tuple[str, ...] = CAPTION_SUFFIXES
    full_name_captions: bool = True  # whether a.jpg.txt is the caption of a.jpg
    shared_caption: Path | None = None  # one caption file for all
    name_as_caption: bool = False
    needs_caption: bool = False  # whether a picture without one is left out
    repeats_per_caption: bool = False  # whether an epoch shows a picture once for each of its captions

    masks: Path | None = None
    mask_labels: bool = True  # whether a-masklabel.png and a_mask.png are masks
    default_mask: Path | None = None
    controls: tuple[Path, ...] = ()
    control_labels: bool = True  # whether a-condlabel.png is a control picture
    numbered_controls: bool = True  # whether a_0.png and a_1.png are control pictures of a.png
    generated: tuple[str, ...] = ()  # which of ai-toolkit's _controls/a.depth.jpg and the like are used


# What the reader of a settings file starts from: none of the names that only some trainers know.
BARE = Layout(
    kohya_names=False,
    tables=(),
    audio=False,
    soundtracks_beside=False,
    caption_suffixes=(".txt",),
    full_name_captions=False,
    mask_labels=False,
    control_labels=False,
    numbered_controls=False,
)
