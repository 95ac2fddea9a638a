"""The nodes that look at what a run has made."""

from comfy_api.latest import io, ui

from ..host.progress import progress_bar
from ..host.protocols import CLIP, ModelPatcher
from ..runs.compare import apply_checkpoint, choose_checkpoints, compare_checkpoints
from ..runs.folder import RunFolder
from ..runs.store import RunStore
from ..sampling.previews import Previews
from .widgets import CATEGORY, as_image, socket


def _run_input() -> io.Input:
    return io.String.Input(
        "run", default="my_lora", tooltip="The run's folder under output/graft, or Train LoRA's `run`."
    )


def _folder(run: str) -> RunFolder:
    return RunStore().named(run.strip())


def _fingerprint(run: str | None) -> object:
    """Changes when the run's checkpoints do, so that ComfyUI runs the node again."""
    if not run:  # a linked name arrives as None, and then ComfyUI follows the node that gives it
        return run
    try:
        return [(step, path.stat().st_mtime_ns) for step, path in _folder(run).checkpoints().items()]
    except (OSError, ValueError):  # running the node reports it
        return float("nan")


class LoadCheckpoint(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftLoadCheckpoint",
            display_name="Load Run Checkpoint (Graft)",
            category=CATEGORY,
            description="Applies one checkpoint of a run, finished or not, as Load LoRA would.",
            inputs=[
                io.Model.Input("model", tooltip="The model that the run trained on."),
                _run_input(),
                io.String.Input("checkpoint", default="latest", tooltip="`best`, `latest`, or a step such as 750."),
                io.Float.Input("strength", default=1, min=-100, max=100, step=0.01, tooltip="How strongly it applies."),
                io.Clip.Input("clip", optional=True, tooltip="For a run that trained the text encoder too."),
            ],
            outputs=[io.Model.Output(), io.Clip.Output()],
        )

    @classmethod
    def fingerprint_inputs(cls, run: str | None, **others: object) -> object:
        return _fingerprint(run)

    @classmethod
    def execute(
        cls, model: ModelPatcher, run: str, checkpoint: str, strength: float, clip: CLIP | None = None
    ) -> io.NodeOutput:
        folder = _folder(run)
        file, *others = choose_checkpoints(folder, checkpoint).values()
        if others:
            raise ValueError(f"`checkpoint` is {checkpoint!r}, which names {len(others) + 1} checkpoints. Name one.")
        return io.NodeOutput(*apply_checkpoint(model, clip, folder, file, strength))


class CompareCheckpoints(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftCompareCheckpoints",
            display_name="Compare Checkpoints (Graft)",
            category=CATEGORY,
            description="Draws a labelled grid of a run's checkpoints against prompts and strengths.",
            is_output_node=True,
            inputs=[
                io.Model.Input("model", tooltip="The model that the run trained on, without the new adapter."),
                socket("previews").Input("previews", tooltip="The prompts, seed and sampler, from Preview Settings."),
                _run_input(),
                io.String.Input("checkpoints", default="all", tooltip="`all`, or a list such as 500, best, latest."),
                io.String.Input("strengths", default="1", tooltip="A list such as 0.5, 0.75, 1."),
            ],
            outputs=[io.Image.Output(display_name="grid")],
        )

    @classmethod
    def fingerprint_inputs(cls, run: str | None, **others: object) -> object:
        return _fingerprint(run)

    @classmethod
    def execute(
        cls, model: ModelPatcher, previews: Previews, run: str, checkpoints: str, strengths: str
    ) -> io.NodeOutput:
        sheet = compare_checkpoints(model, previews, _folder(run), checkpoints, strengths, progress_bar())
        image = as_image(sheet)
        return io.NodeOutput(image, ui=ui.PreviewImage(image))


NODES = [LoadCheckpoint, CompareCheckpoints]
