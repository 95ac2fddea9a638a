"""The nodes that look at what a run has made."""

import json
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import psutil
from comfy_api.latest import io, ui

from ..dataset.media.buckets import Size
from ..host.progress import log, progress_bar
from ..host.protocols import CLIP, ModelPatcher
from ..runs import choosing
from ..runs.compare import Comparison, compare_checkpoints
from ..runs.folder import RunFolder
from ..runs.pairs import partners
from ..sampling.inputs import PreviewInputs
from ..storage import file_metadata
from .absent import Absent
from .widgets import CATEGORY, as_image, socket

_NO_CLIP = Absent(
    "Load Run Checkpoint gives no CLIP, since its `clip` input is not connected. Connect your CLIP there."
)

# `run` and `checkpoint` are strings, so that typed and linked values pass. The editor shows them as lists.


def _run_input() -> io.Input:
    return io.String.Input(
        "run", default="my_lora", tooltip="A run from the list, the name of one of its files, or Train LoRA's `run`."
    )


def _fingerprint(run: str | None) -> object:
    """Changes when the run's checkpoints do, so that ComfyUI runs the node again."""
    if not run:  # a linked name arrives as None, and then ComfyUI follows the node that gives it
        return run
    try:
        folder = choosing.find_run(run).folder
        paths = [path for own in (folder, *partners(folder)) for path in own.checkpoints().values()]
        return [choosing.newer_run_note(folder), *((path.name, path.stat().st_mtime_ns) for path in paths)]
    except (OSError, ValueError):  # running the node reports it
        return float("nan")


class LoadCheckpoint(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftLoadCheckpoint",
            display_name="Load Run Checkpoint (Graft)",
            category=CATEGORY,
            search_aliases=["load epoch", "test lora", "load trained lora"],
            description="Applies checkpoints of a run, finished or not, as Load LoRA would. With several, the nodes "
            "after it run once for each.",
            has_intermediate_output=True,  # so that its note is shown again when the node is cached
            inputs=[
                io.Model.Input("model", tooltip="The model that the run trained on."),
                _run_input(),
                io.String.Input(
                    "checkpoint",
                    default="latest",
                    tooltip="`latest`, `best`, `all`, `model alone` or a step, or several, such as model alone, 750.",
                ),
                io.Float.Input("strength", default=1, min=-100, max=100, step=0.01, tooltip="How strongly it applies."),
                io.Clip.Input("clip", optional=True, tooltip="For a run that trained the text encoder too."),
            ],
            outputs=[
                io.Model.Output(is_output_list=True, tooltip="One for each checkpoint, by step."),
                io.Clip.Output(is_output_list=True, tooltip="One for each checkpoint. Empty without `clip`."),
                io.String.Output(
                    display_name="labels",
                    is_output_list=True,
                    tooltip="Such as my_lora_step000750, for Save Image's `filename_prefix`.",
                ),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, run: str | None, **others: object) -> object:
        return _fingerprint(run)

    @classmethod
    def execute(
        cls, model: ModelPatcher, run: str, checkpoint: str, strength: float, clip: CLIP | None = None
    ) -> io.NodeOutput:
        named = choosing.find_run(run)
        folder = named.folder
        steps = choosing.choose_steps(folder, choosing.choice_for(named, checkpoint))
        files = {step: file for step, file in folder.checkpoints().items() if step in steps}
        _check_they_fit(files.values())

        applied = {step: choosing.apply_checkpoint(model, clip, folder, file, strength) for step, file in files.items()}
        applied[choosing.MODEL_ALONE] = model, clip
        models = [applied[step][0] for step in steps]
        clips = [applied[step][1] or _NO_CLIP for step in steps]
        labels = [choosing.checkpoint_label(folder, step) for step in steps]

        newer = choosing.newer_run_note(folder)
        if newer:
            log(newer)
        loaded = ", ".join(f"step {step}" if step in files else "the model alone" for step in steps)
        return io.NodeOutput(models, clips, labels, ui={"text": [f"{folder.name}: {loaded}. {newer}".strip()]})


def _check_they_fit(files: Collection[Path]) -> None:
    """The MODELs share the base weights, but each holds its checkpoint in RAM."""
    needed = sum(file.stat().st_size for file in files)
    available = psutil.virtual_memory().available
    if len(files) > 1 and needed > available:
        raise ValueError(
            f"`checkpoint` names {len(files)} checkpoints, which take {needed / 1e9:.1f} GB of RAM together, and "
            f"{available / 1e9:.1f} GB is free. Choose fewer, or use Compare Checkpoints, which holds one at a time."
        )


class CompareCheckpoints(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftCompareCheckpoints",
            display_name="Compare Checkpoints (Graft)",
            category=CATEGORY,
            search_aliases=["xy plot", "lora grid", "compare epochs", "test lora"],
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
            outputs=[io.Image.Output(display_name="grid", tooltip="The whole comparison, as one picture.")],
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
        named = choosing.find_run(run)
        folder = named.folder
        choice = choosing.choice_for(named, checkpoints)
        previews = replace(previews, trained_size=_trained_size(folder))
        comparison = compare_checkpoints(model, previews, folder, choice, strengths, progress_bar(), low_noise_model)
        if previews.dataset and previews.clip_vision:
            comparison.notes.append("The grid is not scored against `dataset`. Score Checkpoints does that.")
        for note in comparison.notes:
            log(note)
        image = as_image(comparison.grid)
        shown = ui.PreviewImage(image).as_dict() | {"comparison": [_for_the_editor(comparison, folder)]}
        return io.NodeOutput(image, ui=shown)


def _trained_size(folder: RunFolder) -> Size | None:
    """As `commonest_size` gave it to the run's own previews."""
    checkpoints = folder.checkpoints()
    metadata = file_metadata(checkpoints[max(checkpoints)]) if checkpoints else {}
    is_from_files = json.loads(metadata.get("graft_settings", "{}")).get("datasets")  # and not other nodes' latents
    if not (is_from_files and "modelspec.resolution" in metadata):
        return None
    width, height = metadata["modelspec.resolution"].split("x")
    return int(width), int(height)


def _for_the_editor(comparison: Comparison, folder: RunFolder) -> dict[str, object]:
    """`Comparison` in web/views/types.ts."""
    rows = [
        {"heading": row.heading, "previews": [{"prompt": caption, "file": file} for caption, file in row.clips]}
        for row in comparison.clip_rows
    ]
    return {"run": folder.name, "rows": rows, "notes": comparison.notes}


NODES = [LoadCheckpoint, CompareCheckpoints]
