"""How a dataset goes from Dataset Items through other nodes to Update Dataset, a few pictures at a time.

Update Dataset runs the nodes in between itself, in a `Loop`. Only if ComfyUI runs some of them anyway, for a preview or
the like, does Dataset Items give it pictures. Those are then the first round.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import torch

from ..dataset.annotating import views
from ..dataset.annotating.captions import CaptionTask, written_caption
from ..dataset.annotating.masks import CropTask, MaskTask
from ..dataset.annotating.settings import ItemSettings, UpdateSettings
from ..dataset.annotating.task import Answer, Source, Task
from ..dataset.annotating.work import Work
from ..dataset.items import Dataset, Item
from ..dataset.media.cuts import Unusable
from ..host.graph import Graph, Link
from ..host.loop import Loop, links_into
from ..host.progress import progress_bar
from ..storage import digest
from .widgets import as_image

ITEMS_NODE = "GraftDatasetItems"
UPDATE_NODE = "GraftUpdateDataset"
SOURCES: tuple[Source, ...] = ("captions", "masks")
_ITEMS_OUTPUT = 2


@dataclass(frozen=True)
class Handle:
    """A member of Dataset Items' `items`. If it gives no pictures, there is one with no item."""

    dataset: Dataset = field(repr=False)
    settings: ItemSettings
    item: Item | None = None


@dataclass(frozen=True)
class Round:
    images: list[torch.Tensor]
    items: list[Item]
    faults: dict[Item, str]  # a clause for each item that cannot be decoded

    @staticmethod
    def decode(items: Sequence[Item], size: int) -> "Round":
        images = {}
        faults = {}
        for item in items:
            try:
                images[item] = as_image(views.whole(item, size))
            except Unusable as fault:
                faults[item] = str(fault)
        return Round(list(images.values()), list(images), faults)

    def outputs(self, dataset: Dataset, settings: ItemSettings) -> list[list[Any]]:
        """Those of Dataset Items."""
        handles = [Handle(dataset, settings, item) for item in self.items]
        return [self.images, list(map(written_caption, self.items)), handles]


def updates_after(graph: Graph, items_id: str) -> list[str]:
    """The Update Dataset nodes that take this node's `items`."""
    updates = [reader for reader in graph.readers(items_id) if graph.kind(reader) == UPDATE_NODE]
    return [update for update in updates if graph.links(update).get("items") == (items_id, _ITEMS_OUTPUT)]


def previews_after(graph: Graph, items_id: str) -> list[str]:
    """The nodes before Update Dataset, or beside it, that make ComfyUI run Dataset Items for their own sake."""
    return sorted(filter(graph.is_output, graph.downstream(items_id, ends=[UPDATE_NODE])))


class Wiring:
    """The nodes between a Dataset Items and an Update Dataset. Raises ValueError if they cannot work together."""

    def __init__(self, graph: Graph, update_id: str) -> None:
        links = graph.links(update_id)
        self.graph = graph
        self.update_id = update_id
        self.items_id = links["items"][0]
        if graph.kind(self.items_id) != ITEMS_NODE:
            raise ValueError("Update Dataset: connect items straight from Dataset Items.")
        self.targets = {source: links[source] for source in SOURCES if source in links}
        if not self.targets:
            raise ValueError("Update Dataset has nothing to write. Connect captions, masks or both.")

        self._body = graph.downstream(self.items_id, ends=[UPDATE_NODE])
        for source, (node_id, _) in self.targets.items():
            if node_id not in (self.items_id, *self._body):
                raise ValueError(
                    f"Update Dataset: {source} is not made from the Dataset Items node that gives items, so they would "
                    "not belong together. Connect that node's images or captions to the nodes that make them."
                )

    def tasks(self, settings: UpdateSettings) -> list[Task]:
        size = ItemSettings.model_validate(self.graph.constants(self.items_id)).size
        recipes = {
            source: digest(self.graph.recipe(link, self.items_id), size) for source, link in self.targets.items()
        }
        tasks: list[Task] = []
        if "captions" in recipes:
            recipe = digest(recipes["captions"], settings.caption_mode)
            tasks.append(CaptionTask(self.update_id, recipe, settings.caption_mode))
        if "masks" in recipes and settings.mask_use != "extra crop":
            tasks.append(MaskTask(self.update_id, recipes["masks"], settings))
        if "masks" in recipes and settings.mask_use != "loss mask":
            tasks.append(CropTask(self.update_id, recipes["masks"], settings))
        return tasks

    def outside(self, sources: Sequence[Source]) -> list[Link]:
        """What the nodes that make these need besides the pictures, such as their models."""
        links = links_into(self.graph, self._body, [self.targets[source] for source in sources])
        return [link for link in links if link[0] != self.items_id]


def sources_of(tasks: Sequence[Task]) -> tuple[Source, ...]:
    return tuple(source for source in SOURCES if any(task.source == source for task in tasks))


def write_round(work: Work, items: Sequence[Item], lists: Mapping[Source, Sequence[object]]) -> None:
    """Writes the members of each list that the items are still waiting for."""
    answers: dict[Task, dict[Item, Answer]] = defaultdict(dict)
    for source, values in lists.items():
        if len(values) != len(items):
            raise ValueError(
                f"Update Dataset: {source} is a list of {len(values)} for {len(items)} pictures, so they cannot be "
                "paired. The nodes before it must give one for each picture, and not join them in a batch."
            )
        for item, value in zip(items, values, strict=True):
            for task in work.due.get(item, ()):
                if task.source == source:
                    answers[task][item] = Answer(value)
    for task, by_item in answers.items():
        work.write(task, by_item)


async def run_rounds(
    work: Work, waiting: Mapping[Item, Sequence[Task]], wiring: Wiring, loop: Loop, first: Handle
) -> None:
    progress = progress_bar()
    done = 0
    for sources, items in _rounds(waiting, first.settings.per_round):
        progress(done, len(waiting))
        await _run_round(work, items, {source: wiring.targets[source] for source in sources}, wiring, loop, first)
        done += len(items)
    progress(done, len(waiting))


async def _run_round(
    work: Work, items: Sequence[Item], targets: Mapping[Source, Link], wiring: Wiring, loop: Loop, first: Handle
) -> None:
    """A function of its own, so that a round's pictures are let go before the next are decoded."""
    shown = Round.decode(items, first.settings.size)
    for item, fault in shown.faults.items():
        work.pass_over(item, fault)
    if shown.items:
        outputs = shown.outputs(first.dataset, first.settings)
        given = {(wiring.items_id, number): output for number, output in enumerate(outputs)}
        write_round(work, shown.items, await loop.run(given, targets))


def _rounds(waiting: Mapping[Item, Sequence[Task]], size: int) -> Iterator[tuple[tuple[Source, ...], Sequence[Item]]]:
    """The items of a round need the same inputs, so that a captioner does not run for one that only lacks a mask."""
    by_sources = defaultdict(list)
    for item, tasks in waiting.items():
        by_sources[sources_of(tasks)].append(item)
    for sources, items in by_sources.items():
        for some in batched(items, size):
            yield sources, some
