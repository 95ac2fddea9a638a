"""A run's scores, for the tab, the panel and the report."""

from contextlib import suppress

from ..folder import RunFolder
from ..scores.sheets import KINDS, read_sheet, sheet_file
from ..scores.verdict import Verdict, judge
from .access import is_own_file


def verdicts_of(folder: RunFolder) -> list[Verdict]:
    sheets = [read_sheet(folder, kind) for kind in KINDS if is_own_file(folder, sheet_file(folder, kind))]
    return [judge(sheet, folder.checkpoints()) for sheet in sheets if sheet]


def scoring_times(folder: RunFolder) -> list[int]:
    """When each kind of score was last written. Empty if the run has none."""
    times = []
    for kind in KINDS:
        with suppress(OSError):
            times.append(sheet_file(folder, kind).stat().st_mtime_ns)
    return times
