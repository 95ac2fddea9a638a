"""A task is one thing that a node makes for each file: a caption, a loss mask or extra crops."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..items import Item
from .editor import ItemEditor
from .records import Outcome, Record

type Source = Literal["captions", "masks"]


@dataclass(frozen=True)
class Answer:
    value: Any  # what the captioner or the masker gave. None if it gave nothing.
    note: str = ""  # what the report is to say about it


class Task(ABC):
    title: ClassVar[str]  # in the report
    source: ClassVar[Source]  # the input that answers it

    def __init__(self, node_id: str, recipe: str) -> None:
        self.author = f"{node_id} {self.title}"
        self.recipe = recipe  # a digest of all the settings that the result depends on

    @abstractmethod
    def obstacle(self, item: Item) -> str:
        """A clause, if the task cannot be done for this item."""

    @abstractmethod
    def exists(self, item: Item) -> bool:
        """Whether the item has such a thing already, from anyone."""

    @abstractmethod
    def may_overwrite(self, item: Item, earlier: Sequence[Outcome]) -> bool:
        """Asked of an item that has one. `earlier` is what this node has made for it."""

    @abstractmethod
    def write(
        self, answers: Mapping[Item, Answer], earlier: Mapping[Item, Sequence[Outcome]], editor: ItemEditor
    ) -> dict[Item, Outcome]:
        """An outcome for each item, but for those that the editor refuses and that are to be tried again."""

    def is_due(self, item: Item, record: Record) -> bool:
        done = record.current(self.recipe)
        if done:
            return done.written is not None and not self.exists(item)  # deleting a result asks for another
        return not self.exists(item) or self.may_overwrite(item, record.made_by(self.author))
