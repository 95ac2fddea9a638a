"""Takes away the folder that only wraps a drop, so that cats/1.jpg becomes the dataset's own 1.jpg."""

from collections.abc import Sequence
from pathlib import Path

from ..options import Options
from ..sources.kohya_folders import options_from_name
from ..sources.listing import Listing, fold
from ..sources.roots import Roots
from ..sources.side_folders import is_side_name
from .arrivals import Arrival


def top_folder(arrivals: Sequence[Arrival]) -> str | None:
    """The one folder that they are all in, if there is one."""
    tops = {arrival.folder[0] if arrival.folder else None for arrival in arrivals}
    return tops.pop() if len(tops) == 1 else None


def unwrap(arrivals: Sequence[Arrival], dataset: Path, roots: Roots) -> None:
    while (top := top_folder(arrivals)) and not _is_kept(top, arrivals, dataset, roots):
        for arrival in arrivals:
            arrival.folder = arrival.folder[1:]


def landing_folder(arrivals: Sequence[Arrival], dataset: Path, roots: Roots) -> Path:
    """A drop of before/ and after/ on the dataset edits/after belongs in edits."""
    tops = {fold(arrival.folder[0]) for arrival in arrivals if arrival.folder}
    has_parent = "/" in roots.name(dataset)
    return dataset.parent if has_parent and len(tops) > 1 and fold(dataset.name) in tops else dataset


def _is_kept(top: str, arrivals: Sequence[Arrival], dataset: Path, roots: Roots) -> bool:
    if fold(top) == fold(dataset.name):
        return False
    if is_side_name(top) or options_from_name(Path(top), Options()):  # such as masks, and 20_ohwx man
        return True
    if not dataset.is_dir():
        return False
    listing = Listing(dataset, roots)
    if fold(top) in map(fold, listing.subfolders):
        return True
    # Such as before/ for a dataset that has after/.
    is_sorted_into_folders = bool(listing.subfolders) and not (listing.media or listing.audio_files)
    return is_sorted_into_folders and all(len(arrival.folder) == 1 for arrival in arrivals)
