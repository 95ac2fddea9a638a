"""The node that trains."""

from collections import defaultdict
from collections.abc import Sequence

from comfy_api.latest import io

from ..adapters import ALGORITHMS
from ..dataset.data import Data
from ..host.lora.loader import apply
from ..host.protocols import ModelPatcher
from ..runs.experts import train_experts
from ..runs.folder import RunFolder
from ..runs.job import Workflow
from ..runs.root import runs_folder
from ..runs.train import Result, train
from ..sampling.inputs import PreviewInputs
from ..sampling.settings import PreviewSettings
from ..training.settings import TrainSettings
from ..training.text_encoder import TextTraining
from .absent import Absent
from .distributed import DistributedNode
from .settings import NODES as SETTINGS_NODES
from .widgets import CATEGORY, DATA, socket, widgets
from .written import WrittenFiles

_OTHER_NAMES = ("lycoris", "locon", "dreambooth", "finetune", "fine-tune", "trainer", "kohya", "ai-toolkit", "musubi")
_NO_CLIP = Absent(
    "Train LoRA's `clip` output is empty, since no Text Settings are connected to it. Take the CLIP from its loader "
    "instead. The adapter is saved."
)
_NO_EXPERT = Absent(
    "Train LoRA's `low_noise_model` output is empty, since its input of that name is not connected. Use its `model` "
    "output instead. The adapter is saved."
)

# By `name`. Before a node runs, a name that is linked is unknown, so None has the files of all.
_WRITTEN: defaultdict[str | None, WrittenFiles] = defaultdict(WrittenFiles)


def _remember(name: str, results: Sequence[Result]) -> None:
    for result in results:
        if not result.files:  # which only rank 0 has
            continue
        files = [*result.files, RunFolder(runs_folder() / result.run).settings_file]
        _WRITTEN[name].add(files)
        _WRITTEN[None].add(files)


def _workflow(hidden: io.HiddenHolder | None) -> Workflow | None:
    if hidden is None or not hidden.prompt:
        return None
    # ComfyUI notes each node's fingerprint in the graph, where a NaN would not be JSON.
    prompt = {
        key: {part: value for part, value in node.items() if part != "is_changed"}
        for key, node in hidden.prompt.items()
    }
    return Workflow(workflow=(hidden.extra_pnginfo or {}).get("workflow"), prompt=prompt, node=hidden.unique_id)


class TrainLora(DistributedNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        *settings_inputs, search_input = [
            socket(node.name).Input(node.name, optional=True, tooltip=node.settings.__doc__) for node in SETTINGS_NODES
        ]
        return io.Schema(
            node_id="GraftTrainLora",
            display_name="Train LoRA (Graft)",
            category=CATEGORY,
            search_aliases=[*ALGORITHMS, *_OTHER_NAMES],
            description="Trains an adapter on any model, and saves it where Load LoRA finds it.",
            is_output_node=True,
            hidden=[io.Hidden.prompt, io.Hidden.extra_pnginfo, io.Hidden.unique_id],
            inputs=[
                io.Model.Input("model", tooltip="The model that you generate with. LoRAs on it stay on, frozen."),
                DATA.Input("data", tooltip="From Encode Dataset or Dataset From Latents."),
                *widgets(TrainSettings),
                *settings_inputs,
                socket("previews").Input("previews", optional=True, tooltip=PreviewSettings.__doc__),
                io.Model.Input(
                    "low_noise_model",
                    optional=True,
                    tooltip="For Wan 2.2: the low-noise expert, with the high-noise one as `model`. Each gets an "
                    "adapter, one after the other.",
                ),
                search_input,  # last, since saved workflows hold links by position
            ],
            outputs=[
                io.Model.Output(display_name="model", tooltip="With the new adapter applied."),
                io.Custom("LORA_MODEL").Output(display_name="lora", tooltip="The adapter itself, for Load LoRA Model."),
                io.Custom("LOSS_MAP").Output(display_name="loss", tooltip="Each step's loss, for Plot Loss Graph."),
                io.Int.Output(display_name="steps", tooltip="How many steps were trained."),
                io.String.Output(display_name="run", tooltip="The run's name, for Compare Checkpoints."),
                io.Clip.Output(display_name="clip", tooltip="With what Text Settings trained. Use it only with them."),
                io.Model.Output(display_name="low_noise_model", tooltip="With its own adapter, if it was given."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, name: str | None = None, **others: object) -> int:
        return _WRITTEN[name].losses()

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        data: Data,
        previews: PreviewInputs | None = None,
        text: TextTraining | None = None,
        low_noise_model: ModelPatcher | None = None,
        **values: object,
    ) -> io.NodeOutput:
        settings = TrainSettings.model_validate(values)
        workflow = _workflow(cls.hidden)
        if low_noise_model is None:
            result = train(model, data, settings, previews, text, cls.distributed, workflow=workflow)
            results = [result]
            adapted_low: ModelPatcher | Absent = _NO_EXPERT
        else:
            result, low = train_experts(
                model, low_noise_model, data, settings, previews, text, cls.distributed, workflow=workflow
            )
            results = [result, low]
            adapted_low, _ = apply(low_noise_model, None, low.tensors)

        files = [file for own in results for file in own.files]
        _remember(settings.name, results)
        adapted, clip = apply(model, text.clip if text else None, result.tensors, result.embedding)
        saved = {"text": [f"{file.parent.name}/{file.name}" for file in files]}
        losses = {"loss": result.losses}
        outputs = adapted, result.tensors, losses, result.steps, result.run, clip or _NO_CLIP, adapted_low
        return io.NodeOutput(*outputs, ui=saved)


NODES = [TrainLora]
