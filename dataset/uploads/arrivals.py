"""A dropped file or a zip's entry, from its announcement until it is in the dataset."""

from dataclasses import dataclass
from pathlib import Path

from .. import limits
from ..sources.listing import split_name
from .names import Folder, Kind, is_litter, kind_of, split_path
from .outcome import Outcome, Refused

_MOST_BYTES = {"text": limits.TABLE_BYTES, "zip": limits.UPLOAD_BYTES}


@dataclass(eq=False, slots=True)
class Arrival:
    shown: str  # as it was dropped, for messages
    folder: Folder
    name: str
    kind: Kind
    size: int
    archive: str = ""  # the zip that it came in
    is_refused: bool = False  # It is still listed, so that its caption does not go to another picture of its name.
    staged: Path | None = None  # once all its bytes are there

    @property
    def stem(self) -> str:
        return split_name(self.name)[0]

    @property
    def suffix(self) -> str:
        return split_name(self.name)[1]

    def refuse(self, reason: str, outcome: Outcome) -> None:
        self.is_refused = True
        outcome.refused.append((self.shown, reason))


def announce(path: str, size: int, outcome: Outcome, archive: str = "") -> Arrival | None:
    """Judges a file by its name and size. None if its name rules it out, which `outcome` then tells."""
    shown = f"{archive}/{path}" if archive else path
    if is_litter(path):
        outcome.litter += 1
        return None
    try:
        *folder, name = split_path(path)
        arrival = Arrival(shown, tuple(folder), name, kind_of(name), size, archive)
    except Refused as refusal:
        outcome.refused.append((shown, str(refusal)))
        return None

    most_bytes = _MOST_BYTES.get(arrival.kind, limits.UPLOAD_FILE_BYTES)
    if size > most_bytes:
        arrival.refuse(f"it is larger than the limit of {format_bytes(most_bytes)}", outcome)
    elif size == 0 and arrival.kind != "text":
        arrival.refuse("it is empty", outcome)
    return arrival


def format_bytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
