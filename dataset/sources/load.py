"""From the path that is typed into Load Dataset to the items that it means."""

from pathlib import Path

from ...storage import digest
from ..items import Dataset, Item, nothing_usable
from ..options import Options
from ..stamps import stamp
from . import tables
from .folders import Layout, scan_folder, scan_table
from .roots import Roots
from .toml import read_toml


def load(typed: str, options: Options, roots: Roots) -> Dataset:
    """Read a folder, a dataset TOML, or a JSONL or CSV list. A blank path gives an empty dataset."""
    if not typed.strip(" \t\r\n\"'"):
        return Dataset()
    path = roots.find(typed)
    controls = _control_folder(options, roots, beside=path.parent)

    if path.is_dir():
        dataset = scan_folder(path, options, Layout(controls=controls), roots)
    elif path.suffix.lower() == ".toml":
        dataset = read_toml(path, options, roots, controls)
    elif path.suffix.lower() in tables.SUFFIXES:
        dataset = scan_table(path, options, Layout(controls=controls), roots)
    else:
        raise ValueError(f"{path} is a single file. Choose its folder, or a .toml, .jsonl or .csv list.")

    if not dataset.items:
        where = f"{path} or below it" if path.is_dir() else str(path)
        raise nothing_usable(where, dataset.skipped)
    return dataset


def _control_folder(options: Options, roots: Roots, beside: Path) -> Path | None:
    if not options.control_folder.strip():
        return None
    folder = roots.find(options.control_folder, beside)
    if not folder.is_dir():
        raise ValueError(f"control_folder should be a folder, but {folder} is a file.")
    return folder


def fingerprint(dataset: Dataset) -> str:
    """A hash that changes with any file or option of the dataset, so that ComfyUI knows when to load it again.

    ComfyUI keeps it only in memory. Unlike a cache key, it may differ between releases.
    """
    items = [(item.name, item.caption, _stamps(item)) for item in dataset.items]
    # Thousands of items share a few Options objects, so each is dumped once.
    distinct_options = {id(item.options): item.options for item in dataset.items}
    settings = [options.model_dump() for options in distinct_options.values()]
    return digest(repr((items, settings, dataset.skipped, dataset.notes)))


def _stamps(item: Item) -> list[list[int]]:
    sources = (item.source, item.mask, *item.controls)
    return [stamp(source) for source in sources if isinstance(source, Path)]
