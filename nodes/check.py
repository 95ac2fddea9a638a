"""The node that tests an installation."""

from comfy_api.latest import io

from ..dataset.data import Data
from ..diagnostics.report import check
from ..host.protocols import CLIP, ModelPatcher
from .widgets import CATEGORY, DATA


class CheckInstallation(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GraftCheckInstallation",
            display_name="Check Installation (Graft)",
            category=CATEGORY,
            search_aliases=["self test", "diagnose", "troubleshoot", "bug report"],
            description="Tests that your model trains correctly on this computer, and writes a report to share.",
            is_output_node=True,
            inputs=[
                io.Model.Input(
                    "model", optional=True, tooltip="Your model. Without one, the practice model is tested."
                ),
                io.Clip.Input("clip", optional=True, tooltip="Its text encoder, to test on a small random picture."),
                DATA.Input("data", optional=True, tooltip="In place of `clip`, to test on your smallest sample."),
            ],
            outputs=[
                io.String.Output(display_name="report", tooltip="It holds no path, caption or picture."),
                io.Boolean.Output(display_name="passed", tooltip="Whether every check passed."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, **inputs: object) -> float:
        return float("nan")  # equal to nothing, so each Run tests again

    @classmethod
    def execute(
        cls, model: ModelPatcher | None = None, clip: CLIP | None = None, data: Data | None = None
    ) -> io.NodeOutput:
        report, passed = check(model, clip, data)
        return io.NodeOutput(report, passed, ui={"text": [report], "passed": [passed]})


NODES = [CheckInstallation]
