"""For the commands that need only ComfyUI's folders, and not its nodes."""

import argparse
from pathlib import Path

_FLAGS = ("base-directory", "output-directory", "extra-model-paths-config")


def add_folder_flags(parser: argparse.ArgumentParser) -> None:
    for name in _FLAGS:
        parser.add_argument(f"--{name}", type=Path, help="as for ComfyUI")


def find_folders(arguments: argparse.Namespace, comfyui: Path) -> None:
    """`host.folders` can be imported after this."""
    from ..host.headless import run_main

    flags = ["--cpu", "--verbose", "ERROR"]
    for name in _FLAGS:
        path = getattr(arguments, name.replace("-", "_"))
        if path:
            flags += [f"--{name}", str(path)]
    run_main(comfyui, flags, only_folders=True)
