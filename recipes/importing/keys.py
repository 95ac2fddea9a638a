"""A file's keys under the names that a reader knows. Any that the reader says nothing about is unsupported."""

import math
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from .recipe import Entry, Outcome, Recipe, as_words

OFF = "Off or empty"
_MOST_KEYS = 2000
_LONGEST_TEXT = 32_000
_FLAGS = {"true": True, "false": False, "1": True, "0": False}


def is_blank(value: object) -> bool:
    return value in (None, "", [], {})


@dataclass(frozen=True)
class _Given:
    value: object
    entry: Entry | None  # None for a trainer's default


@dataclass(frozen=True)
class Keys:
    """Where a method takes `names`, they are one text with spaces between them."""

    recipe: Recipe
    _given: dict[str, _Given] = field(default_factory=dict)
    _prefix: str = ""

    def within(self, section: str) -> Self:
        """The keys whose names start with this and a dot."""
        return replace(self, _prefix=f"{self._prefix}{section}.")

    def names(self) -> list[str]:
        return [name.removeprefix(self._prefix) for name in self._given if name.startswith(self._prefix)]

    # Filling it, and translating one program's keys into another's.

    def add(self, name: str, value: object, written: str = "") -> None:
        """A key of the file. `written` is its name there, if that differs."""
        if len(self.recipe.entries) >= _MOST_KEYS:
            raise self.recipe.error(f"it has more than {_MOST_KEYS:,} keys.")
        entry = Entry(written or self._prefix + name, value)
        self.recipe.entries.append(entry)
        self._put(name, _Given(value, entry))

    def assume(self, defaults: Mapping[str, object]) -> None:
        for name, value in defaults.items():
            self._given.setdefault(self._prefix + name, _Given(value, None))

    def change(self, name: str, value: object) -> None:
        self._given[self._prefix + name] = replace(self._get(name), value=value)

    def derive(self, name: str, value: object, source: str) -> None:
        """A key that follows from another, which gets its verdict."""
        self._put(name, _Given(value, self._get(source).entry))

    def rename(self, old: str, new: str) -> None:
        if self._prefix + old in self._given:
            self._put(new, self._given.pop(self._prefix + old))

    def discard(self, names: str, why: str) -> None:
        """Keys that the trainer never sees."""
        self.idle(names, why)
        for name in names.split():
            self._given.pop(self._prefix + name, None)

    def split(self, name: str) -> None:
        """The key's parts are about to be added in its place."""
        entry = self._get(name).entry
        if name in self:
            self.recipe.entries[:] = [other for other in self.recipe.entries if other is not entry]
        self._given.pop(self._prefix + name, None)

    def _put(self, name: str, given: _Given) -> None:
        if self._get(name).entry is not given.entry:
            self.idle(name, "Another key takes its place")
        self._given[self._prefix + name] = given

    def _get(self, name: str) -> _Given:
        return self._given.get(self._prefix + name, _Given(None, None))

    # Reading values. People and programs write numbers as text, too.

    def __contains__(self, name: str) -> bool:
        return not is_blank(self.raw(name))

    def raw(self, name: str) -> object:
        return self._get(name).value

    def number(self, name: str, default: float = 0) -> float:
        return self._as_number(name, self.raw(name)) if name in self else default

    def whole(self, name: str, default: int = 0) -> int:
        value = self.raw(name)
        number = self.number(name, default)
        if number % 1:
            raise self.error(name, "a whole number")
        return value if type(value) is int else int(number)  # a seed may have more digits than a float

    def numbers(self, name: str) -> list[float]:
        """One number, a list, or text such as "512,650"."""
        parts = [part for text in self.texts(name) for part in text.strip("()[] ").split(",")]
        return [self._as_number(name, part) for part in parts if part.strip()]

    def flag(self, name: str, default: bool = False) -> bool:
        word = self.text(name, str(default)).lower()
        if word not in _FLAGS:
            raise self.error(name, "true or false")
        return _FLAGS[word]

    def text(self, name: str, default: str = "") -> str:
        return self._as_text(name, self.raw(name)) if name in self else default

    def texts(self, name: str) -> list[str]:
        value = self.raw(name)
        return [self._as_text(name, part) for part in (value if isinstance(value, list) else [value]) if name in self]

    def of_kind(self, name: str, kind: type) -> object:
        readers: dict[type, Callable[[str], object]] = {bool: self.flag, int: self.whole, float: self.number}
        return readers.get(kind, self.text)(name)

    def is_off(self, name: str, neutral: object = 0) -> bool:
        """Whether it is absent, or at the value that does nothing."""
        if name not in self:
            return True
        word = as_words(self.raw(name)).lower()
        if isinstance(neutral, str):
            return word == neutral
        try:
            return float(_FLAGS.get(word, word)) == neutral
        except ValueError:
            return False

    def error(self, name: str, wanted: str) -> ValueError:
        entry = self._get(name).entry
        key = entry.key if entry else name
        return self.recipe.error(f"{key} should be {wanted}, not {reprlib.repr(self.raw(name))}.")

    def _as_number(self, name: str, value: object) -> float:
        try:
            number = float(str(value))
        except ValueError:
            raise self.error(name, "a number") from None
        if not math.isfinite(number):
            raise self.error(name, "a number")
        return number

    def _as_text(self, name: str, value: object) -> str:
        if isinstance(value, list | dict) or len(str(value)) > _LONGEST_TEXT:
            raise self.error(name, f"one value of at most {_LONGEST_TEXT:,} characters")
        return str(value).strip()

    # Saying what becomes of a key.

    def map(self, names: str, settings: Mapping[str, object], difference: str = "") -> None:
        """These keys, or the trainer's defaults for them, give these settings."""
        self.recipe.settings.update(settings)
        entries = [self._get(name).entry for name in names.split() if name in self]
        for entry in filter(None, entries[:1] if entries[:1] != [None] else entries):
            self.recipe.origins.update(dict.fromkeys(settings, entry.key))
        remark = describe(settings)
        self.judge(names, Outcome.MAPPED, remark)
        if difference and names:
            self.judge(names.split()[0], Outcome.NEAR, f"{remark}. {difference}" if remark else difference)

    def copy(self, table: Mapping[str, tuple[str, bool | int | float]]) -> None:
        """Keys that mean the same as one setting: its name, and the trainer's default, whose type it has."""
        for name, (setting, default) in table.items():
            value = self.of_kind(name, type(default)) if name in self else default
            if value or default:
                self.map(name, {setting: value})
            else:
                self.recipe.settings[setting] = value
                self.idle(name)

    def unsupported(self, name: str, why: str) -> None:
        self.judge(name, Outcome.UNSUPPORTED, why)

    def refuse(self, names: str, why: str, neutral: object = 0) -> None:
        """Keys that change what is learnt, unless they are at `neutral`."""
        for name in names.split():
            if self.is_off(name, neutral):
                self.idle(name, "At the value that changes nothing" if neutral else OFF)
            else:
                self.unsupported(name, why)

    def harmless(self, names: str, why: str) -> None:
        for name in names.split():
            self.judge(name, *((Outcome.IDLE, OFF) if self.is_off(name) else (Outcome.HARMLESS, why)))

    def automatic(self, names: str, why: str) -> None:
        self.judge(names, Outcome.AUTOMATIC, why)

    def idle(self, names: str, why: str = OFF) -> None:
        self.judge(names, Outcome.IDLE, why)

    def judge(self, names: str, outcome: Outcome, remark: str) -> None:
        for name in names.split():
            given = self._get(name)
            if given.entry is None and outcome in (Outcome.UNSUPPORTED, Outcome.NEAR) and name in self:
                given = _Given(given.value, Entry(self._prefix + name, given.value, is_default=True))
                self._given[self._prefix + name] = given
                self.recipe.entries += filter(None, [given.entry])
            if given.entry:
                given.entry.judge(*((outcome, remark) if name in self else (Outcome.IDLE, OFF)))


def describe(settings: Mapping[str, object]) -> str:
    """Such as "rank 16, alpha 1"."""
    return ", ".join(
        f"{name.partition('.')[2]} {as_words(value) or 'empty'}".replace("\n", " / ")
        for name, value in settings.items()
    )
