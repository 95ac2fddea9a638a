"""The note that says what became of each key, as Markdown for the editor and as plain text for a terminal.

Only a known key's value is ever shown, and none that holds a secret is known in that way.
"""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .files import last_part
from .keys import OFF, describe, is_blank
from .recipe import Entry, Outcome, Recipe, as_words

_UNKNOWN = "Graft does not know these here, so they may change what is learnt"
_LONGEST_VALUE = 60
_LONGEST_REMARK = 400
_WIDTH = 100
# An underscore within a word is no markup, and nor is a full stop before a space.
_MARKUP = re.compile(r"[\\`*\[\]<>&!#|~@:$=+-]|(?<![^\W_])_|_(?![^\W_])|\.(?=\S)|(?<=\d)[.)]")


@dataclass(frozen=True)
class Line:
    subject: str  # in bold, if there is one
    text: str


@dataclass(frozen=True)
class Note:
    summary: str
    sections: Mapping[str, list[Line]]

    def markdown(self) -> str:
        """With no code spans, which the Vue renderer draws illegibly."""
        parts = [_escaped(self.summary)]
        for heading, lines in self.sections.items():
            items = [f"**{_escaped(line.subject)}** " * bool(line.subject) + _escaped(line.text) for line in lines]
            parts += [f"### {heading}", "\n".join(f"- {item}" for item in items)]
        return "\n\n".join(parts)

    def plain(self) -> str:
        parts = [textwrap.fill(_printable(self.summary), _WIDTH)]
        for heading, lines in self.sections.items():
            items = [_printable(f"{line.subject} {line.text}") for line in lines]
            wrapped = [textwrap.fill(item, _WIDTH, initial_indent="  ", subsequent_indent="      ") for item in items]
            parts.append("\n".join([heading, *wrapped]))
        return "\n\n".join(parts)


def write_note(recipe: Recipe, assumed: Mapping[str, object]) -> Note:
    """`assumed` are the settings that come from the trainer's defaults."""
    by_outcome: dict[Outcome | None, list[Entry]] = defaultdict(list)
    for entry in recipe.entries:
        if entry.outcome is None and is_blank(entry.value):
            entry.judge(Outcome.IDLE, OFF)
        by_outcome[entry.outcome].append(entry)

    defaults = [Line("", describe(assumed))] if assumed else []
    sections = {
        "Unsupported: changes what is learnt": [*_each(by_outcome[Outcome.UNSUPPORTED]), *_grouped(by_outcome[None])],
        "Unsupported: does not change what is learnt": _grouped(by_outcome[Outcome.HARMLESS]),
        "Before you run": [
            *(Line("", advice) for advice in recipe.advice),
            *_each(by_outcome[Outcome.MISSING], with_values=False),
        ],
        "Mapped, with a difference": _each(by_outcome[Outcome.NEAR]),
        "Mapped": _each(by_outcome[Outcome.MAPPED]),
        f"Where the file is silent, as in {recipe.trainer}": defaults,
        "Automatic here": _grouped(by_outcome[Outcome.AUTOMATIC]),
        f"No effect in {recipe.trainer} either": _grouped(by_outcome[Outcome.IDLE]),
    }
    unsupported = len(by_outcome[Outcome.UNSUPPORTED]) + len(by_outcome[None])
    verdict = {0: "No unsupported key changes", 1: "1 unsupported key changes"}.get(
        unsupported, f"{unsupported} unsupported keys change"
    )
    summary = f"{recipe.file} is a recipe of {recipe.trainer} for {recipe.model_name}. {verdict} what is learnt."
    return Note(summary, {heading: list(lines) for heading, lines in sections.items() if lines})


def _each(entries: list[Entry], with_values: bool = True) -> list[Line]:
    return [
        Line(
            _shortened(entry.key) + (f" = {_value(entry)}" if with_values else "") + ":",
            _shortened(", ".join(filter(None, entry.remarks)), _LONGEST_REMARK),
        )
        for entry in entries
    ]


def _value(entry: Entry) -> str:
    """Of a path, only its end: workflows get shared."""
    shown = ", ".join(_without_folders(entry.value))
    return _shortened(shown) + " (its default)" * entry.is_default


def _without_folders(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for part in value:
            yield from _without_folders(part)
    elif isinstance(value, dict):
        yield "…"
    else:
        words = as_words(value)
        yield last_part(words) if re.search(r"[/\\].*[/\\]", words) else words


def _grouped(entries: list[Entry]) -> list[Line]:
    """Only their names, after each reason."""
    keys = defaultdict(list)
    for entry in entries:
        keys[entry.remarks[0] if entry.remarks else _UNKNOWN].append(_shortened(entry.key))
    return [Line(f"{reason}:", ", ".join(names)) for reason, names in keys.items()]


def _shortened(text: str, length: int = _LONGEST_VALUE) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def _printable(text: str) -> str:
    """On one line, with nothing that a terminal would act on."""
    return "".join(character if character.isprintable() else "?" for character in " ".join(text.split()))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _printable(text))
