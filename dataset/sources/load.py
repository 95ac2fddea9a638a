"""From what is typed into Load Dataset to the items that it means."""

from pathlib import Path

from ...storage import digest
from ..items import Dataset, nothing_usable
from ..options import Options
from ..stamps import stamp
from . import tables
from .folders import Finder, Layout
from .roots import Roots
from .toml import read_toml


def load(typed: str, options: Options, roots: Roots) -> Dataset:
    """A folder, a dataset TOML, or a JSONL or CSV list. Nothing typed is an empty dataset."""
    if not typed.strip(" \t\r\n\"'"):
        return Dataset()
    path = roots.find(typed)
    controls = roots.find(options.control_folder, path.parent) if options.control_folder.strip() else None
    if controls and not controls.is_dir():
        raise ValueError(f"control_folder should be a folder, but {controls} is a file.")
    if path.is_dir():
        dataset = Finder(roots, Layout(controls=controls)).folder(path, options)
    elif path.suffix.lower() == ".toml":
        dataset = read_toml(path, options, roots, controls)
    elif path.suffix.lower() in tables.SUFFIXES:
        dataset = Finder(roots, Layout(controls=controls)).table(path, options)
    else:
        raise ValueError(f"{path} is a single file. Choose its folder, or a .toml, .jsonl or .csv list.")
    if not dataset.items:
        raise nothing_usable(f"{path} or below it" if path.is_dir() else str(path), dataset.skipped)
    return dataset


def fingerprint(dataset: Dataset) -> str:
    """Changes when any file of the dataset does."""
    options = {
        id(item.options): item.options.model_dump() for item in {id(i.options): i for i in dataset.items}.values()
    }
    items = [
        (i.name, i.caption, [stamp(path) for path in (i.source, i.mask, *i.controls) if isinstance(path, Path)])
        for i in dataset.items
    ]
    return digest(repr((items, list(options.values()), dataset.skipped, dataset.notes)))
