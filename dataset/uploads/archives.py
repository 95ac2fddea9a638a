"""Reads zips as people make them, and trusts nothing that they say."""

import io
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import limits
from .arrivals import Arrival, announce
from .outcome import Outcome, Refused

_CHUNK_BYTES = 2**20
_ENCRYPTED = 0x1  # an entry's flags
_UTF8_NAME = 0x800
# zipfile also reads bzip2 and LZMA, but puts no bound on the memory that one read of those takes.
_READABLE_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_OTHER_METHODS = {9: "Deflate64, which Windows Explorer uses for large files", 12: "bzip2", 14: "LZMA", 93: "Zstandard"}
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, ValueError, OverflowError)
# Windows Explorer writes names in the code page of the system's language, and does not say which that is.
_WESTERN = "cp850"
_CODE_PAGES = {
    **{"ja": "cp932", "zh": "cp936", "ko": "cp949", "th": "cp874", "el": "cp737", "tr": "cp857", "he": "cp862"},
    **dict.fromkeys(("zh-tw", "zh-hk"), "cp950"),
    **dict.fromkeys(("ru", "uk", "be", "bg"), "cp866"),
    **dict.fromkeys(("pl", "cs", "sk", "hu", "ro", "hr", "sl"), "cp852"),
}

type Entries = dict[Arrival, zipfile.ZipInfo]


class _BoundedReader(io.BufferedReader):
    """zipfile reads a zip's whole directory at once, before its entries can be counted."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > limits.ZIP_DIRECTORY_BYTES:
            raise Refused(f"its list of files is too long. The limit is {limits.UPLOAD_FILES:,} files")
        return super().read(size)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    with _BoundedReader(io.FileIO(path)) as file:
        with _refusing_damage("it is no zip, or is damaged, cut short or one of several parts"):
            archive = zipfile.ZipFile(file)
        yield archive


def list_entries(archive: zipfile.ZipFile, shown: str, language: str, outcome: Outcome) -> Entries:
    """Judges a zip by its directory. `language` is the user's, such as "pt-BR"."""
    infos = archive.infolist()
    if len(infos) > limits.UPLOAD_FILES:
        raise Refused(f"it holds {len(infos):,} files, and the limit is {limits.UPLOAD_FILES:,}")
    if any(info.flag_bits & _ENCRYPTED for info in infos):
        raise Refused("it has a password. Unpack it, and drop the folder")
    encoding = _encoding(infos, language)
    if encoding != "utf-8":
        outcome.notes.append(
            f"{shown} does not say how its names are encoded, so they were read as {encoding}. "
            "If they look wrong, unpack it and drop the folder."
        )

    entries = {}
    for info in infos:
        name = _raw_name(info).decode(encoding) if _lacks_encoding(info) else info.filename
        path = name.replace("\\", "/")  # as older PowerShell and .NET write it
        arrival = None if path.endswith("/") else announce(path, info.file_size, outcome, shown)
        if arrival:
            entries[arrival] = info
            fault = _fault(arrival, info)
            if fault and not arrival.is_refused:
                arrival.refuse(fault, outcome)
    return entries


def read_entry(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """Never more bytes than the directory declares: zipfile stops there, and then finds the checksum wrong."""
    with _refusing_damage("it is damaged in its zip"):
        if info.header_offset < 0:
            raise zipfile.BadZipFile
        with archive.open(info) as entry:
            while chunk := entry.read(_CHUNK_BYTES):
                yield chunk


@contextmanager
def _refusing_damage(reason: str) -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    except _DAMAGE:
        raise Refused(reason) from None


def _fault(arrival: Arrival, info: zipfile.ZipInfo) -> str | None:
    if stat.S_ISLNK(info.external_attr >> 16):
        return "it is a link"
    if arrival.kind == "zip":
        return "it is a zip in a zip. Unpack the outer one, and drop what it holds"
    if info.compress_type not in _READABLE_METHODS:
        method = _OTHER_METHODS.get(info.compress_type, f"method {info.compress_type}")
        return f"it is compressed with {method}. Unpack the zip, and drop the folder"
    return None


def _encoding(infos: Sequence[zipfile.ZipInfo], language: str) -> str:
    """Of the names that do not state theirs. macOS writes UTF-8 without saying so."""
    names = b"\n".join(_raw_name(info) for info in infos if _lacks_encoding(info))
    tag = language.lower()
    local = _CODE_PAGES.get(tag) or _CODE_PAGES.get(tag.partition("-")[0], _WESTERN)
    for encoding in ("utf-8", local):
        with suppress(UnicodeDecodeError):
            names.decode(encoding)
            return encoding
    return _WESTERN


def _lacks_encoding(info: zipfile.ZipInfo) -> bool:
    """If an entry has a second name in Unicode, zipfile has put that into `filename`."""
    has_second_name = info.filename.replace("\\", "/") != info.orig_filename.replace("\\", "/")
    return not (info.flag_bits & _UTF8_NAME or has_second_name)


def _raw_name(info: zipfile.ZipInfo) -> bytes:
    return info.orig_filename.encode("cp437")  # which zipfile has decoded it with
