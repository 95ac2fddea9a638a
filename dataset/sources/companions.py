"""Finds the files that go with a picture: its caption, its mask and its control pictures."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import limits
from .listing import Listing, Listings, fold
from .text import read_text

# OneTrainer's names: photo-masklabel.png and photo-condlabel.png, beside photo.jpg.
_MASK_LABEL = "-masklabel"
_CONTROL_LABEL = "-condlabel"
_MASK_FOLDER = re.compile("masks?")
_CONTROL_FOLDER = re.compile(r"controls?(_?\d)?")


@dataclass(frozen=True)
class CompanionFolders:
    """The folders in which the masks and controls for one folder of pictures are looked for."""

    masks: tuple[Path, ...] = ()
    controls: tuple[Path, ...] = ()

    def __contains__(self, folder: Path) -> bool:
        return folder in self.masks or folder in self.controls

    def with_those_in(self, listing: Listing) -> "CompanionFolders":
        """Add the subfolders with names such as `masks` and `control_1`."""
        if not listing.files and len(listing.subfolders) <= 1:  # a lone "masks" may be a dataset of masks
            return self
        masks = [listing.folder / name for name in listing.subfolders if _MASK_FOLDER.fullmatch(fold(name))]
        controls = [listing.folder / name for name in listing.subfolders if _CONTROL_FOLDER.fullmatch(fold(name))]
        return CompanionFolders((*self.masks, *masks), (*self.controls, *controls))

    def for_subfolder(self, name: str, listings: Listings) -> "CompanionFolders":
        """A folder of masks or controls may repeat the pictures' subfolders, or hold all the files itself."""

        def descend(folder: Path) -> Path:
            return folder / name if name in listings[folder].subfolders else folder

        return CompanionFolders(tuple(map(descend, self.masks)), tuple(map(descend, self.controls)))


def is_labelled_companion(stem: str) -> bool:
    """Whether a picture's name marks it as the mask or control of another."""
    return stem.lower().endswith((_MASK_LABEL, _CONTROL_LABEL))


def read_caption(listing: Listing, name: str, stem: str, suffixes: Sequence[str]) -> str:
    """The text of the first caption file that is not blank, such as photo.jpg.txt or photo.txt. Empty if none is."""
    for suffix in suffixes:
        for caption_stem in (name, stem):
            file = listing.find_file(caption_stem, suffix)
            if file is None:
                continue
            text = read_text(f"{listing.folder}{os.sep}{file}", limits.CAPTION_BYTES)
            if text.strip():
                return text
    return ""


def find_mask(listing: Listing, name: str, stem: str, folders: Sequence[Path], listings: Listings) -> Path | None:
    """The mask beside the picture, or else the one in the first of `folders` that has one."""
    beside = listing.find_picture(stem + _MASK_LABEL)
    if beside:
        return beside
    for folder in folders:
        mask = listings[folder].find_picture(stem, name, f"{stem}_mask")
        if mask:
            return mask
    return None


def find_controls(listing: Listing, stem: str, folders: Sequence[Path], listings: Listings) -> tuple[Path, ...]:
    """The control picture beside the picture, or else those in all of `folders`."""
    beside = listing.find_picture(stem + _CONTROL_LABEL)
    if beside:
        return (beside,)
    controls = []
    for folder in dict.fromkeys(folders):  # one may be both named in the options and found in the dataset
        controls += listings[folder].find_pictures(stem)
    return tuple(controls)
