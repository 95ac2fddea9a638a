"""Finds which dropped files go with which picture, clip or song, so that they can follow it to another name."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import marks
from ..sources.companions import CONTROL_LABEL, MASK_ENDINGS, MASK_LABEL
from ..sources.leftovers import CAPTION_SUFFIXES
from ..sources.listing import LIVE_PHOTO_STILLS, NUMBERED_STEM, fold, split_name
from ..sources.side_folders import is_side_name
from ..sources.songs import CAPTION_ENDINGS, LYRICS_ENDINGS
from .arrivals import Arrival
from .names import Folder

_LABELS = (MASK_LABEL, CONTROL_LABEL)
_SONG_ENDINGS = tuple(ending.removesuffix(".txt") for ending in (*CAPTION_ENDINGS, *LYRICS_ENDINGS))
_ENDINGS = (*_LABELS, *MASK_ENDINGS, *_SONG_ENDINGS, marks.SUFFIX.removesuffix(".json"))


@dataclass(frozen=True, slots=True)
class Companion:
    """A caption, mask, control or soundtrack, or any other file that is no sample."""

    arrival: Arrival
    owners: Sequence[Arrival] = ()  # none if they are not in this drop
    ending: str = ""  # what follows an owner's stem in its name, such as "_1.png"


class Families:
    def __init__(self, arrivals: Sequence[Arrival]) -> None:
        media = [arrival for arrival in arrivals if arrival.kind != "text"]
        captions = [arrival for arrival in arrivals if arrival.suffix in CAPTION_SUFFIXES]
        self._media = _by_place(media)
        self._captions = _by_place(captions)
        self._targets_of = _edit_pairs(media, {caption.folder for caption in captions})

        self.samples = [arrival for arrival in media if self._is_sample(arrival)]
        self._samples_by_place = _by_place(self.samples)
        self._samples_by_key: defaultdict[str, list[Arrival]] = defaultdict(list)
        for (_, key), samples in self._samples_by_place.items():
            self._samples_by_key[key] += samples
        sample_set = set(self.samples)
        self.companions = [self._companion(arrival) for arrival in arrivals if arrival not in sample_set]

    def partners(self) -> list[list[Arrival]]:
        """The samples, with those together that may be an edit's pair: before/1.png and after/1.png."""
        stems = {folder: frozenset(found) for folder, found in _stems_by_folder(self.samples).items()}
        seen: Counter[tuple[Folder, str]] = Counter()  # 1.jpg and 1.png in one folder are no pair
        groups = defaultdict(list)
        for sample in self.samples:
            place = sample.folder, fold(sample.stem)
            seen[place] += 1
            groups[stems[sample.folder], fold(sample.stem), seen[place]].append(sample)
        return list(groups.values())

    def _is_sample(self, arrival: Arrival) -> bool:
        folder = arrival.folder
        stem = fold(arrival.stem)
        if any(map(is_side_name, folder)) or folder in self._targets_of or stem.endswith(_LABELS):
            return False
        namesakes = self._media[folder, stem]
        if arrival.kind == "audio":
            return all(other.kind != "video" for other in namesakes)
        if arrival.suffix == ".mov":
            return all(other.suffix not in LIVE_PHOTO_STILLS for other in namesakes)
        is_mask = stem.endswith(MASK_ENDINGS) and (folder, stem[: -len("_mask")]) in self._media
        return not is_mask or (folder, stem) in self._captions

    def _companion(self, arrival: Arrival) -> Companion:
        is_aside = any(map(is_side_name, arrival.folder))
        for start in _starts(arrival.stem, is_aside):
            key = fold(start)
            owners = self._owners(arrival.folder, key)
            if owners:
                owners = [owner for owner in owners if owner.archive == arrival.archive] or owners
                stem = start if fold(owners[0].stem) == key else split_name(start)[0]
                return Companion(arrival, owners, arrival.name.removeprefix(stem))
        return Companion(arrival)

    def _owners(self, folder: Folder, key: str) -> Sequence[Arrival]:
        """masks/cat/1.png belongs to cat/1.png. masks/1.png belongs to 1.png, or else to each 1.png in a subfolder."""
        depth = next((depth for depth, name in enumerate(folder) if is_side_name(name)), None)
        if depth is None:
            return self._samples_by_place.get((self._targets_of.get(folder, folder), key), ())
        parent = folder[:depth]
        mirrored = self._samples_by_place.get((parent + folder[depth + 1 :], key))
        return mirrored or [sample for sample in self._samples_by_key[key] if sample.folder[:depth] == parent]


def _by_place(arrivals: Sequence[Arrival]) -> dict[tuple[Folder, str], list[Arrival]]:
    """Each is under its stem and under its full name, since a.txt and a.jpg.txt are both captions of a.jpg."""
    places = defaultdict(list)
    for arrival in arrivals:
        for key in (arrival.stem, arrival.name):
            places[arrival.folder, fold(key)].append(arrival)
    return dict(places)


def _starts(stem: str, is_aside: bool) -> Iterator[str]:
    """What an owner of a file with this stem could be called, the likeliest first."""
    yield stem
    yield from (stem[: -len(ending)] for ending in _ENDINGS if stem.lower().endswith(ending))
    if is_aside:
        numbered = NUMBERED_STEM.fullmatch(stem)
        yield numbered[1] if numbered else split_name(stem)[0]  # control/a_1.png, or _controls/a.depth.jpg


def _stems_by_folder(arrivals: Sequence[Arrival]) -> dict[Folder, set[str]]:
    stems = defaultdict(set)
    for arrival in arrivals:
        stems[arrival.folder].add(fold(arrival.stem))
    return stems


def _edit_pairs(media: Sequence[Arrival], captioned: set[Folder]) -> dict[Folder, Folder]:
    """Such as {before: after}: a folder without captions, and one with captions that has just the same names."""
    stems = _stems_by_folder(media)
    targets = {frozenset(stems[folder]): folder for folder in stems if folder in captioned}
    pairs = {folder: targets.get(frozenset(stems[folder])) for folder in stems if folder not in captioned}
    return {folder: target for folder, target in pairs.items() if target is not None}
