"""Caption Dataset, which writes captions with ComfyUI's own text generation."""

from comfy_api.latest import io, ui

from ..dataset.annotating.asking import InstructionTask
from ..dataset.annotating.instructions import CaptionSettings
from ..dataset.annotating.work import Work
from ..dataset.items import Dataset
from ..dataset.media.cuts import Unusable
from ..host.annotating import find_due, working, writes
from ..host.captioning import Captioner
from ..host.graph import Graph, this_node
from ..host.progress import log, progress_bar
from ..host.protocols import CLIP
from .widgets import CATEGORY, DATASET, widgets


class CaptionDataset(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftCaptionDataset",
            display_name="Caption Dataset (Graft)",
            category=CATEGORY,
            search_aliases=["tagger", "captioner", "auto caption", "describe images", "vlm"],
            description="Writes the missing captions with a vision-language model, each beside its picture or clip.",
            is_output_node=True,
            inputs=[
                DATASET.Input("dataset", tooltip="From Load Dataset or Dataset From Images."),
                io.Clip.Input("clip", lazy=True, tooltip="One that sees pictures and writes text, such as Qwen3-VL."),
                *widgets(CaptionSettings, "instruction"),
                *widgets(CaptionSettings, *list(CaptionSettings.model_fields)[1:], optional=True),
            ],
            outputs=[DATASET.Output(display_name="dataset", tooltip="With the new captions.")],
        )

    @classmethod
    def fingerprint_inputs(cls, **inputs: object) -> int:
        return writes()

    @classmethod
    def check_lazy_status(cls, dataset: Dataset, clip: CLIP | None, **widgets: object) -> list[str]:
        if clip is not None:
            return []
        return ["clip"] if find_due(dataset, [_task(CaptionSettings.model_validate(widgets))]) else []

    @classmethod
    def execute(cls, dataset: Dataset, clip: CLIP | None, **widgets: object) -> io.NodeOutput:
        settings = CaptionSettings.model_validate(widgets)
        task = _task(settings)
        with working(dataset, [task], "Caption Dataset") as work:
            if clip is not None and work.due:
                _caption(work, task, Captioner(clip, settings.max_length, settings.temperature, settings.seed))
        log(work.report())
        return io.NodeOutput(work.result(), ui=ui.PreviewText(work.report()))


def _task(settings: CaptionSettings) -> InstructionTask:
    """The model is known by its loader's settings, so that it need not be loaded."""
    graph = Graph()
    return InstructionTask(this_node(), graph.recipe(graph.links(this_node())["clip"]), settings)


def _caption(work: Work, task: InstructionTask, captioner: Captioner) -> None:
    captioner.check(max(map(task.picture_count, work.due)))
    progress = progress_bar()
    for done, item in enumerate(work.due):
        progress(done, len(work.due))
        try:
            work.write(task, {item: task.answer(item, captioner.ask)})
        except Unusable as fault:
            work.pass_over(item, str(fault))
    progress(len(work.due), len(work.due))


NODES = [CaptionDataset]
