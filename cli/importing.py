"""`graft import`: writes the workflow that trains as another trainer's recipe does."""

import argparse
import json
from pathlib import Path

from .folders import add_folder_flags, find_folders


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a JSON, TOML or YAML recipe, or a LoRA with kohya's metadata")
    parser.add_argument("--to", type=Path, help="the workflow to write; by default NAME.workflow.json, here")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.add_argument("--model", default="", help="a checkpoint or diffusion model, by the name that ComfyUI lists")
    parser.add_argument("--dataset", default="", help="a folder or dataset file, as for Load Dataset")
    add_folder_flags(parser)


def import_file(arguments: argparse.Namespace, comfyui: Path) -> int:
    """Prints the note, and then the workflow's path. Returns the exit code."""
    target = arguments.to or Path(f"{arguments.file.stem}.workflow.json")
    if target.exists() and target.samefile(arguments.file):
        raise ValueError(f"{target} is the recipe itself. Name another file with --to.")
    if target.exists() and not arguments.overwrite:
        raise ValueError(f"{target} exists. Name another file with --to, or replace it with --overwrite.")

    with arguments.file.open("rb") as file:
        find_folders(arguments, comfyui)
        from ..recipes.importing import Choices, import_recipe

        imported = import_recipe(arguments.file.name, file, Choices(arguments.model, arguments.dataset))
    with target.open("w" if arguments.overwrite else "x", encoding="utf-8") as workflow:
        json.dump(imported.graph, workflow, indent=2)
    print(f"{imported.note.plain()}\n\n{target}")
    return 0
