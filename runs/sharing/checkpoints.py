"""Finds the checkpoints to export. Apart from `sources`, since an export of files alone starts sooner without it."""

from ..choosing import choice_for, choose_checkpoints, find_run
from ..pairs import partners
from .sources import Checkpoints


def find_checkpoints(run: str, choice: str) -> Checkpoints:
    named = find_run(run)
    files = choose_checkpoints(named.folder, choice_for(named, choice))
    return Checkpoints(named.folder, files, next((run.name for run in partners(named.folder)), None))
