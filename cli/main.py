"""Runs Graft's workflows from a shell, alone or under torchrun."""

import argparse
import io
import os
import sys
from pathlib import Path

PACK = Path(__file__).absolute().parents[1]
_EXIT_CODES = "Exit codes: 0 done, 1 failed, 2 bad command or workflow, 130 or 143 stopped by Ctrl-C or SIGTERM."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("graft", description=__doc__, epilog=_EXIT_CODES, allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str, in_comfyui: bool = False) -> argparse.ArgumentParser:
        epilog = "Other flags go to ComfyUI, such as --cpu or --output-directory." if in_comfyui else None
        made = commands.add_parser(name, help=text, description=text, epilog=epilog, allow_abbrev=False)
        if in_comfyui:
            made.add_argument("--comfyui", type=Path, help="ComfyUI's folder; by default COMFYUI_DIR, or this one")
        return made

    run = command("run", "Run a workflow that was saved with File > Export (API).", in_comfyui=True)
    run.add_argument("workflow", type=Path)
    run.add_argument("--set", action="append", default=[], metavar="[NODE.]INPUT=VALUE", help="change an input")
    run.add_argument("--timeout", type=float, default=1800, help="seconds to wait for a rank that has gone silent")
    command("inspect", "Describe an adapter file or a run folder.").add_argument("path", type=Path)
    check = command("check", "Test a model on this device, and print a report to share.", in_comfyui=True)
    check.add_argument("--workflow", type=Path, help="test the MODEL that this trains, and not the practice model")
    command("link", "Make this installation one of a ComfyUI's custom nodes.").add_argument("comfyui", type=Path)
    return parser


def _comfyui(given: Path | None) -> Path:
    named = given or os.environ.get("COMFYUI_DIR")
    for folder in [Path(named)] if named else [Path.cwd(), *PACK.parents]:
        if (folder / "main.py").is_file() and (folder / "comfy").is_dir():
            return folder.resolve()
    raise ValueError(f"There is no ComfyUI in {named or Path.cwd()}. Name its folder with --comfyui or COMFYUI_DIR.")


def _dispatch(arguments: argparse.Namespace, flags: list[str]) -> int:
    """Imports are late: help should be instant, and a rank has to choose its card before torch loads."""
    if arguments.command == "inspect":
        from .describe import describe

        print(describe(arguments.path))
        return 0
    folder = _comfyui(arguments.comfyui)
    if arguments.command == "link":
        from .link import link

        print(f"{link(PACK, folder / 'custom_nodes' / 'graft')} now leads to {PACK}. Restart ComfyUI.")
        return 0
    from .run import check, run

    return run(arguments, folder, flags) if arguments.command == "run" else check(arguments.workflow, folder, flags)


def main() -> None:
    parser = _parser()
    for stream in (sys.stdout, sys.stderr):  # into a file or a pipe, Windows would write its own code page
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments, flags = parser.parse_known_args()
    if flags and arguments.command not in ("run", "check"):
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    try:
        sys.exit(_dispatch(arguments, flags))
    except (ValueError, OSError) as error:
        parser.exit(2, f"graft: {error}\n")
    except KeyboardInterrupt:
        sys.exit(130)
