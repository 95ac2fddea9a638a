"""Runs Graft's workflows from a shell, alone or under torchrun."""

import argparse
import io
import os
import sys
from pathlib import Path

from . import export, importing

PACK = Path(__file__).absolute().parents[1]
_EXIT_CODES = "Exit codes: 0 done, 1 failed, 2 bad command or workflow, 129, 130 or 143 stopped by a signal."
_STARTS_COMFYUI = ("run", "check")  # the commands that pass unknown flags on to ComfyUI


def main() -> None:
    _write_utf8()
    parser = _parser()
    arguments, comfyui_flags = parser.parse_known_args()
    if comfyui_flags and arguments.command not in _STARTS_COMFYUI:
        parser.error(f"unrecognized arguments: {' '.join(comfyui_flags)}")
    try:
        sys.exit(_dispatch(arguments, comfyui_flags))
    except (ValueError, OSError) as error:
        parser.exit(2, f"graft: {error}\n")
    except KeyboardInterrupt:
        sys.exit(130)


def _write_utf8() -> None:
    """Into a file or a pipe, Windows would otherwise write in its own code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("graft", description=__doc__, epilog=_EXIT_CODES, allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, description: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=description, description=description, allow_abbrev=False)
        if name in _STARTS_COMFYUI:
            command.epilog = "Other flags go to ComfyUI, such as --cpu or --output-directory."
        if name in (*_STARTS_COMFYUI, "export", "import"):
            command.add_argument("--comfyui", type=Path, help="ComfyUI's folder; by default COMFYUI_DIR, or this one")
        return command

    run = add_command("run", "Run a workflow that was saved with File > Export (API).")
    run.add_argument("workflow", type=Path)
    run.add_argument("--set", action="append", default=[], metavar="[NODE.]INPUT=VALUE", help="change an input")
    run.add_argument("--timeout", type=float, default=1800, help="seconds to wait for a rank that has gone silent")

    inspect = add_command("inspect", "Describe an adapter file or a run folder.")
    inspect.add_argument("path", type=Path)

    check = add_command("check", "Test a model on this device, and print a report to share.")
    check.add_argument("--workflow", type=Path, help="test the MODEL that this trains, and not the practice model")

    description = "Average, resize or convert checkpoints and LoRA files, and write a model card."
    export.add_flags(add_command("export", description))
    importing.add_flags(add_command("import", "Turn a recipe of kohya's trainers or ai-toolkit into a workflow."))

    link = add_command("link", "Make this installation one of a ComfyUI's custom nodes.")
    link.add_argument("comfyui", type=Path)
    return parser


def _dispatch(arguments: argparse.Namespace, comfyui_flags: list[str]) -> int:
    """Run a command, and return its exit code.

    Imports are late, because help should be instant and each rank has to choose its GPU before PyTorch loads.
    """
    if arguments.command == "inspect":
        from .describe import describe

        print(describe(arguments.path))
        return 0

    comfyui = _find_comfyui(arguments.comfyui)
    if arguments.command == "link":
        from .link import link

        place = link(PACK, comfyui / "custom_nodes" / "graft")
        print(f"{place} now leads to {PACK}. Restart ComfyUI.")
        return 0

    if arguments.command == "export":
        return export.export(arguments, comfyui)
    if arguments.command == "import":
        return importing.import_file(arguments, comfyui)

    from .run import check, run

    if arguments.command == "check":
        return check(arguments.workflow, comfyui, comfyui_flags)
    return run(arguments, comfyui, comfyui_flags)


def _find_comfyui(given: Path | None) -> Path:
    """The folder that the user has named, or else the current one, or else one that the pack is installed under."""
    named = given or os.environ.get("COMFYUI_DIR")
    candidates = [Path(named)] if named else [Path.cwd(), *PACK.parents]
    for folder in candidates:
        if (folder / "main.py").is_file() and (folder / "comfy").is_dir():
            return folder.resolve()
    raise ValueError(f"There is no ComfyUI in {named or Path.cwd()}. Name its folder with --comfyui or COMFYUI_DIR.")
