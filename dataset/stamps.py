"""Tells whether a file has changed, without reading it."""

import ctypes
import sys
from pathlib import Path

if sys.platform == "win32":
    import _winapi
    from ctypes import wintypes

    _FILE_READ_ATTRIBUTES = 0x80
    _SHARE_ALL = 0x7  # others may read, write and delete the file meanwhile
    _FILE_BASIC_INFO = 0
    _get_file_information = ctypes.WinDLL("kernel32", use_last_error=True).GetFileInformationByHandleEx
    _get_file_information.argtypes = (wintypes.HANDLE, ctypes.c_int, wintypes.LPVOID, wintypes.DWORD)

    def _change_time(path: Path) -> int:
        """When the file last changed. NTFS records that, but on Windows `st_ctime` is the time of creation."""
        handle = _winapi.CreateFile(str(path), _FILE_READ_ATTRIBUTES, _SHARE_ALL, 0, _winapi.OPEN_EXISTING, 0, 0)
        try:
            info = (ctypes.c_int64 * 5)()  # the times of creation, access, writing and change, and the attributes
            if not _get_file_information(handle, _FILE_BASIC_INFO, info, ctypes.sizeof(info)):
                raise ctypes.WinError(ctypes.get_last_error())
            return info[3]
        finally:
            _winapi.CloseHandle(handle)


def stamp(path: Path) -> list[int]:
    """[size, time of writing, time of change, inode], which differs whenever the file's content may have changed.

    A file that is copied over another can keep the first two, but not the others. It is a list so that it equals
    a stamp read back from JSON.
    """
    status = path.stat()
    changed_ns = status.st_ctime_ns
    if sys.platform == "win32":
        changed_ns = _change_time(path)
    return [status.st_size, status.st_mtime_ns, changed_ns, status.st_ino]
