"""Dataset Items and Update Dataset: the door through which any captioner or masker works on a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

from comfy_api.latest import io, ui

from ..dataset.annotating.settings import ItemSettings, UpdateSettings
from ..dataset.annotating.task import Source, Task
from ..dataset.annotating.work import AUDIO, distinct_files
from ..dataset.items import Dataset, Item, abridge
from ..dataset.media.audio import is_audio
from ..host.annotating import find_due, working, writes
from ..host.graph import Graph, Link, this_node
from ..host.interfaces import require
from ..host.loop import Loop, blocked, expansion
from ..host.progress import log, progress_bar
from ..storage import digest
from .rounds import (
    ITEMS_NODE,
    SOURCES,
    UPDATE_NODE,
    Handle,
    Round,
    Wiring,
    previews_after,
    run_rounds,
    sources_of,
    updates_after,
    write_round,
)
from .widgets import CATEGORY, DATASET, socket, widgets

ITEMS = socket("items")
_ROUNDS_NODE = "GraftUpdateRounds"
_MAX_GB = 4  # of pictures that are given at once
# Hidden inputs that the nodes in between may ask for, as those of ComfyUI's API nodes do.
_PASSED_ON = (
    io.Hidden.extra_pnginfo,
    io.Hidden.auth_token_comfy_org,
    io.Hidden.api_key_comfy_org,
    io.Hidden.comfy_usage_source,
)


class DatasetItems(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=ITEMS_NODE,
            display_name="Dataset Items (Graft)",
            category=CATEGORY,
            search_aliases=["tagger", "wd14", "joycaption", "florence", "mask dataset"],
            description="Gives a dataset's pictures to any captioner or masker, whose results Update Dataset writes.",
            inputs=[
                DATASET.Input("dataset", tooltip="From Load Dataset or Dataset From Images."),
                *widgets(ItemSettings, optional=True),
            ],
            outputs=[
                io.Image.Output("images", tooltip="Whole and upright. Of a clip, one frame.", is_output_list=True),
                io.String.Output("captions", tooltip="As they are written, without the trigger.", is_output_list=True),
                ITEMS.Output("items", tooltip="Connect it to Update Dataset.", is_output_list=True),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, **inputs: object) -> str:
        """What it gives depends on the nodes after it, which ComfyUI's cache does not look at."""
        graph = Graph()
        node_id = this_node()
        updates = [graph.recipe((update, 0), start=node_id) for update in updates_after(graph, node_id)]
        return digest(updates, bool(previews_after(graph, node_id)), writes())

    @classmethod
    def execute(cls, dataset: Dataset, **widgets: object) -> io.NodeOutput:
        require("captioning")
        settings = ItemSettings.model_validate(widgets)
        graph = Graph()
        updates = updates_after(graph, this_node())
        if not updates:
            shown, report = _all_pictures(dataset, settings)
        elif previews_after(graph, this_node()):
            shown, report = _first_round(dataset, settings, [Wiring(graph, update) for update in updates])
        else:
            shown = Round([], [], {})
            report = f"Update Dataset takes the pictures that it needs, {settings.per_round} at a time."
        outputs = shown.outputs(dataset, settings)
        if not shown.items:
            outputs = [blocked(), blocked(), [Handle(dataset, settings)]]
        return io.NodeOutput(*outputs, ui=ui.PreviewText(report))


def _all_pictures(dataset: Dataset, settings: ItemSettings) -> tuple[Round, str]:
    files = distinct_files(dataset)
    faults = {item: AUDIO for item in files if is_audio(item.source)}
    visible = [item for item in files if item not in faults]
    progress = progress_bar()
    shown = Round([], [], faults)
    for items in batched(visible, settings.per_round):
        part = Round.decode(items, settings.size)
        shown = Round(shown.images + part.images, shown.items + part.items, shown.faults | part.faults)
        if sum(image.nbytes for image in shown.images) > _MAX_GB * 10**9:
            raise ValueError(
                f"Dataset Items: the {len(visible):,} pictures would take over {_MAX_GB} GB at once. Connect items to "
                "Update Dataset, which takes a few at a time, or lower size."
            )
        progress(len(shown.items), len(visible))
    left_out = abridge([f"{item.name} is left out: {fault}." for item, fault in shown.faults.items()])
    return shown, f"Pictures: {len(shown.items):,}.\n{left_out}".strip()


def _first_round(dataset: Dataset, settings: ItemSettings, wirings: Sequence[Wiring]) -> tuple[Round, str]:
    """A linked setting of Update Dataset counts as its default here. That node checks for itself what is due."""
    due: dict[Item, list[Task]] = {}
    for wiring in wirings:
        due |= find_due(dataset, wiring.tasks(UpdateSettings.model_validate(wiring.graph.constants(wiring.update_id))))
    shown = Round.decode(list(due)[: settings.per_round], settings.size)
    if not due:
        return shown, "Nothing is left to do, so previews get no pictures."
    report = f"Pictures left to do: {len(due):,}."
    if len(due) > settings.per_round:
        report += f" Previews, and other nodes that do not lead to Update Dataset, get the first {len(shown.items)}."
    return shown, report


