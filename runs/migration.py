"""Recognises a stored run, also one that release 0.1.0 started on a dataset that is now read differently."""

from contextlib import suppress
from functools import cached_property
from typing import cast

from ..dataset.data import Data
from ..dataset.released.changes import describe_changes
from ..training.families import FIRST_REVISION, LATEST_REVISION
from ..training.settings import TrainSettings
from .folder import StoredSettings
from .identity import REVISION, Identity, Sources, differences, identify

READING = 2  # stored with a run. One that has it is never compared with the earlier reading.
_FROM_THE_DATA = ("data", "examples", "negative", "trigger")  # the keys of an identity


def revision_of(stored: StoredSettings | None) -> int:
    """The revision of the families' defaults that a run started with, or that a new one gets."""
    if stored is None:
        return LATEST_REVISION
    return cast("int", stored["identity"].get(REVISION, FIRST_REVISION))


class Recognition:
    def __init__(self, data: Data, settings: TrainSettings, sources: Sources) -> None:
        self.data = data
        self._settings = settings
        self._sources = sources
        self.identity: Identity = identify(data, settings, sources)

    def differences(self, stored: StoredSettings) -> list[str]:
        """In words. With none, it is this run."""
        return [] if self._released_data_of(stored) else differences(stored["identity"], self.identity)

    def epoch_samples(self, stored: StoredSettings | None) -> int:
        """The samples in an epoch when this run started. So it keeps its length, however its data is now read."""
        if stored and "epoch_samples" in stored:
            return stored["epoch_samples"]
        data = (stored and self._released_data_of(stored)) or self.data
        return sum(example.repeats for example in data.with_role("train"))

    def record_revision(self, revision: int) -> None:
        """Has the run stored with the revision of the families' defaults that it trains with."""
        self.identity[REVISION] = revision

    def note(self, stored: StoredSettings) -> str:
        """For a run that continues, what is now read differently. Empty if nothing is."""
        released = self._released_data_of(stored)
        if released is None:
            return ""
        return "\n".join(
            [
                "Graft now reads its dataset differently, and goes on with the new reading.",
                *describe_changes(released, self.data),
                "Losses before and after this step may not be comparable. To start again, use another name.",
            ]
        )

    def _released_data_of(self, stored: StoredSettings) -> Data | None:
        """The data that the stored run had, if only the way of reading sets it apart from this one."""
        old = stored["identity"]
        if "reading" in stored or not differences(old, self.identity):
            return None
        # Reading the dataset again takes time, so the rest is compared first.
        same_data = {key: value for key, value in self.identity.items() if key in _FROM_THE_DATA}
        if differences(old | same_data, self.identity) or self._released is None:
            return None
        return None if differences(old, identify(self._released, self._settings, self._sources)) else self._released

    @cached_property
    def _released(self) -> Data | None:
        with suppress(ValueError, OSError):  # that release refused this dataset, so it started no run on it
            return self.data.as_released() if self.data.as_released else None
        return None
