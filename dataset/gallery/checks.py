"""Runs the report's checks in the background, for as long as somebody is looking at the gallery."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from ..cache import Cache
from ..health.problems import problems_of_items
from ..health.survey import Survey
from ..items import Dataset, Item
from ..last_encoding import last_encoding
from ..media.audio import is_audio
from ..media.plan import plan_cuts

_ABANDONED_SECONDS = 5
_QUIET_SECONDS = 0.3  # after the user's last request
# Beside a training run, a small dataset is checked at once, and a large one slowly.
_UNHURRIED_AFTER = 50  # pictures
_PAUSE_SECONDS = 1
_PAUSES_IN_PLANNING = 5  # which tells of its progress only once in many pictures
_FROM_CAPTIONS = ("No caption", "Caption too long")  # these change with each edit, and need no pixels


class _Abandoned(Exception):
    """Nobody asks any more. What has been measured stays in the cache's index."""


class Checks:
    """The findings are by the items' names."""

    def __init__(self, items: Sequence[Item], cache_folder: Path, index: str, is_training: Callable[[], bool]) -> None:
        self.done = 0
        self.total = len(items)
        self.is_finished = False
        self.findings: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self.twins: list[list[str]] = []
        self.contents: dict[str, str] = {}  # the digest of each usable file
        self._items = items
        self._cache_folder = cache_folder
        self._index = index
        self._is_training = is_training
        self._asked_at = 0.0
        self._quiet_at = 0.0
        self._thread: threading.Thread | None = None

    def keep_going(self) -> None:
        self._asked_at = time.monotonic()
        if not (self.is_finished or (self._thread and self._thread.is_alive())):
            self._thread = threading.Thread(target=self._run, name="graft-checks", daemon=True)
            self.give_way()
            self._thread.start()

    def give_way(self) -> None:
        """To a request that the user is waiting for, since both need Python's one lock."""
        self._quiet_at = time.monotonic() + _QUIET_SECONDS

    def abandon(self) -> None:
        self._asked_at = -_ABANDONED_SECONDS

    def _run(self) -> None:
        sounds = [item for item in self._items if is_audio(item.source)]
        visuals = [item for item in self._items if not is_audio(item.source)]
        self.twins = []
        try:
            self._pace()
            with closing(Cache(self._cache_folder, self._index)) as cache:
                try:
                    for items in filter(None, (visuals, sounds)):
                        self._check(items, cache)
                except _Abandoned:
                    cache.keep_records()
                    raise
        except _Abandoned:
            return
        except OSError:
            logging.exception("Graft: the dataset could not be checked.")
        self.is_finished = True

    def _check(self, items: Sequence[Item], cache: Cache) -> None:
        geometry = last_encoding(items[0]).geometry_for(items[0])
        try:
            survey = Survey(plan_cuts(Dataset(tuple(items)), geometry, cache, self._planned), cache)
            list(survey.decode((), self._progress))
            findings = survey.findings()
        except ValueError as error:  # which stops Encode Dataset too
            self.findings["Skipped"] |= {item.name: str(error) for item in items}
            return

        self.findings["Skipped"] |= {skip.name: skip.reason for skip in findings.plan.skipped}
        for heading, problems in problems_of_items(findings, lambda caption: "").items():
            if heading not in _FROM_CAPTIONS:
                self.findings[heading] |= {item.name: clause for item, clause in problems}
        self.contents |= {cut.item.name: cut.media.digest for cut in findings.plan.cuts}
        self.twins += [[cut.item.name for cut in group] for group in findings.twins]

    def _planned(self, done: int, total: int) -> None:
        for _ in range(_PAUSES_IN_PLANNING):
            self._pace()

    def _progress(self, done: int, total: int) -> None:
        self.done = done
        self.total = total
        self._pace()

    def _pace(self) -> None:
        while (wait := self._quiet_at - time.monotonic()) > 0:
            time.sleep(wait)
        if time.monotonic() - self._asked_at > _ABANDONED_SECONDS:
            raise _Abandoned
        if len(self._items) > _UNHURRIED_AFTER and self._is_training():
            time.sleep(_PAUSE_SECONDS)
