"""Makes an item of one file, with its captions, its mask, its controls and its sound."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from .. import limits
from ..captions.lines import has_several_lines, normalise, split_captions
from ..given import Song
from ..items import Item, Use
from ..media import audio, video
from ..media.pictures import looks_like_mask
from ..options import Options
from ..places import Places
from . import places
from .companions import (
    CONTROL_LABEL,
    GENERATED_FOLDER,
    GENERATED_MASK,
    MASK_ENDINGS,
    MASK_LABEL,
    CompanionFolders,
    find_control_videos,
    find_controls,
    find_generated,
    find_mask,
)
from .layout import Layout
from .ledger import Ledger
from .listing import Listing, split_name
from .metadata import Metadata, Record
from .songs import describe_song


class MissingControl(ValueError):
    """A settings file asks for a control picture that its trainer would have made."""


class Samples:
    def __init__(self, layout: Layout, metadata: Metadata, ledger: Ledger) -> None:
        self._layout = layout
        self._metadata = metadata
        self._ledger = ledger

    def in_folder(self, listing: Listing, options: Options, companions: CompanionFolders) -> list[Item]:
        """The items of one folder, without its subfolders."""
        self._ledger.mark_read(listing.folder)
        names = [name for name in listing.media if self._is_sample(listing, name)]
        if self._layout.audio:
            names += listing.audio_files
        items = [self.item(listing, name, self._metadata.get(listing, name), options, companions) for name in names]
        return [item for item in items if item]

    def item(
        self, listing: Listing, name: str, record: Record | None, options: Options, companions: CompanionFolders
    ) -> Item | None:
        """None if the file is left out. A table's row wins over the files beside the picture."""
        shown = listing.display_name(name)
        path = listing.folder / name
        if audio.is_audio(path):
            return self._audio_item(listing, name, record, options)

        caption_file, texts = self._texts(listing, name, record)
        captions = self._captions(shown, texts, record, options)
        if self._layout.needs_caption and not (captions or caption_file):
            self._ledger.leave_file(shown, f"it has no caption, and {self._layout.reader} leaves such files out")
            return None

        all_controls = record.controls if record and record.controls else self._controls(listing, name, companions)
        controls = tuple(control for control in all_controls if not video.is_video(control))
        control_videos = [control for control in all_controls if video.is_video(control)]
        fault = _control_fault(path, controls, control_videos, companions)
        if fault:
            self._ledger.leave_file(shown, fault)
            return None

        mask = self._mask(listing, name, companions)
        display_name = self._ledger.listings.display_name
        files: list[tuple[str, Use]] = [(caption_file, "caption")] if caption_file else []
        if mask:
            files.append((display_name(mask), "mask"))
        files += [(display_name(control), "control") for control in all_controls]
        soundtrack = self._soundtrack(listing, name, record) if video.is_video(path) else None
        if soundtrack:
            files.append((display_name(soundtrack), "soundtrack"))

        caption_places = self._caption_places(listing, name, record, caption_file, texts)
        if self._layout.repeats_per_caption and len(captions) > 1:
            options = _repeated(options, len(captions), listing.name)
        return Item(
            name=shown,
            source=path,
            captions=tuple(captions),
            options=options,
            mask=mask,
            controls=controls,
            rules=self._layout.rules,
            companions=tuple(files),
            control_video=next(iter(control_videos), None),
            soundtrack=soundtrack,
            places=places.with_mask(caption_places, listing, name, mask, companions, self._layout),
        )

    def _caption_places(
        self, listing: Listing, name: str, record: Record | None, caption_file: str | None, texts: Sequence[str]
    ) -> Places:
        """A row takes an edit if it gave the caption, or if it has a blank cell for one and no file gave any."""
        file = caption_file.rpartition("/")[2] if caption_file and texts else None
        in_files = places.in_files(listing, name, file, "\n".join(texts), self._layout)
        if record and (record.row.is_filled or (record.row.has_caption_cell and not texts)):
            return places.in_row(record.table, record.row, self._layout.rules.captions.separator, in_files)
        return in_files

    def _audio_item(self, listing: Listing, name: str, record: Record | None, options: Options) -> Item | None:
        layout = self._layout
        shown = listing.display_name(name)
        if not layout.audio:
            self._ledger.leave_file(shown, f"{layout.reader} does not train on audio files")
            return None
        if record and record.controls:
            self._ledger.leave_file(shown, "its row names a control, and an audio file can have none")
            return None
        plain_files = list(listing.caption_files(name, layout.caption_suffixes, layout.full_name_captions))
        found = describe_song(listing, name, record.row if record else None, plain_files, self._ledger)
        written = (found.written,) if found.written.strip() else ()
        where = self._caption_places(listing, name, record, found.caption_file, written)
        if found.annotations:
            where = places.in_row(*found.annotations, layout.rules.captions.separator, where)
        return Item(
            name=shown,
            source=listing.folder / name,
            captions=tuple(self._captions(shown, found.texts, record, options)),
            options=options,
            rules=layout.rules,
            companions=tuple(found.files),
            song=Song(**found.fields),
            places=where,
        )

    def _soundtrack(self, listing: Listing, name: str, record: Record | None) -> Path | None:
        """As in musubi-tuner, the audio file that a video's row names, or else the one with its name."""
        if record and record.soundtrack:
            return record.soundtrack
        beside = listing.find_audio(split_name(name)[0]) if self._layout.soundtracks_beside else []
        if len(beside) > 1:
            names = " and ".join(path.name for path in beside)
            self._ledger.warnings.append(
                f"{listing.display_name(name)}: {names} could each be its soundtrack, so none of them is. Keep one."
            )
        return beside[0] if len(beside) == 1 else None

    def _is_sample(self, listing: Listing, name: str) -> bool:
        """Whether a picture or video stands for itself, and does not only go with another."""
        layout = self._layout
        shown = listing.display_name(name)
        stem, suffix = split_name(name)
        if stem.lower().endswith((MASK_LABEL, CONTROL_LABEL)):
            if not (layout.mask_labels if stem.lower().endswith(MASK_LABEL) else layout.control_labels):
                self._ledger.leave_file(shown, f"with these settings {layout.reader} uses no such masks or controls")
            return False
        if self._metadata.is_control(listing.folder, name) or self._is_mask_beside(listing, name):
            return False
        if listing.is_live_photo_video(name):
            self._ledger.leave_file(shown, "it is the moving part of a Live Photo", expected=True)
            return False
        is_video = suffix in video.SUFFIXES
        if not (layout.videos if is_video else layout.pictures):
            kind = "videos" if is_video else "pictures"
            self._ledger.leave_file(shown, f"with these settings {layout.reader} reads no {kind} here")
            return False
        return True

    def _is_mask_beside(self, listing: Listing, name: str) -> bool:
        """Such as a_mask.png beside a.png, if it has no caption and looks like a mask."""
        stem, _ = split_name(name)
        layout = self._layout
        if not (layout.mask_labels and stem.lower().endswith(MASK_ENDINGS)):
            return False
        has_partner = listing.has_media(stem[: -len("_mask")])
        has_caption = self._metadata.get(listing, name) or any(listing.caption_files(name, layout.caption_suffixes))
        if has_caption or not (has_partner and looks_like_mask(listing.folder / name)):
            return False
        self._ledger.notes.append(
            f"In {listing.name}, flat grey pictures whose names end in mask count as masks. "
            "To train on one, give it a caption."
        )
        return True

    def _captions(self, shown: str, texts: Sequence[str], record: Record | None, options: Options) -> list[str]:
        rules = self._layout.rules.captions
        if any(map(has_several_lines, texts)) and not rules.block_separator:
            self._ledger.captions_with_lines[shown] = options.caption_lines
        try:
            captions = [caption for text in texts for caption in split_captions(text, options.caption_lines, rules)]
        except ValueError as error:
            raise ValueError(f"In the caption of {shown}, {error}.") from None

        tags = normalise(record.row.tags) if record else ""
        if tags:
            captions = [f"{caption}{rules.separator}{tags}" for caption in captions] or [tags]
        return captions

    def _texts(self, listing: Listing, name: str, record: Record | None) -> tuple[str | None, tuple[str, ...]]:
        """The name of the caption file, if there is one, and the texts that hold the captions."""
        layout = self._layout
        if record and record.row.is_filled:
            return None, record.row.captions
        if layout.name_as_caption:
            return None, (split_name(name)[0],)
        if layout.shared_caption:
            shown = self._ledger.roots.name(layout.shared_caption)
            return shown, (self._ledger.read(layout.shared_caption, shown, limits.CAPTION_BYTES),)

        blank = None
        for file in listing.caption_files(name, layout.caption_suffixes, layout.full_name_captions):
            shown = listing.display_name(file)
            text = self._ledger.read(f"{listing.folder}{os.sep}{file}", shown, limits.CAPTION_BYTES)
            if text.strip():
                return shown, (text,)
            blank = blank or shown
        return blank, ()

    def _mask(self, listing: Listing, name: str, companions: CompanionFolders) -> Path | None:
        layout = self._layout
        listings = self._ledger.listings
        stem, _ = split_name(name)
        for kind in filter(GENERATED_MASK.fullmatch, layout.generated):
            return self._generated(listing, name, kind)

        labelled = listing.find_picture(name + MASK_LABEL, stem + MASK_LABEL) if layout.mask_labels else None
        mask = labelled or find_mask(name, stem, companions.masks, listings)
        if mask:
            return mask
        beside = listing.find_picture(*(stem + ending for ending in MASK_ENDINGS))
        if beside and self._is_mask_beside(listing, beside.name):
            return beside
        return layout.default_mask

    def _controls(self, listing: Listing, name: str, companions: CompanionFolders) -> tuple[Path, ...]:
        """Pictures and videos. A picture that has control pictures leaves the videos to a video of its name."""
        stem, suffix = split_name(name)
        layout = self._layout
        labelled = listing.find_picture(stem + CONTROL_LABEL) if layout.control_labels else None
        in_folders = find_controls(listing, stem, companions.controls, self._ledger.listings, layout.numbered_controls)
        given = (labelled,) if labelled else in_folders
        if suffix in video.SUFFIXES or not given:
            given += tuple(find_control_videos(stem, companions.controls, self._ledger.listings))
        kinds = [kind for kind in self._layout.generated if not GENERATED_MASK.fullmatch(kind)]
        return given + tuple(self._generated(listing, name, kind) for kind in kinds)

    def _generated(self, listing: Listing, name: str, kind: str) -> Path:
        stem, _ = split_name(name)
        path = find_generated(listing, stem, kind, self._ledger.listings)
        if path is None:
            raise MissingControl(
                f"`controls` asks for {listing.name}{GENERATED_FOLDER}/{stem}.{kind}.jpg, which ai-toolkit would make "
                "but Graft does not. Make it, or remove `controls`."
            )
        return path


def _control_fault(target: Path, pictures: Sequence[Path], videos: Sequence[Path], companions: CompanionFolders) -> str:
    """Why a file cannot be trained on with these controls. Empty if it can."""
    if companions.controls and not (pictures or videos):
        kind = "video or picture" if video.is_video(target) else "picture"
        return f"it has no control {kind} in {companions.controls[0].name}"
    names = " and ".join(f"{path.parent.name}/{path.name}" for path in videos)
    if videos and not video.is_video(target):
        return f"it is a picture, and only a video can have a control video such as {names}"
    if len(videos) > 1:
        return f"it can have only one control video, but it has {names}"
    return ""


@lru_cache(64)
def _repeated(options: Options, times: int, where: str) -> Options:
    return options.changed(where, repeats=options.repeats * times)
