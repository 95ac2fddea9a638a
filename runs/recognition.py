"""Tells whether a stored run is the one that Train LoRA has been asked for."""

from ..dataset.data import Data
from ..training.settings import TrainSettings
from .branch import Fork
from .folder import StoredSettings
from .identity import Identity, Sources, changed_keys, differences, identify
from .migration import ReleasedData, is_from_0_1_0

_FROM_THE_DATA = ("data", "examples", "trigger")  # keys of an identity


class Recognition:
    def __init__(self, data: Data, settings: TrainSettings, sources: Sources) -> None:
        self.fork = Fork.parse(settings.branch_from)
        self.identity = identify(data, settings, sources, str(self.fork) if self.fork else None)
        self._data = data
        self._released = ReleasedData(data, settings.validation_share)

    def differences(self, stored: StoredSettings) -> list[str]:
        """In words. With none, it is this run."""
        found = differences(self._comparable(stored, self.identity), self.identity)
        if not found and self.fork and self.fork.was_replaced(stored["parent"]):
            return [f"{self.fork.run} has been trained anew"]
        return found

    def changes(self, parent: StoredSettings) -> list[str]:
        """In words: what a branch does differently from its parent."""
        return differences(*self._as_siblings(parent))

    def changed_keys(self, parent: StoredSettings) -> list[str]:
        return changed_keys(*self._as_siblings(parent))

    def epoch_samples(self, stored: StoredSettings) -> int | None:
        """The samples in an epoch when that run started, if it had this data and held out as much."""
        if {"data", "validation_share", "search"} & set(self.changed_keys(stored)):
            return None
        if "epoch_samples" in stored:
            return stored["epoch_samples"]
        data = self._released.match(stored["identity"], may_read_again=True)
        return sum(example.repeats for example in data.with_role("train")) if data else None

    def note(self, stored: StoredSettings) -> str:
        """For a run that continues, what is now read differently. Empty if nothing is."""
        matched = self._released.match(stored["identity"], may_read_again=True) if is_from_0_1_0(stored) else None
        return self._released.note(matched) if matched else ""

    def _as_siblings(self, parent: StoredSettings) -> tuple[Identity, Identity]:
        own = self.identity | {"parent": parent["identity"].get("parent")}
        return self._comparable(parent, own), own

    def _comparable(self, stored: StoredSettings, own: Identity) -> Identity:
        """The stored identity, with today's keys for its data if release 0.1.0 had this data."""
        old = stored["identity"]
        if not is_from_0_1_0(stored):
            return old
        with_this_data = old | {key: own[key] for key in _FROM_THE_DATA if key in own}
        rest_is_same = not changed_keys(with_this_data, own)
        return with_this_data if self._released.match(old, may_read_again=rest_is_same) else old
