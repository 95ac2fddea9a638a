"""Works out where an edit of a file's caption, or a new mask, has to be written for the reader to take it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..captions.lines import normalise
from ..places import Places, TableRow
from ..stamps import stamp
from .companions import MASK_LABEL, CompanionFolders
from .layout import Layout
from .listing import Listing, split_name
from .tables import Row


def in_files(listing: Listing, name: str, read_from: str | None, text: str, layout: Layout) -> Places:
    """`read_from` is the caption file that gave `text`, if one did."""
    if layout.name_as_caption:
        return Places(text, locked="its settings file takes the caption from the file's name")
    if layout.shared_caption:
        return Places(text, locked=f"its settings file gives all pictures the caption in {layout.shared_caption.name}")

    stem, _ = split_name(name)
    existing = list(listing.caption_files(name, layout.caption_suffixes, layout.full_name_captions))
    suffix = ".txt" if ".txt" in layout.caption_suffixes else layout.caption_suffixes[0]
    target = read_from or next(iter(existing), stem + suffix)
    shared_file = ""
    if layout.full_name_captions and listing.has_namesake(name):  # a.jpg and a.png would both read a.txt
        target = listing.find_file(name, suffix) or name + suffix
        shared_file = listing.find_file(stem, suffix) or ""
    return Places(text, tuple(dict.fromkeys([target, *existing])), shared_file=shared_file)


def in_row(table: Path, row: Row, separator: str, behind: Places) -> Places:
    """`behind` are the files that count once the row is blank."""
    place = TableRow(table, row.file, row.captions, row.tags, row.is_list)
    return replace(behind, text=row_text(place, separator), row=place, locked="")


def row_text(row: TableRow, separator: str) -> str:
    """kohya's tags follow each caption."""
    captions: Sequence[str] = [normalise(caption) for caption in row.captions] if row.is_list else row.captions
    filled = [caption for caption in captions if caption.strip()]
    if row.tags:
        return "\n".join(f"{caption}{separator}{row.tags}" for caption in filled) or row.tags
    return "\n".join(filled)


def with_mask(
    places: Places, listing: Listing, name: str, mask: Path | None, folders: CompanionFolders, layout: Layout
) -> Places:
    """`mask` is the one that the file has now."""
    file = _mask_file(listing, name, mask, folders, layout)
    return replace(places, mask_file=file, mask_stamp=stamp(mask) if mask and str(mask) == file else None)


def _mask_file(listing: Listing, name: str, mask: Path | None, folders: CompanionFolders, layout: Layout) -> str:
    """A string, since making a Path for each picture is slow."""
    stem = name if listing.has_namesake(name) else split_name(name)[0]
    if layout.mask_labels:
        # In the reader's order. A label in another format cannot be replaced, but one before it takes its place.
        own = listing.find_picture(name + MASK_LABEL)
        label = own or listing.find_picture(stem + MASK_LABEL)
        if label and label.suffix.lower() == ".png":
            return str(label)
        return "" if own else f"{listing.folder}{os.sep}{name if label else stem}{MASK_LABEL}.png"
    if mask and mask != layout.default_mask:
        return str(mask) if mask.suffix.lower() == ".png" else ""
    return f"{folders.masks[0]}{os.sep}{stem}.png" if folders.masks else ""
