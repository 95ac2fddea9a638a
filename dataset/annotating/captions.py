"""Puts a captioner's text in the place of a caption, or adds it to one."""

import re
from collections.abc import Mapping, Sequence

from ..captions.lines import clean_lines, normalise
from ..items import Item
from .answers import without_thinking
from .editor import ItemEditor
from .records import Outcome
from .settings import CaptionMode
from .task import Answer, Task

_STOPS = ",.!?"


def written_caption(item: Item) -> str:
    """Without the trigger, and without class words that stand in for it."""
    return item.places.text.strip() if item.places else "\n".join(item.captions)


class CaptionTask(Task):
    title = "Captions"
    source = "captions"

    def __init__(self, node_id: str, recipe: str, mode: CaptionMode) -> None:
        super().__init__(node_id, recipe)
        self._mode = mode
        self._adds = mode in ("add before", "add after")

    def obstacle(self, item: Item) -> str:
        return item.places.locked if item.places else ""

    def exists(self, item: Item) -> bool:
        return bool(written_caption(item))

    def may_overwrite(self, item: Item, earlier: Sequence[Outcome]) -> bool:
        """A node's own caption is renewed too, unless someone has edited it."""
        return self._mode != "fill missing" or any(made.written == written_caption(item) for made in earlier)

    def write(
        self, answers: Mapping[Item, Answer], earlier: Mapping[Item, Sequence[Outcome]], editor: ItemEditor
    ) -> dict[Item, Outcome]:
        outcomes = {}
        texts = {}
        for item, answer in answers.items():
            given = _text_of(answer.value, item)
            if not given:
                outcomes[item] = Outcome(note=answer.note or "No caption came")
                continue
            texts[item], outcomes[item] = self._changed(item, given, earlier[item], answer.note)
        for refused in texts.keys() - editor.set_captions(texts).keys():
            del outcomes[refused]
            if self.exists(refused) and not self._adds:
                outcomes[refused] = Outcome()  # or the next run would replace an edit that was made during this one
        return outcomes

    def _changed(self, item: Item, given: str, earlier: Sequence[Outcome], note: str) -> tuple[str, Outcome]:
        """The item's new text."""
        if not self._adds:
            return given, Outcome(given, note)
        addition = normalise(given)
        lines = clean_lines(written_caption(item))
        for made in (made for made in earlier if made.is_addition):
            shorter = [_without(line, made.written) for line in lines]
            if shorter != lines:  # only one of them is there, and an older one may since have been typed by hand
                lines = shorter
                break
        if _part(addition).search(normalise("\n".join(lines))):
            return "\n".join(lines), Outcome()
        for index in self._lines_to_extend(item, lines):
            pair = (addition, lines[index]) if self._mode == "add before" else (lines[index], addition)
            lines[index] = _joined(*pair)
        return "\n".join(lines), Outcome(addition, note, is_addition=True)

    def _lines_to_extend(self, item: Item, lines: list[str]) -> list[int]:
        """So that every caption that is trained on gets the addition once."""
        filled = [index for index, line in enumerate(lines) if line.strip()] or [0]
        is_list = item.places and item.places.row and item.places.row.is_list
        if item.options.caption_lines == "each" or is_list:
            return filled
        is_at_start = item.options.caption_lines == "first" or self._mode == "add before"
        return filled[:1] if is_at_start else filled[-1:]


def _text_of(value: object, item: Item) -> str:
    if isinstance(value, list) and len(value) == 1:  # as some captioners answer for a batch of one
        (value,) = value
    if not isinstance(value, str | None):
        raise ValueError(f"captions holds a {type(value).__name__} for {item.name}. Connect one text for each picture.")
    return "\n".join(clean_lines(without_thinking(value or ""))).strip()


def _joined(first: str, second: str) -> str:
    if not (first and second):
        return first or second
    return f"{first} {second}" if first[-1] in _STOPS else f"{first}, {second}"


def _part(text: str) -> re.Pattern[str]:
    """Finds the text as whole tags or sentences, so that "cat" is not found in "black cat"."""
    end = "" if text[-1] in _STOPS else rf"(?=[{_STOPS}]|\Z)"
    return re.compile(rf"(?:\A|(?<=[{_STOPS}] )){re.escape(text)}{end}")


def _without(line: str, addition: str) -> str:
    found = _part(addition).search(line)
    if not found:
        return line
    return _joined(line[: found.start()].rstrip(", "), line[found.end() :].lstrip(f"{_STOPS} "))
