"""The keys of one part of a settings file. A reader has to do something with each of them, or the node stops."""

import difflib
import math
import reprlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ... import limits
from ...items import Item
from ...media.buckets import Size
from ...options import Options
from ..layout import Layout
from ..ledger import Ledger

_TYPE_NAMES: dict[type, str] = {
    str: 'text in "quotes"',
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a [list]",
}
_LARGEST_NUMBER = 2**63


@dataclass
class Section:
    file: Path
    keys: Mapping[str, object]  # a key whose value is null counts as absent
    base: Options  # from the node
    layout: Layout  # from the node
    ledger: Ledger
    _known: set[str] = field(default_factory=set, init=False)  # the keys that the reader has asked for

    def __contains__(self, key: str) -> bool:
        return self.keys.get(key) is not None

    def error(self, message: str) -> ValueError:
        return ValueError(f"{self.file}: {message}")

    def note(self, message: str) -> None:
        self.ledger.notes.append(f"{self.file.name}: {message}")

    def sections(self, key: str) -> list["Section"]:
        """The one [key] section, or all the [[key]] sections."""
        value = self.raw(key)
        parts = [] if value is None else [value] if isinstance(value, dict) else value
        if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
            raise self.error(f"{key} should be a section, or a list of sections.")
        return [replace(self, keys=part) for part in parts]

    def section(self, key: str) -> "Section":
        """The [key] section, which is empty if there is none."""
        return next(iter(self.sections(key)), replace(self, keys={}))

    def inheriting(self, *parents: "Section") -> "Section":
        """With the keys of `parents` that have not been asked for there. A later parent wins."""
        inherited = {key: value for parent in parents for key, value in parent.keys.items() if key not in parent._known}
        return replace(self, keys={**inherited, **self.keys})

    def raw(self, key: str) -> object:
        self._known.add(key)
        return self.keys.get(key)

    def take[Value](self, key: str, kind: type[Value], default: Value) -> Value:
        value = self.raw(key)
        return default if value is None else self.check(key, value, kind)

    def check[Value](self, key: str, value: object, kind: type[Value]) -> Value:
        """`value`, if it is of that kind. 1 and 1.0 are both numbers and whole numbers, and no number is negative."""
        if kind in (int, float) and isinstance(value, int | float) and not isinstance(value, bool):
            if not 0 <= value < _LARGEST_NUMBER:
                raise self.error(f"{key} cannot be negative, or as large as that.")
            value = float(value) if kind is float or value % 1 else int(value)
        if type(value) is not kind:  # not isinstance, to which `true` is a whole number
            raise self.error(f"{key} should be {_TYPE_NAMES[kind]}, not {reprlib.repr(value)}.")
        if isinstance(value, str) and len(value) > limits.CAPTION_BYTES:
            raise self.error(f"{key} is longer than the limit of {limits.CAPTION_BYTES:,} characters.")
        return value

    def take_list[Value](self, key: str, kind: type[Value]) -> list[Value]:
        """One value or a list of them. Empty if the key is absent."""
        value = self.raw(key)
        values = [] if value is None else value if isinstance(value, list) else [value]
        return [self.check(key, value, kind) for value in values]

    def take_count(self, key: str, default: int, most: int) -> int:
        return self.check_count(key, self.take(key, int, default), most)

    def take_repeats(self, key: str, default: int = 1) -> int:
        repeats = self.take(key, float, float(default))
        if repeats % 1:
            raise self.error(
                f"{key} is {repeats}, but Graft's repeats are whole numbers. Scale them all until they are."
            )
        return self.check_count(key, int(repeats), limits.REPEATS)

    def check_count(self, key: str, count: int, most: int) -> int:
        if not 1 <= count <= most:
            raise self.error(f"{key} cannot be {count}. It should be from 1 to {most:,}.")
        return count

    def take_share(self, key: str) -> float:
        share = self.take(key, float, 0.0)
        if share > 1:
            raise self.error(f"{key} cannot be {share}. It should be from 0 to 1.")
        return share

    def take_separator(self, key: str, default: str) -> str:
        separator = self.take(key, str, default)
        if not separator:
            raise self.error(f"{key} cannot be empty.")
        return separator

    def take_size(self, key: str) -> Size | None:
        value = self.raw(key)
        return None if value is None else self.check_size(key, value)

    def check_size(self, key: str, value: object) -> Size:
        """One side of a square, or [width, height]."""
        sides = [self.check(key, side, int) for side in (value if isinstance(value, list) else [value])]
        if len(sides) not in (1, 2) or not all(sides):
            raise self.error(f"{key} should be one number or [width, height], not {reprlib.repr(value)}.")
        return sides[0], sides[-1]

    def take_caption_suffix(self, key: str, default: tuple[str, ...]) -> tuple[str, ...]:
        extension = self.take(key, str, "")
        return ("." + extension.lower().lstrip("."),) if extension else default

    def take_folder(self, key: str) -> Path | None:
        return self.path(key, self.take(key, str, ""), is_folder=True)

    def take_file(self, key: str) -> Path | None:
        return self.path(key, self.take(key, str, ""), is_folder=False)

    def path(self, key: str, written: str, is_folder: bool | None) -> Path | None:
        """None if it is blank, as in a template. A relative path starts beside the settings file."""
        if not written.strip():
            return None
        try:
            path = self.ledger.find(written, self.file)
        except OSError as error:
            raise type(error)(f"{self.file}: {error}") from None
        except ValueError as error:
            raise self.error(str(error)) from None
        if is_folder is not None and is_folder != path.is_dir():
            raise self.error(f"{key} should be a {'folder' if is_folder else 'file'}, but {written} is not one.")
        return path

    def pass_over(self, keys: Collection[str]) -> None:
        """Keys that do not change what is learnt, or that only act together with one that is refused."""
        self._known.update(keys)

    def pass_over_batch_size(self) -> None:
        if self.raw("batch_size") not in (None, 1):
            self.note("batch_size is not used. Set it on Train LoRA.")

    def refuse(self, harmless: Mapping[str, object]) -> None:
        """Keys that Graft cannot honour, each with the value at which it does nothing. Any that is off is harmless."""
        for key, neutral in harmless.items():
            value = self.raw(key)
            if value is not None and value != neutral and (value or neutral):
                raise self.unsupported(f"{key} = {reprlib.repr(value)}")

    def unsupported(self, setting: str) -> ValueError:
        return self.error(f"{setting} changes what is learnt, and Graft cannot do it. Remove it to train without it.")

    def finish(self) -> None:
        """Stop at a key that the reader does not know, since it may change what is learnt."""
        for key in self.keys:
            if key not in self._known:
                close = difflib.get_close_matches(str(key)[:100], self._known, 1)
                advice = f"Did you mean {close[0]}?" if close else "Remove it to train without it."
                raise self.error(f"Graft does not know the key {reprlib.repr(key)} here. {advice}")

    def take_options(self, option_for_key: Mapping[str, str]) -> dict[str, object]:
        """The values of the keys that mean just the same as a widget, by that widget's name."""
        values = {option: self.raw(key) for key, option in option_for_key.items()}
        return {option: value for option, value in values.items() if value is not None}

    def options(self, defaults: Mapping[str, object], given: Mapping[str, object], repeats: int) -> Options:
        """The file wins, then a widget that the user changed, then the trainer's default. Repeats multiply."""
        options = self.base.with_defaults(str(self.file), defaults)
        options = options.changed(str(self.file), **given, repeats=self.base.repeats * repeats)
        for widget, value in self.base.chosen().items():
            if widget in given and getattr(options, widget) != value:
                self.note(f"it sets `{widget}` itself, so Load Dataset's is not used there.")
        return options

    def warn_if_empty(self, items: Sequence[Item], source: Path) -> None:
        if not items:
            name = self.ledger.roots.name(source)
            self.ledger.warnings.append(f"{self.file.name} names {name}, which has no usable picture or video.")


def side_of_square(size: Size) -> int:
    """The `resolution` with the same area."""
    return math.isqrt(math.prod(size))