@dataclass(frozen=True)
class _Job:
    """All that Update Dataset has been given."""

    wiring: Wiring
    tasks: list[Task]
    handles: list[Handle] = field(repr=False)
    lists: dict[Source, list[Any]] = field(repr=False)  # the first round's, if ComfyUI has run one

    @staticmethod
    def of(items: list[Handle], inputs: Mapping[str, Sequence[Any]]) -> "_Job":
        settings = {name: values[0] for name, values in inputs.items() if name not in SOURCES}
        wiring = Wiring(Graph(), this_node())
        # An input that has not been asked for is a tuple of None.
        lists = {source: values for source in SOURCES if isinstance(values := inputs.get(source), list)}
        return _Job(wiring, wiring.tasks(UpdateSettings.model_validate(settings)), items, lists)

    def due_in_first_round(self) -> list[Task]:
        items = tuple(handle.item for handle in self.handles if handle.item)
        return [task for tasks in find_due(Dataset(items), self.tasks).values() for task in tasks]

    def later(self, due: Mapping[Item, Sequence[Task]]) -> dict[Item, list[Task]]:
        """What the first round leaves to do."""
        first_round = {handle.item.source for handle in self.handles if handle.item}
        answered = {(file, source) for file in first_round for source in self.lists}
        left = {
            item: [task for task in tasks if (item.source, task.source) not in answered] for item, tasks in due.items()
        }
        return {item: tasks for item, tasks in left.items() if tasks}

    async def run(self, loop: Loop | None = None, sources: Sequence[Source] = ()) -> io.NodeOutput:
        """The loop can make `sources`. Whatever else has become due meanwhile waits for the next run."""
        with working(self.handles[0].dataset, self.tasks, "Update Dataset") as work:
            current = {item.source: item for item in work.due}  # the dataset has been read again
            first_round = [current.get(handle.item.source, handle.item) for handle in self.handles if handle.item]
            write_round(work, first_round, self.lists)
            if loop:
                later = self.later(work.due).items()
                waiting = {item: tasks for item, tasks in later if set(sources_of(tasks)) <= set(sources)}
                await run_rounds(work, waiting, self.wiring, loop, self.handles[0])
        log(work.report())
        return io.NodeOutput(work.result(), ui=ui.PreviewText(work.report()))


class UpdateDataset(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        lazy = {"optional": True, "lazy": True}
        return io.Schema(
            node_id=UPDATE_NODE,
            display_name="Update Dataset (Graft)",
            category=CATEGORY,
            search_aliases=["save captions", "save tags", "save masks"],
            description="Writes other nodes' captions and masks beside the pictures, and passes on the whole dataset.",
            is_input_list=True,
            is_output_node=True,
            enable_expand=True,
            inputs=[
                ITEMS.Input("items", tooltip="From Dataset Items."),
                io.String.Input("captions", force_input=True, tooltip="One for each picture.", **lazy),
                io.Mask.Input("masks", tooltip="One or more for each picture, with the subject white.", **lazy),
                *widgets(UpdateSettings, optional=True),
            ],
            outputs=[DATASET.Output(display_name="dataset", tooltip="All of it, once every picture is done.")],
        )

    @classmethod
    def fingerprint_inputs(cls, **inputs: object) -> int:
        return writes()

    @classmethod
    def check_lazy_status(cls, items: list[Handle], **inputs: Sequence[Any]) -> list[str]:
        return list(sources_of(_Job.of(items, inputs).due_in_first_round()))

    @classmethod
    async def execute(cls, items: list[Handle], **inputs: Sequence[Any]) -> io.NodeOutput:
        job = _Job.of(items, inputs)
        later = job.later(find_due(items[0].dataset, job.tasks))
        if not later:
            return await job.run()
        # Only by expanding can a node ask ComfyUI for values that are not its own inputs.
        sources = sources_of([task for tasks in later.values() for task in tasks])
        links = {f"outside_{number}": link for number, link in enumerate(job.wiring.outside(sources))}
        dataset, graph = expansion(_ROUNDS_NODE, {"job": _Handover(job, sources, links)}, links)
        return io.NodeOutput(dataset, expand=graph)


@dataclass(frozen=True)
class _Handover:
    job: _Job
    sources: tuple[Source, ...]
    links: dict[str, Link]  # by the names of the inputs that bring their values


class UpdateRounds(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=_ROUNDS_NODE,
            display_name="Update Dataset's Rounds (Graft)",
            category=CATEGORY,
            description="Runs the nodes between Dataset Items and Update Dataset on a few pictures at a time.",
            is_dev_only=True,
            is_input_list=True,
            accept_all_inputs=True,
            inputs=[socket("job").Input("job", tooltip="From Update Dataset.")],
            outputs=[DATASET.Output(display_name="dataset", tooltip="With all that was written.")],
            hidden=list(_PASSED_ON),
        )

    @classmethod
    async def execute(cls, job: list[_Handover], **outside: list[Any]) -> io.NodeOutput:
        (handover,) = job
        values = {link: outside[name] for name, link in handover.links.items()}
        extra_data = {hidden.name: getattr(cls.hidden, hidden.name) for hidden in _PASSED_ON}
        return await handover.job.run(Loop(Graph(), values, extra_data), handover.sources)


NODES = [DatasetItems, UpdateDataset, UpdateRounds]
