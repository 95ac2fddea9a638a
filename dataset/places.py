"""Where an item's caption and mask are read from, so that an edit can go to the same place."""

from dataclasses import dataclass
from pathlib import Path

NO_MASK_FILE = "its mask is no PNG file, or its settings file names no folder of masks"


@dataclass(frozen=True, slots=True)
class TableRow:
    """A row by its content, which finds it again wherever it has moved to."""

    table: Path
    file: str  # as the row spells it. Empty for a JSON file that describes one song.
    captions: tuple[str, ...]
    tags: str = ""
    is_list: bool = False  # whether the cell is a list of captions


@dataclass(frozen=True, slots=True)
class Places:
    text: str  # the caption as it is written. The members of a list are its lines.
    # Names in the item's folder. Each counts if those before it are blank. The first takes an edit, and may be new.
    caption_files: tuple[str, ...] = ()
    row: TableRow | None = None  # takes an edit, and counts before the files
    shared_file: str = ""  # one of `caption_files` that another picture reads too
    locked: str = ""  # a clause, if no edit of the caption would be trained on
    mask_file: str = ""  # the path at which a new mask would count. Empty if there is none.
    mask_stamp: list[int] | None = None  # of the file at that path, if there was one
