"""Links the pack into a custom_nodes folder."""

import importlib
import os
from pathlib import Path


def link(pack: Path, place: Path) -> Path:
    if place.exists():
        if not place.samefile(pack):
            raise ValueError(f"{place} is already there, and is another Graft. Move it away first.")
        return place
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)  # left dangling by an installation that has moved
    try:
        if os.name == "nt":  # a junction needs no privilege
            importlib.import_module("_winapi").CreateJunction(str(pack), str(place))
        else:
            place.symlink_to(pack)
    except OSError as error:  # such as on an exFAT drive
        if place.is_dir():  # a junction starts as an empty folder
            place.rmdir()
        raise OSError(f"{place} cannot be a link ({error.strerror}). Copy {pack} there instead.") from error
    return place
