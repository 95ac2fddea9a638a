"""An editor that also takes captions for pictures from other nodes, which have no file."""

from collections.abc import Mapping
from dataclasses import replace

from ..captions.lines import normalise
from ..editing.editor import Editor
from ..items import Dataset, Item
from ..sources.load import reload
from ..sources.roots import Roots


class ItemEditor(Editor):
    def __init__(self, roots: Roots, label: str) -> None:
        super().__init__(roots, label)
        self._in_memory: dict[Item, Item] = {}

    def set_captions(self, texts: Mapping[Item, str]) -> dict[Item, Item]:
        in_memory = {
            item: replace(item, captions=(normalise(text),)) for item, text in texts.items() if not item.places
        }
        self._in_memory |= in_memory
        return in_memory | super().set_captions({item: text for item, text in texts.items() if item.places})

    def edited(self, dataset: Dataset) -> Dataset:
        """The dataset with all that has been changed."""
        origins = [self._in_memory.get(part, part) if isinstance(part, Item) else part for part in dataset.origins]
        return reload(replace(dataset, origins=tuple(origins)))
