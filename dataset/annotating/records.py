"""Remembers what each node has made of each file, so that no work is done twice, also after a restart."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...storage import digest, write_whole
from ..items import Item
from ..media.probe import digest_file
from ..stamps import stamp

FORMAT_VERSION = 1
_EARLIER_KEPT = 20


@dataclass(frozen=True)
class Outcome:
    """What came of one task for one file. The names of the fields are stored."""

    written: Any = None  # as JSON, enough to tell it from the user's own work. None if nothing was written.
    note: str = ""  # what the report says about it
    is_addition: bool = False  # whether it is a part of a caption


@dataclass(frozen=True)
class Result:
    recipe: str  # a digest of the nodes and settings that gave the outcome
    content: str  # a digest of the file as it was then
    outcome: Outcome
    earlier: tuple[Outcome, ...] = ()  # by the same author. Undo can bring any of them back.


@dataclass(frozen=True)
class Record:
    content: str = ""  # a digest of the file as it is now
    stamp: list[int] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)  # the latest of each author

    def current(self, recipe: str) -> Outcome | None:
        """What this recipe has made of the file as it is now. By any author, since a rebuilt graph has other ids."""
        results = (result for result in self.results.values() if result.recipe == recipe)
        return next((result.outcome for result in results if result.content == self.content), None)

    def made_by(self, author: str) -> tuple[Outcome, ...]:
        """All that it has written, the latest first."""
        result = self.results.get(author)
        return tuple(made for made in (result.outcome, *result.earlier) if made.written) if result else ()


class Records:
    """A folder with a JSON file for each file that has been worked on. Pictures from other nodes get none."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, item: Item) -> Record:
        """Empty if there is none, or it is damaged."""
        if not isinstance(item.source, Path):
            return Record()
        try:
            record = _from_document(json.loads(self._path(item.source).read_bytes()))
            has_changed = record.stamp != stamp(item.source)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return Record()
        if has_changed:  # it may only have been copied or touched
            record = _identified(item.source, record.results)
            self._write(item.source, record)
        return record

    def add(self, item: Item, author: str, recipe: str, outcome: Outcome, forget_additions: bool) -> None:
        if not (isinstance(item.source, Path) and item.source.exists()):  # it may have been deleted meanwhile
            return
        record = self.read(item)
        if not record.content:
            record = _identified(item.source, {})
        kept = {name: old for name, old in record.results.items() if not (forget_additions and old.outcome.is_addition)}
        results = kept | {author: Result(recipe, record.content, outcome, record.made_by(author)[:_EARLIER_KEPT])}
        self._write(item.source, replace(record, results=results))

    def _write(self, source: Path, record: Record) -> None:
        document = {"version": FORMAT_VERSION, **asdict(record)}
        write_whole(self._path(source), json.dumps(document).encode(), durable=False)

    def _path(self, source: Path) -> Path:
        return self.folder / f"{digest(str(source))}.json"


def _identified(source: Path, results: dict[str, Result]) -> Record:
    before_reading = stamp(source)
    return Record(digest_file(source), before_reading, results)


def _from_document(document: dict[str, Any]) -> Record:
    if document["version"] != FORMAT_VERSION:
        raise ValueError("it has another format")
    results = {}
    for author, result in dict(document["results"]).items():
        earlier = tuple(Outcome(**outcome) for outcome in result["earlier"])
        results[author] = Result(result["recipe"], result["content"], Outcome(**result["outcome"]), earlier)
    return Record(document["content"], document["stamp"], results)
