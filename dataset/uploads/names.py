"""Which names and kinds of file are taken. The rules are the same on every system, since datasets get copied."""

import re
import unicodedata
from typing import Literal

from .. import limits
from ..media import audio, pictures, video
from ..sources.leftovers import CAPTION_SUFFIXES, UNREADABLE
from ..sources.listing import SYSTEM_FILES, fold, split_name
from ..sources.roots import LIST_SUFFIXES
from .outcome import Refused

type Kind = Literal["picture", "video", "audio", "text", "zip"]
type Folder = tuple[str, ...]  # the names that lead to it from the dataset's own folder

PLUG_IN_SUFFIXES = (".heic", ".heif", ".jxl")  # pictures that Pillow reads only with a plug-in
_TEXT_SUFFIXES = (*CAPTION_SUFFIXES, *LIST_SUFFIXES, ".lyrics")
_OUTSIDE = re.compile(r"^/|^[a-z]:|(^|/)\.\.(/|$)", re.IGNORECASE)
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE)
_RESERVED_CHARACTER = re.compile(r'[<>:"|?*]')
# With the halves of surrogate pairs, and the marks that would show a name backwards.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202d\u202e]")


def is_litter(path: str) -> bool:
    """Whether the file is one that a system leaves in folders, or lies in such a folder."""
    return any(part in SYSTEM_FILES or part == ".ds_store" or part.startswith("._") for part in fold(path).split("/"))


def split_path(path: str) -> list[str]:
    """The parts of a relative path, with composed accents. Refuses one that is unsafe on any system."""
    if _OUTSIDE.search(path.replace("\\", "/")):
        raise Refused("its path leads out of the dataset")
    if len(path) > limits.PATH_CHARACTERS:
        raise Refused(f"its path is longer than {limits.PATH_CHARACTERS:,} characters")
    parts = [part for part in unicodedata.normalize("NFC", path).split("/") if part not in ("", ".")]
    if not parts:
        raise Refused("it has no name")
    for part in parts:
        _check_name(part)
    return parts


def _check_name(name: str) -> None:
    if _CONTROL_CHARACTER.search(name):
        raise Refused("its name holds a control character")
    if "\\" in name:
        raise Refused("its name holds a backslash")
    if fold(name).startswith("."):
        raise Refused("its name starts with a dot, which hides it")
    if _RESERVED_CHARACTER.search(name):
        raise Refused('its name holds one of < > : " | ? *, which Windows does not allow')
    if name.endswith((".", " ")):
        raise Refused("its name ends in a dot or a space, which Windows does not allow")
    if _DEVICE.fullmatch(name):
        raise Refused("its name is reserved on Windows, as are CON, PRN, AUX, NUL, COM1 and LPT1")
    if len(name.encode()) > limits.NAME_BYTES:
        raise Refused(f"its name is longer than {limits.NAME_BYTES} bytes")


def media_kind(name: str) -> Kind | None:
    _, suffix = split_name(name)
    if suffix in pictures.formats() or suffix in PLUG_IN_SUFFIXES:
        return "picture"
    if suffix in video.SUFFIXES:
        return "video"
    return "audio" if suffix in audio.SUFFIXES else None


def kind_of(name: str) -> Kind:
    """Refuses all but media, text and zips."""
    kind = media_kind(name)
    if kind:
        return kind
    _, suffix = split_name(name)
    if suffix in _TEXT_SUFFIXES:
        return "text"
    if suffix == ".zip":
        return "zip"
    raise Refused(UNREADABLE.get(suffix, "it is no picture, clip, audio file, caption or table"))
