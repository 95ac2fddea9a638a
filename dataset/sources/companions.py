"""Finds the masks and controls that go with a picture or a video."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .listing import Listing, Listings

# OneTrainer's names: photo-masklabel.png and photo-condlabel.png, beside photo.jpg.
MASK_LABEL = "-masklabel"
CONTROL_LABEL = "-condlabel"
# What other tools put after a picture's name. Unlike OneTrainer's labels, a photograph's name can end like this too.
MASK_ENDINGS = ("_mask", "-mask", ".mask")
GENERATED_FOLDER = "_controls"  # ai-toolkit's
GENERATED_MASK = re.compile(r"(sapiens2_)?mask")


@dataclass(frozen=True)
class CompanionFolders:
    """The folders in which the masks and controls for one folder of pictures are looked for."""

    masks: tuple[Path, ...] = ()
    controls: tuple[Path, ...] = ()

    def __contains__(self, folder: Path) -> bool:
        return folder in self.masks or folder in self.controls

    def for_subfolder(self, name: str, listings: Listings) -> "CompanionFolders":
        """A folder of masks or controls may repeat the pictures' subfolders, or hold all the files itself."""

        def descend(folder: Path) -> Path:
            return folder / name if name in listings[folder].subfolder_set else folder

        return CompanionFolders(tuple(map(descend, self.masks)), tuple(map(descend, self.controls)))


def find_mask(name: str, stem: str, folders: Sequence[Path], listings: Listings) -> Path | None:
    """The mask in the first of `folders` that has one."""
    for folder in folders:
        mask = listings[folder].find_picture(stem, name, *(stem + ending for ending in MASK_ENDINGS))
        if mask:
            return mask
    return None


def find_controls(
    targets: Listing, stem: str, folders: Sequence[Path], listings: Listings, numbered: bool
) -> tuple[Path, ...]:
    """From each of `folders`, the picture with this stem and then those with `_0`, `_1` and so on after it."""
    controls = []
    for folder in dict.fromkeys(folders):  # one may be both named in the options and found in the dataset
        plain = listings[folder].find_picture(stem)
        if plain:
            controls.append(plain)
        series = listings[folder].find_numbered_pictures(stem) if numbered else []
        # 1_2.png belongs to the target 1_2.png, if there is one.
        controls += [path for path in series if not targets.has_media(path.stem)]
    return tuple(controls)


def find_control_videos(stem: str, folders: Sequence[Path], listings: Listings) -> list[Path]:
    return [path for folder in dict.fromkeys(folders) for path in listings[folder].find_videos(stem)]


def find_generated(listing: Listing, stem: str, kind: str, listings: Listings) -> Path | None:
    """The depth map, pose or mask that ai-toolkit has made of a picture."""
    if GENERATED_FOLDER not in listing.subfolders:
        return None
    return listings[listing.folder / GENERATED_FOLDER].find_picture(f"{stem}.{kind}")
