"""The node that makes a file to publish from checkpoints and other LoRA files."""

from pathlib import Path
from typing import Any, ClassVar

from comfy_api.latest import io
from torch import Tensor

from ..adapters.settings import NO_FILE
from ..host import folders
from ..host.lora.layout import layouts
from ..host.progress import log, progress_bar
from ..host.protocols import CLIP, ModelPatcher
from ..runs.sharing.checkpoints import find_checkpoints
from ..runs.sharing.export import Exported, Inputs, export
from ..runs.sharing.settings import ExportSettings
from ..runs.sharing.sources import Checkpoints
from ..sampling.media import to_pictures
from .widgets import CATEGORY, widgets
from .written import WrittenFiles

_FILE_INPUTS = ("lora_1", "lora_2", "lora_3", "lora_4")
_LATEST = "latest"


class ExportAdapter(io.ComfyNode):
    written: ClassVar = WrittenFiles()

    @classmethod
    def define_schema(cls) -> io.Schema:
        files = [NO_FILE, *folders.files("loras")]
        file_tooltip = "Any LoRA file. All the files and checkpoints are averaged."
        return io.Schema(
            node_id="GraftExportAdapter",
            display_name="Export Adapter (Graft)",
            category=CATEGORY,
            search_aliases=[
                "resize lora",
                "merge loras",
                "convert lora",
                "shrink lora",
                "model card",
                "civitai",
                "hugging face",
            ],
            description="Averages, resizes and converts checkpoints or any LoRA files, and writes a model card. "
            "It uploads nothing, and overwrites nothing.",
            is_output_node=True,
            inputs=[
                io.String.Input("run", default="", tooltip="The run to export. Empty takes only the files below."),
                io.String.Input(
                    "checkpoints", default=_LATEST, tooltip="`best`, `latest`, `all`, or steps. Several are averaged."
                ),
                *(
                    io.Combo.Input(name, options=files, default=NO_FILE, optional=True, tooltip=file_tooltip)
                    for name in _FILE_INPUTS
                ),
                *widgets(ExportSettings, optional=True),
                io.Model.Input(
                    "model",
                    optional=True,
                    tooltip="The model that the adapter is for. Needed to change `keys`, to average files whose keys "
                    "differ in style, and for `blocks` on a UNet.",
                ),
                io.Clip.Input("clip", optional=True, tooltip="The same, for a file with text encoder layers."),
                io.Image.Input("images", optional=True, tooltip="Pictures for the card, ahead of the run's previews."),
            ],
            outputs=[
                io.String.Output(display_name="file", tooltip="The new file's name, as Load LoRA lists it."),
                io.Custom("LORA_MODEL").Output(display_name="lora", tooltip="Its tensors, for Load LoRA Model."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, run: str | None, **values: Any) -> object:
        """A linked input arrives as None, and then ComfyUI follows the node that gives it."""
        try:
            checkpoints = _checkpoints(run or "", values.get("checkpoints") or "all")
            paths = [path for _, path in _files(values)]
            paths += checkpoints.files.values() if checkpoints else ()
            return cls.written.losses(), [(str(path), path.stat().st_mtime_ns) for path in paths]
        except (OSError, ValueError):  # running the node reports it
            return float("nan")

    @classmethod
    def execute(
        cls,
        run: str,
        checkpoints: str,
        model: ModelPatcher | None = None,
        clip: CLIP | None = None,
        images: Tensor | None = None,
        **values: Any,
    ) -> io.NodeOutput:
        settings = ExportSettings.model_validate({name: values[name] for name in values.keys() - _FILE_INPUTS})
        pictures = [] if images is None else to_pictures(images)
        inputs = Inputs(_checkpoints(run, checkpoints), _files(values), *layouts(model, clip), pictures)
        result = export(inputs, settings, progress_bar())
        cls.written.add(result.files)

        if not run.strip() and checkpoints.strip() not in ("", _LATEST):
            result.notes.append("`checkpoints` is not used, since `run` is empty.")
        log(" ".join(result.notes))
        return io.NodeOutput(result.files[0].name, result.tensors, ui=_for_the_editor(result))


def _checkpoints(run: str, choice: str) -> Checkpoints | None:
    return find_checkpoints(run, choice) if run.strip() else None


def _files(values: dict[str, Any]) -> list[tuple[str, Path]]:
    files = []
    for widget in _FILE_INPUTS:
        name = values.get(widget) or NO_FILE
        if name == NO_FILE:
            continue
        # A linked name has not been checked against the list.
        paths = folders.listed("loras", name) if name in folders.files("loras") else []
        if not paths:
            raise ValueError(f"`{widget}` is {name!r}, which is not in ComfyUI's loras folders.")
        files.append((name, paths[0]))
    return files


def _for_the_editor(result: Exported) -> dict[str, list[Any]]:
    """Files go by their paths below the output folder."""

    def name(path: Path) -> str:
        return path.relative_to(folders.output()).as_posix()

    choices = [
        {"file": name(preview.path), "prompt": preview.prompt, "chosen": is_chosen}
        for preview, is_chosen in result.previews.items()
    ]
    return {"text": [name(path) for path in result.files], "notes": result.notes, "choices": choices}


NODES = [ExportAdapter]
