"""Recognises the data of a run that release 0.1.0 started.

That release held pictures out by their names, and its digest of the data followed their order and the exact weights
of the encoders. It also read some datasets differently.
"""

from contextlib import suppress
from functools import cached_property

from ..dataset.data import Data, Example
from ..dataset.released.changes import describe_changes
from ..storage import digest
from ..training.validation import choose_groups, hold_out
from .folder import StoredSettings
from .identity import Identity, triggers_of

READING = 3  # stored with a run, whose identity is then today's


def is_from_0_1_0(stored: StoredSettings) -> bool:
    return stored.get("reading") != READING


def held_out_by_name(data: Data, share: float) -> set[str]:
    if not share:
        return set()
    names = sorted({example.name for example in data.with_role("train")}, key=digest)
    return choose_groups({name: name for name in names}, share)


class ReleasedData:
    """One dataset as that release would have known it. Each part is worked out only when it is needed."""

    def __init__(self, data: Data, validation_share: float) -> None:
        self._data = data
        self._share = validation_share

    def match(self, old: Identity, may_read_again: bool) -> Data | None:
        """The data that a run with this identity had, if it came from the same files. Reading again takes time."""
        if _describes(old, self._as_read_now):
            return self._as_read_now
        if may_read_again and self._as_read_then and _describes(old, self._as_read_then):
            return self._as_read_then
        return None

    def note(self, matched: Data) -> str:
        """What is now read differently. Empty if nothing is."""
        if matched is self._as_read_now:
            return ""
        return "\n".join(
            [
                "Graft now reads its dataset differently, and goes on with the new reading.",
                *describe_changes(matched, self._as_read_now),
                "Losses before and after this step may not be comparable. To start again, use another name.",
            ]
        )

    @cached_property
    def _as_read_now(self) -> Data:
        return self._with_held_out(self._data)

    @cached_property
    def _as_read_then(self) -> Data | None:
        with suppress(ValueError, OSError):  # that release refused this dataset, so it started no run on it
            return self._with_held_out(self._data.as_released()) if self._data.as_released else None
        return None

    def _with_held_out(self, data: Data) -> Data:
        return hold_out(data, held_out_by_name(data, self._share))


def _describes(old: Identity, data: Data) -> bool:
    has_same_trigger = old.get("trigger") in (None, triggers_of(data))
    return has_same_trigger and old["data"] == digest(repr([_content(example) for example in data.examples]))


def _content(example: Example) -> tuple[object, ...]:
    keys = [[variant.visual.key, *(text.key for text in variant.all_texts)] for variant in example.variants]
    direction = None
    if example.direction:
        towards, away, distance = example.direction
        direction = towards.key, away.key, distance
    return example.role, example.repeats, example.caption_dropout, tuple(example.bucket), keys, direction
