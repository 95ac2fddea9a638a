"""`graft export`: Export Adapter from a shell. Of ComfyUI it loads only what the given flags need."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ..runs.sharing.settings import ExportSettings
from .folders import add_folder_flags, find_folders

if TYPE_CHECKING:
    from PIL import Image

    from ..adapters.editing.naming import Layout
    from ..runs.sharing.sources import Checkpoints

_TYPES = {"string": str, "integer": int, "number": float}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="a LoRA file, or a name that Load LoRA lists")
    parser.add_argument("--run", help="a run under output/graft")
    parser.add_argument("--checkpoints", help="of that run: latest, which is the default, best, all, or steps")
    for name, field in ExportSettings.model_json_schema()["properties"].items():
        parser.add_argument(f"--{name.replace('_', '-')}", help=field["description"], **_kind_of_flag(field))
    parser.add_argument("--image", type=Path, action="append", default=[], help="a picture for the card")
    parser.add_argument("--model", type=Path, help="the checkpoint or diffusion model that the adapter is for")
    parser.add_argument("--clip", type=Path, action="append", default=[], help="a text encoder that --model lacks")
    parser.add_argument("--clip-type", help="as in Load CLIP, such as flux. The default is stable_diffusion.")
    add_folder_flags(parser)


def _kind_of_flag(field: dict[str, Any]) -> dict[str, Any]:
    """`field` is a property of the settings' JSON schema."""
    if field["type"] == "boolean":
        return {"action": "store_true"}
    if "enum" not in field:
        return {"type": _TYPES[field["type"]], "default": field["default"]}

    def choice(text: str) -> str:
        """So that huggingface needs no capitals and no quotes."""
        options = {option.lower().replace(" ", ""): option for option in field["enum"]}
        return options.get(text.lower().replace(" ", "").replace("-", ""), text)

    return {"type": choice, "choices": field["enum"], "default": field["default"]}


def export(arguments: argparse.Namespace, comfyui: Path) -> int:
    """Prints the new files, with the notes on standard error. Returns the exit code."""
    settings = _settings(arguments)
    find_folders(arguments, comfyui)
    from ..host import folders
    from ..runs.sharing import export as sharing

    folders.output().mkdir(parents=True, exist_ok=True)
    folders.list_trained_embeddings()
    files = [(name, _adapter_file(name)) for name in arguments.files]
    checkpoints = _checkpoints(arguments.run, arguments.checkpoints)
    pictures = [_picture(path) for path in arguments.image]
    result = sharing.export(sharing.Inputs(checkpoints, files, *_layouts(arguments), pictures), settings)
    for note in result.notes:
        print("".join(character if character.isprintable() else "?" for character in note), file=sys.stderr)
    for path in result.files:
        print(path)
    return 0


def _settings(arguments: argparse.Namespace) -> ExportSettings:
    if arguments.checkpoints and not arguments.run:
        raise ValueError("--checkpoints needs --run.")
    if arguments.clip_type and not arguments.clip:
        raise ValueError("--clip-type needs --clip.")
    try:
        return ExportSettings.model_validate({name: getattr(arguments, name) for name in ExportSettings.model_fields})
    except ValidationError as error:
        first = error.errors()[0]
        flag = str(first["loc"][0]).replace("_", "-")
        raise ValueError(f"--{flag} cannot be {first['input']}. {first['msg']}.") from None


def _adapter_file(name: str) -> Path:
    from ..host import folders

    found = [Path(name)] if Path(name).is_file() else folders.listed("loras", name)
    if not found:
        raise ValueError(f"{name} is no file, here or in ComfyUI's loras folders.")
    return found[0]


def _checkpoints(run: str | None, choice: str | None) -> "Checkpoints | None":
    if not run:
        return None
    from ..runs.sharing.checkpoints import find_checkpoints

    return find_checkpoints(run, choice or "latest")


def _picture(path: Path) -> "Image.Image":
    from PIL import Image

    try:
        picture = Image.open(path)
        picture.load()
    except OSError as error:
        raise ValueError(f"--image {path} cannot be read as a picture: {error}") from error
    return picture


def _layouts(arguments: argparse.Namespace) -> "tuple[Layout | None, Layout | None]":
    if not (arguments.model or arguments.clip):
        return None, None
    from ..host.lora.layout import layouts, load_clip, load_model

    model, clip = load_model(arguments.model) if arguments.model else (None, None)
    if arguments.clip:
        clip = load_clip(arguments.clip, arguments.clip_type or "stable_diffusion")
    return layouts(model, clip)
