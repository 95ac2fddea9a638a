"""The nodes that look at what a run has made."""

from typing import Any

import numpy as np
import torch
from comfy_api.latest import io, ui

from ..host import folders
from ..host.lora import apply_file
from ..host.progress import progress_bar
from ..training.compare import choose, grid
from ..training.folder import RunFolder, Runs
from ..training.previews import Previews
from ..training.settings import PreviewSettings
from .widgets import CATEGORY, PREVIEWS, widgets


def _run_input() -> Any:
    return io.String.Input(
        "run", default="my_lora", tooltip="The run's folder under output/graft, or Train LoRA's `run`."
    )


def _folder(run: str) -> RunFolder:
    return Runs(folders.output()).named(run.strip())


def _fingerprint(run: str | None) -> Any:
    """A linked name arrives as None, and then ComfyUI follows the node that gives it."""
    try:
        return run and [(step, path.stat().st_mtime_ns) for step, path in _folder(run).checkpoints().items()]
    except (OSError, ValueError):  # running the node reports it
        return float("nan")


class PreviewSettingsNode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftPreviewSettings",
            display_name="Preview Settings (Graft)",
            category=CATEGORY,
            description=PreviewSettings.__doc__,
            inputs=[
                io.Clip.Input("clip", tooltip="The text encoder that you generate with."),
                io.Vae.Input("vae", tooltip="The VAE that you generate with."),
                *widgets(PreviewSettings, optional=True),
            ],
            outputs=[PREVIEWS.Output(display_name="previews")],
        )

    @classmethod
    def execute(cls, clip: Any, vae: Any, **settings: Any) -> io.NodeOutput:
        return io.NodeOutput(Previews.prepare(PreviewSettings(**settings), clip, vae))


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
    def fingerprint_inputs(cls, run: str | None, **others: Any) -> Any:
        return _fingerprint(run)

    @classmethod
    def execute(cls, model: Any, run: str, checkpoint: str, strength: float, clip: Any = None) -> io.NodeOutput:
        file, *others = choose(_folder(run), checkpoint).values()
        if others:
            raise ValueError(f"`checkpoint` is {checkpoint!r}, which names {len(others) + 1} checkpoints. Name one.")
        return io.NodeOutput(*apply_file(model, clip, file, strength))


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
                PREVIEWS.Input("previews", tooltip="The prompts, seed and sampler, from Preview Settings."),
                _run_input(),
                io.String.Input("checkpoints", default="all", tooltip="`all`, or a list such as 500, best, latest."),
                io.String.Input("strengths", default="1", tooltip="A list such as 0.5, 0.75, 1."),
            ],
            outputs=[io.Image.Output(display_name="grid")],
        )

    @classmethod
    def fingerprint_inputs(cls, run: str | None, **others: Any) -> Any:
        return _fingerprint(run)

    @classmethod
    def execute(cls, model: Any, previews: Previews, run: str, checkpoints: str, strengths: str) -> io.NodeOutput:
        sheet = grid(model, previews, _folder(run), checkpoints, strengths, progress_bar())
        image = torch.from_numpy(np.array(sheet))[None] / 255
        return io.NodeOutput(image, ui=ui.PreviewImage(image))
