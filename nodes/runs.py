"""The nodes that look at what a run has made."""

from comfy_api.latest import io, ui

from ..host.progress import log, progress_bar
from ..host.protocols import CLIP, ModelPatcher
from ..runs.choosing import apply_checkpoint, choose_checkpoints
from ..runs.compare import Comparison, compare_checkpoints
from ..runs.folder import RunFolder
from ..runs.pairs import partners
from ..runs.store import RunStore
from ..sampling.inputs import PreviewInputs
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
        folder = _folder(run)
        paths = [path for own in (folder, *partners(folder)) for path in own.checkpoints().values()]
        return [(path.name, path.stat().st_mtime_ns) for path in paths]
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
            description="Draws a labelled grid of a run's checkpoints against prompts and strengths, and plays "
            "their clips and sound.",
            is_output_node=True,
            inputs=[
                io.Model.Input("model", tooltip="The model that the run trained on, without the new adapter."),
                socket("previews").Input("previews", tooltip="The prompts, seed and sampler, from Preview Settings."),
                _run_input(),
                io.String.Input("checkpoints", default="all", tooltip="`all`, or a list such as 500, best, latest."),
                io.String.Input("strengths", default="1", tooltip="A list such as 0.5, 0.75, 1."),
                io.Model.Input(
                    "low_noise_model", optional=True, tooltip="For Wan 2.2: the low-noise expert, as in Train LoRA."
                ),
            ],
            outputs=[io.Image.Output(display_name="grid")],
        )

    @classmethod
    def fingerprint_inputs(cls, run: str | None, **others: object) -> object:
        return _fingerprint(run)

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        previews: PreviewInputs,
        run: str,
        checkpoints: str,
        strengths: str,
        low_noise_model: ModelPatcher | None = None,
    ) -> io.NodeOutput:
        folder = _folder(run)
        comparison = compare_checkpoints(
            model, previews, folder, checkpoints, strengths, progress_bar(), low_noise_model
        )
        for note in comparison.notes:
            log(note)
        image = as_image(comparison.grid)
        shown = ui.PreviewImage(image).as_dict() | {"comparison": [_for_the_editor(comparison, folder)]}
        return io.NodeOutput(image, ui=shown)


def _for_the_editor(comparison: Comparison, folder: RunFolder) -> dict[str, object]:
    """`Comparison` in web/views/types.ts."""
    rows = [
        {"heading": row.heading, "previews": [{"prompt": caption, "file": file} for caption, file in row.clips]}
        for row in comparison.clip_rows
    ]
    return {"run": folder.name, "rows": rows, "notes": comparison.notes}


NODES = [LoadCheckpoint, CompareCheckpoints]
