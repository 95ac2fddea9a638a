"""Tells whether a file has changed, without reading it."""

import ctypes
import sys
from pathlib import Path

if sys.platform == "win32":
    import _winapi
    from ctypes import wintypes

    _FILE_READ_ATTRIBUTES, _SHARE_ALL, _FILE_BASIC_INFO = 0x80, 0x7, 0
    _query = ctypes.WinDLL("kernel32", use_last_error=True).GetFileInformationByHandleEx
    _query.argtypes = wintypes.HANDLE, ctypes.c_int, wintypes.LPVOID, wintypes.DWORD

    def _change_time(path: Path) -> int:
        """NTFS keeps it as Unix does, but Python's `st_ctime` is the time of creation there."""
        handle = _winapi.CreateFile(str(path), _FILE_READ_ATTRIBUTES, _SHARE_ALL, 0, _winapi.OPEN_EXISTING, 0, 0)
        try:
            info = (ctypes.c_int64 * 5)()  # the times of creation, access, writing and change, and the attributes
            if not _query(handle, _FILE_BASIC_INFO, info, ctypes.sizeof(info)):
                raise ctypes.WinError(ctypes.get_last_error())
            return info[3]
        finally:
            _winapi.CloseHandle(handle)


def stamp(path: Path) -> list[int]:
    """Changes whenever the file may have: copying can keep the size and the time of writing, but not the other two."""
    status = path.stat()
    changed = status.st_ctime_ns
    if sys.platform == "win32":
        changed = _change_time(path)
    return [status.st_size, status.st_mtime_ns, changed, status.st_ino]
