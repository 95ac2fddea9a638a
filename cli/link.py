"""`graft link`: links the pack into a custom_nodes folder.

The development scripts run this file before the pack is importable, so it uses only the standard library.
"""

import importlib
import os
from pathlib import Path


def link(pack: Path, place: Path) -> Path:
    """Make `place` a link to the folder `pack`, unless it already is one, and return `place`."""
    if place.exists():
        if not place.samefile(pack):
            raise ValueError(f"{place} is already there, and is another Graft. Move it away first.")
        return place

    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)  # a dangling link, from an installation that has moved
    try:
        if os.name == "nt":  # unlike a symbolic link, a junction needs no privilege
            importlib.import_module("_winapi").CreateJunction(str(pack), str(place))
        else:
            place.symlink_to(pack)
    except OSError as error:  # some drives have no links, such as exFAT ones
        if place.is_dir():  # a failed junction leaves an empty folder
            place.rmdir()
        raise OSError(f"{place} cannot be a link ({error.strerror}). Copy {pack} there instead.") from error
    return place
