"""kohya's folders: names such as "20_ohwx man", and the project that kohya_ss makes around them."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..options import Options
from .ledger import Ledger
from .listing import Listing, fold

# Outside a project: up to 999 repeats, then class words with a letter in them. Not a year, or a chapter "01_".
_LIKELY_NAME = re.compile(r"(?P<repeats>[1-9]\d{0,2})_(?P<class_words>.*[^\W\d_].*)")
_NAME = re.compile(r"(?P<repeats>\d+)(_(?P<class_words>.*))?")  # all that kohya accepts
_TRAINING_FOLDERS = ("img", "image", "images")
_REGULARISATION_FOLDERS = ("reg", "regularization", "regularisation")
_OUTPUT_FOLDERS = ("model", "models", "log", "logs", "output", "outputs")
_SUBSET_NAME = re.compile(r"(?!(19|20)\d\d)\d+_.*[^\W\d_].*")  # which shows a project. It does not start with a year.
# What kohya does unless it is told otherwise, where Graft's own default differs.
DEFAULTS = {"caption_dropout": 0, "caption_lines": "first", "keep_tags": 0}


def options_from_name(folder: Path, base: Options) -> Options | None:
    """`base` with the repeats and class words of a folder named like "20_ohwx man". None for any other name."""
    match = _LIKELY_NAME.fullmatch(folder.name)
    if match is None:
        return None
    is_from_camera = fold(folder.parent.name) == "dcim" or match["class_words"] in ("PANA", "FUJI")  # "101_PANA"
    if is_from_camera:
        return None
    return _with_name(base, match, folder)


def is_project(listing: Listing, ledger: Ledger) -> bool:
    """Whether img/ holds folders with kohya's names, and stands beside reg/, model/ or log/."""
    if not any(fold(name) in _REGULARISATION_FOLDERS + _OUTPUT_FOLDERS for name in listing.subfolders):
        return False
    training = [listing.folder / name for name in listing.subfolders if fold(name) in _TRAINING_FOLDERS]
    return any(_SUBSET_NAME.fullmatch(name) for folder in training for name in ledger.listings[folder].subfolders)


def project_subsets(project: Listing, base: Options, ledger: Ledger) -> Iterator[tuple[Path, Options]]:
    """The folders that kohya trains on, each with its options."""
    ledger.notes.append(
        f"{project.name} is read as a kohya_ss project: only the numbered folders in img and reg, with kohya's "
        "defaults. To train on another folder in it, load that folder by itself."
    )
    ledger.leave_folder(project.folder, "kohya reads only the numbered folders in img and reg, without subfolders")
    base = base.with_defaults(project.name, DEFAULTS)
    for name in project.subfolders:
        parent = project.folder / name
        if fold(name) in _OUTPUT_FOLDERS:
            ledger.leave_folder(parent, "it is among kohya's results", expected=True)
        if fold(name) not in _TRAINING_FOLDERS + _REGULARISATION_FOLDERS:
            continue
        options = base
        if fold(name) in _REGULARISATION_FOLDERS:
            options = base.changed(project.name, role="regularisation", trigger="")
        for subset in ledger.listings[parent].subfolders:
            match = _NAME.fullmatch(subset)
            if match and int(match["repeats"]):
                yield parent / subset, _with_name(options, match, parent / subset)


def _with_name(base: Options, match: re.Match[str], folder: Path) -> Options:
    return base.changed(
        str(folder),
        repeats=base.repeats * int(match["repeats"]),
        class_words=base.class_words or match["class_words"] or "",
    )
