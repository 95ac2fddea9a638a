"""From the path that is typed into Load Dataset to the items that it means."""

from dataclasses import replace
from pathlib import Path

from ...storage import digest
from ..items import Dataset, Item, Request, nothing_usable
from ..options import Options
from ..stamps import stamp
from .configs import trainer_keys
from .configs.read import read_settings
from .folders import scan_folder, scan_table
from .layout import Layout
from .ledger import Ledger
from .marked import apply_marks, with_stored_marks
from .roots import LIST_SUFFIXES, Roots


def load(typed: str, options: Options, roots: Roots) -> Dataset:
    """Read a folder, another trainer's settings file, or a table. A blank path gives an empty dataset."""
    if not typed.strip(" \t\r\n\"'"):
        return Dataset()
    path = roots.find(typed)
    dataset = apply_marks(read_all(path, options, Ledger(roots)))
    if not dataset.items:
        where = f"{roots.name(path)} or below it" if path.is_dir() else roots.name(path)
        raise nothing_usable(where, dataset.skipped, dataset.warnings)
    return replace(dataset, origins=(Request(typed, options, roots.folders),))


def reload(dataset: Dataset) -> Dataset:
    """The dataset as its files are now."""
    return Dataset.join(list(map(_read_again, dataset.origins)))


def _read_again(origin: Request | Item) -> Dataset:
    if isinstance(origin, Item):
        return Dataset((origin,), origins=(origin,))
    return load(origin.typed, origin.options, Roots(origin.roots))


def read_all(path: Path, options: Options, ledger: Ledger) -> Dataset:
    """Also the removed items. Their marks are read, but not applied."""
    layout = Layout(controls=control_folders(options, ledger.roots, beside=path.parent))
    if path.is_dir():
        items = scan_folder(path, *trainer_keys.applied(path, options, layout, ledger), ledger)
    elif path.suffix.lower() in (".jsonl", ".csv"):
        items = scan_table(path, *trainer_keys.applied(path.parent, options, layout, ledger), ledger)
    elif path.suffix.lower() in LIST_SUFFIXES:
        items = read_settings(path, options, layout, ledger)
    else:
        raise ValueError(f"{path} is a single file. Choose its folder, or a list: {', '.join(LIST_SUFFIXES)}.")
    return ledger.close(with_stored_marks(items, ledger))


def control_folders(options: Options, roots: Roots, beside: Path) -> tuple[Path, ...]:
    if not options.control_folder.strip():
        return ()
    folder = roots.find(options.control_folder, beside)
    if not folder.is_dir():
        raise ValueError(f"control_folder should be a folder, but {folder} is a file.")
    return (folder,)


def fingerprint(dataset: Dataset) -> str:
    """A hash that changes with any file or option of the dataset, so that ComfyUI knows when to load it again.

    ComfyUI keeps it only in memory. Unlike a cache key, it may differ between releases.
    """
    # Thousands of items share a few settings, so each is written out once, and the items give its number.
    numbers: dict[tuple[int, int], int] = {}
    settings: list[object] = []
    items = []
    for item in dataset.items:
        number = numbers.setdefault((id(item.options), id(item.rules)), len(numbers))
        if number == len(settings):
            settings.append((item.options, item.rules))
        items.append((item.name, item.captions, item.song, item.marks.chosen(), item.places, number, _stamps(item)))
    skipped = [skip for skip in dataset.skipped if not skip.expected]
    return digest(repr((items, settings, skipped, dataset.warnings, dataset.notes)))


def _stamps(item: Item) -> list[list[int]]:
    sources = (item.source, item.mask, *item.controls, item.control_video, item.soundtrack)
    return [stamp(source) for source in sources if isinstance(source, Path)]
