"""What has become of an upload's files."""

import errno
from dataclasses import dataclass, field


class Refused(ValueError):
    """For one file, the message is a clause such as "it is hidden". For a whole upload, it is a sentence."""


@dataclass
class Outcome:
    """`Outcome` in web/host/upload-routes.js."""

    folder: str  # as it is typed into Load Dataset
    added: int = 0
    already_there: int = 0
    litter: int = 0  # such as Thumbs.db
    left_out: int = 0  # because the upload stopped early
    replaced: list[str] = field(default_factory=list)
    renamed: list[tuple[str, str]] = field(default_factory=list)  # the name as it was dropped, and as it is now
    refused: list[tuple[str, str]] = field(default_factory=list)  # the name, and the reason
    notes: list[str] = field(default_factory=list)


def why_failed(error: Exception) -> str:
    """A clause for the user."""
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full"
    return f"the disk answered: {error.strerror or error}"
