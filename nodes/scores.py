"""The node that scores a run's checkpoints by the user's own samples."""

from collections.abc import Sequence
from dataclasses import asdict

from comfy_api.latest import io
from torch import Tensor

from ..dataset.items import Dataset
from ..host.progress import log, progress_bar
from ..host.protocols import ClipVision
from ..runs.metrics import read_records
from ..runs.report import Report
from ..runs.scores.given import pair
from ..runs.scores.samples import check_one_can_win, score_samples
from ..sampling.scoring.reference import Reference
from .widgets import CATEGORY, DATASET


class ScoreCheckpoints(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftScoreCheckpoints",
            display_name="Score Checkpoints (Graft)",
            category=CATEGORY,
            search_aliases=["best epoch", "evaluate lora", "overfitting", "likeness"],
            description="Picks the best checkpoint by your own samples, and flags those that copy training pictures "
            "or have lost variety.",
            is_input_list=True,
            is_output_node=True,
            inputs=[
                io.Image.Input("images", tooltip="A batch for each checkpoint, with the same prompts and seeds."),
                io.String.Input("labels", force_input=True, tooltip="From Load Run Checkpoint."),
                io.AnyType.Input(
                    "scores", optional=True, tooltip="From any node: a number for each picture or for each batch."
                ),
                io.ClipVision.Input(
                    "clip_vision", optional=True, tooltip="With `dataset`, it scores likeness, copying and variety."
                ),
                DATASET.Input("dataset", optional=True, tooltip="The pictures that the run trained on."),
                io.Boolean.Input(
                    "clips", default=False, optional=True, tooltip="Whether each batch is the frames of one video."
                ),
                io.Boolean.Input(
                    "lower_is_better", default=False, optional=True, tooltip="For `scores` that are distances."
                ),
            ],
            outputs=[
                io.String.Output(
                    display_name="winner",
                    tooltip="Its label, for Load Run Checkpoint's `run`.",
                )
            ],
        )

    @classmethod
    def execute(
        cls,
        images: Sequence[Tensor],
        labels: Sequence[str],
        scores: Sequence[object] = (),
        clip_vision: Sequence[ClipVision] = (),
        dataset: Sequence[Dataset] = (),
        clips: Sequence[bool] = (False,),
        lower_is_better: Sequence[bool] = (False,),
    ) -> io.NodeOutput:
        _check_judges(scores, clip_vision, dataset)
        given = pair(images, labels, scores, _only("clips", clips))
        check_one_can_win(given, bool(scores))
        reference = None
        if clip_vision:
            reference = Reference.of(Dataset.join(dataset), _only("clip_vision", clip_vision), progress_bar())
        outcome = score_samples(given, reference, _only("lower_is_better", lower_is_better), progress_bar())

        for folder, verdict in outcome.verdicts.items():
            Report(folder).write(read_records(folder))
            log(" ".join([f"{folder.name}:", *verdict.findings, *verdict.notes]))
        scored = [{"run": folder.name, "verdict": asdict(verdict)} for folder, verdict in outcome.verdicts.items()]
        return io.NodeOutput(outcome.winner, ui={"text": [outcome.winner], "scored": scored})


def _check_judges(scores: Sequence[object], clip_vision: Sequence[ClipVision], dataset: Sequence[Dataset]) -> None:
    if clip_vision and not dataset:
        raise ValueError("`clip_vision` compares samples with the training pictures. Connect those to `dataset`.")
    if dataset and not clip_vision:
        raise ValueError("`dataset` is compared with the samples by a vision model. Connect one to `clip_vision`.")
    if not (scores or clip_vision):
        raise ValueError("There is nothing to score by. Connect `scores`, or `clip_vision` and `dataset`.")


def _only[Value](name: str, items: Sequence[Value]) -> Value:
    if len(items) != 1:
        raise ValueError(f"`{name}` is the same for all samples, but it was given a list of {len(items)}.")
    return items[0]


NODES = [ScoreCheckpoints]
