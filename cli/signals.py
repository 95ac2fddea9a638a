"""The ways in which a user stops a command: Ctrl-C, SIGTERM, and closing its terminal."""

import os
import signal
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

_CTRL_CLOSE_EVENT = 2
_console_handlers: list[object] = []  # Windows holds only their addresses


def on_stop(stop: Callable[[int], None]) -> None:
    """Calls `stop` with the signal's number, and lets the process live on. A later call replaces an earlier one."""

    def on_signal(number: int, frame: object) -> None:
        stop(number)

    def on_hangup(number: int, frame: object) -> None:
        _discard_output()
        stop(number)

    signal.signal(signal.SIGINT, on_signal)
    signal.signal(signal.SIGTERM, on_signal)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, on_signal)
        _on_console_close(lambda: on_hangup(signal.SIGBREAK, None))
    elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup, where the run should go on
        signal.signal(signal.SIGHUP, on_hangup)


def _discard_output() -> None:
    """Writing to a closed terminal raises, and so does a pipe to a program that has gone with it. Files stay."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        with suppress(OSError):
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.dup2(nowhere, descriptor)


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    def _on_console_close(stop: Callable[[], None]) -> None:
        """Windows ends the process when the handler returns, or after 5 seconds. So the handler waits for the exit."""

        def handle(event: int) -> bool:
            if event != _CTRL_CLOSE_EVENT:
                return False
            stop()
            threading.main_thread().join()
            return True

        handler = ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)(handle)
        _console_handlers.append(handler)
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
