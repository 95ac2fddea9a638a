"""Decides whether a subfolder holds masks, control pictures, or more pictures to train on.

Its name only raises the question. The answer comes from whether its files have captions of their own, and whether
their names pair with those of other pictures.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from .. import limits
from ..captions.lines import normalise
from ..media import video
from ..media.pictures import looks_like_mask
from .companions import GENERATED_FOLDER, MASK_ENDINGS, CompanionFolders
from .layout import Layout
from .ledger import Ledger
from .listing import NUMBERED_STEM, Listing, fold, split_name
from .metadata import Metadata
from .text import read_text

_MASK_FOLDER = re.compile("masks?")
_CONTROL_FOLDER = re.compile(r"controls?(_?\d)?")
_LOOKED_AT = 20  # of a folder's pictures, to tell what it holds
_OPENED = 3  # of those


@dataclass(frozen=True, slots=True)
class _Picture:
    listing: Listing
    name: str

    @property
    def stem(self) -> str:
        return fold(split_name(self.name)[0])

    def partner_stems(self) -> set[str]:
        """The stems of the pictures that this could be the mask or control of."""
        stem = self.stem
        stems = {stem, split_name(stem)[0], *(stem.removesuffix(ending) for ending in MASK_ENDINGS)}
        numbered = NUMBERED_STEM.fullmatch(stem)
        return stems | {numbered[1]} if numbered else stems


class SideFolders:
    def __init__(
        self, layout: Layout, metadata: Metadata, ledger: Ledger, read_tables: Callable[[Listing], None]
    ) -> None:
        self._layout = layout
        self._metadata = metadata
        self._ledger = ledger
        self._read_tables = read_tables  # puts a folder's tables into `metadata`

    def sort(self, parent: Listing, inherited: CompanionFolders) -> tuple[CompanionFolders, list[str]]:
        """The folders of masks and controls for `parent` and below, and the names of the subfolders to train on."""
        names = [name for name in parent.subfolders if parent.folder / name not in inherited]
        candidates = [name for name in names if is_side_name(name)]
        masks = list(inherited.masks)
        controls = list(inherited.controls)
        if candidates:
            set_aside = [*masks, *controls, *(parent.folder / name for name in candidates)]
            others = list(self._pictures(parent.folder, but_not=set_aside))
            for name in candidates:
                use = self._decide(parent.folder / name, others)
                if use == "masks":
                    masks.append(parent.folder / name)
                elif use == "controls":
                    controls.append(parent.folder / name)
                if use != "samples":
                    names.remove(name)
        self._note_possible_pairs(parent, [name for name in names if name not in candidates])
        return CompanionFolders(tuple(masks), tuple(controls)), names

    def _decide(self, folder: Path, others: Sequence[_Picture]) -> Literal["samples", "masks", "controls", "unused"]:
        """`others` are the pictures that the folder's could belong to."""
        own = list(self._pictures(folder))
        if not own or not others:
            return "samples"
        by_stem: dict[str, list[_Picture]] = {}
        for other in others:
            by_stem.setdefault(other.stem, []).append(other)
        paired = [picture for picture in own if any(stem in by_stem for stem in picture.partner_stems())]
        is_paired = 2 * len(paired) >= min(len(own), len(others))
        partners = {picture: _partners(picture, folder, by_stem) for picture in own[:_LOOKED_AT]}

        name = self._ledger.listings[folder].name
        is_mask = bool(_MASK_FOLDER.fullmatch(fold(folder.name)))
        kind = "masks" if is_mask else "control pictures"
        if not is_mask and all(split_name(picture.name)[1] in video.SUFFIXES for picture in own):
            kind = "control videos"
        note = self._ledger.notes.append

        # People often copy a picture's caption to its mask or control.
        has_own_captions = _most([self._has_own_caption(picture, found) for picture, found in partners.items()])
        has_captions = _most([bool(self._caption(picture)) for picture in partners])
        if has_own_captions or (has_captions and is_mask and not _look_like_masks(own)):
            if is_paired:
                note(f"{name} is trained on, since its pictures have captions. To use them as {kind}, remove those.")
            return "samples"
        if folder.name == GENERATED_FOLDER:
            reason = "ai-toolkit made it, and uses it only if its settings ask for it. Type that file into `folder`"
            self._ledger.leave_folder(folder, reason, expected=True)
            return "unused"

        # In hat/1.png, mask/1.png and shoes/1.png, one mask would serve two different pictures.
        is_shared = _most([len({partner.listing for partner in found}) > 1 for found in partners.values() if found])
        if is_paired and not (is_mask and is_shared and not _look_like_masks(own)):
            note(f"{name} holds {kind}, since its names pair with other pictures. To train on it, rename it.")
            return "masks" if is_mask else "controls"

        is_stray = _look_like_masks(own) if is_mask else _most([bool(self._caption(p)) for p in others[:_LOOKED_AT]])
        if is_stray:
            reason = f"its folder seems to hold {kind}, but too few of their names match those of the pictures"
            self._ledger.leave_folder(folder, reason)
            return "unused"
        note(f"{name} is trained on. To use it as {kind}, put it beside one set of pictures with the same names.")
        return "samples"

    def _note_possible_pairs(self, parent: Listing, names: Sequence[str]) -> None:
        """Such as before/ and after/, with the same names, where only one has captions."""
        listings = [parent, *(self._ledger.listings[parent.folder / name] for name in names)]
        by_names = defaultdict(list)
        for listing in (listing for listing in listings if listing.media):
            by_names[frozenset(listing.media_stems)].append(listing)
        for alike in (alike for alike in by_names.values() if len(alike) > 1):
            bare = [listing for listing in alike if not self._caption(_Picture(listing, listing.media[0]))]
            if 0 < len(bare) < len(alike):
                self._ledger.warnings.append(
                    f"{bare[0].name} is trained on, but it has no captions, and the same names as another folder. "
                    "If it holds an edit's input pictures, name it in `control_folder`. If masks, rename it to masks."
                )

    def _pictures(self, folder: Path, but_not: Collection[Path] = ()) -> Iterator[_Picture]:
        for listing in self._ledger.listings.walk(folder, but_not):
            for name in listing.media:
                yield _Picture(listing, name)

    def _has_own_caption(self, picture: _Picture, partners: Sequence[_Picture]) -> bool:
        caption = self._caption(picture)
        return bool(caption) and all(caption != self._caption(partner) for partner in partners[:_LOOKED_AT])

    def _caption(self, picture: _Picture) -> str:
        listing = picture.listing
        self._read_tables(listing)
        record = self._metadata.get(listing, picture.name)
        if record:
            return normalise(" ".join(record.row.captions))
        file = next(listing.caption_files(picture.name, self._layout.caption_suffixes), None)
        return normalise(read_text(listing.folder / file, limits.CAPTION_BYTES).content) if file else ""


def _partners(picture: _Picture, side_folder: Path, by_stem: Mapping[str, Sequence[_Picture]]) -> list[_Picture]:
    """The pictures that this could belong to. masks/cat/1.png belongs to cat/1.png, and not to dog/1.png."""
    namesakes = [other for stem in picture.partner_stems() for other in by_stem.get(stem, ())]
    folder = picture.listing.folder
    mirrored = [other for other in namesakes if folder != side_folder and other.listing.folder.name == folder.name]
    return mirrored or namesakes


def is_side_name(name: str) -> bool:
    """Whether a folder of this name may hold masks or controls."""
    return name == GENERATED_FOLDER or bool(_MASK_FOLDER.fullmatch(fold(name)) or _CONTROL_FOLDER.fullmatch(fold(name)))


def _look_like_masks(pictures: Sequence[_Picture]) -> bool:
    return all(looks_like_mask(picture.listing.folder / picture.name) for picture in islice(pictures, _OPENED))


def _most(answers: Sequence[bool]) -> bool:
    return 2 * sum(answers) > len(answers)
