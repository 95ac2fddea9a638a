"""Graft's development commands. Each does its own set-up in `.dev/`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from bootstrap import ROOT
from environment import DEV, install_pack, prepare, with_import_path

COMMANDS = {
    "demo": "train the practice model on a real ComfyUI server, and write a before-and-after picture",
    "serve": "start ComfyUI with Graft, and open the editor",
    "test": "lint, types and tests; --all adds the slow sweeps, and other arguments go to pytest",
    "bench": "time Graft beside other trainers; see `bench --help`",
    "gpu": "the tests and benchmarks that need a card, most important first; see `gpu --help`",
    "generate": "make the help pages, the templates and the table of families again, or those named",
    "pretrain": "make the practice model again (about 40 minutes)",
}


def main() -> None:
    listing = "\n".join(f"{name:10}{text}" for name, text in COMMANDS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--no-setup", action="store_true", help="use this Python as it is, with COMFYUI_DIR")
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("rest", nargs=argparse.REMAINDER, help="passed on")
    arguments = parser.parse_args()
    command, rest = arguments.command, arguments.rest
    dev_tools = command in ("test", "bench", "gpu", "generate")
    python = Path(sys.executable) if arguments.no_setup else prepare(dev_tools)

    def run(*words: str | Path, folder: Path = ROOT) -> None:
        if code := subprocess.run([python, *words], cwd=folder, env=with_import_path(ROOT / "scripts")).returncode:
            sys.exit(code)

    if command == "test":
        run("-m", "ruff", "check")
        run("-m", "ruff", "format", "--check")
        # The pack through its link, because a checkout's own folder need not be a valid package name.
        os.environ["MYPYPATH"] = os.pathsep.join([str(install_pack(DEV / "workspace")), str(ROOT / "scripts")])
        packages = [f"--package=graft.{path.parent.name}" for path in ROOT.glob("*/__init__.py")]
        scripts = [f"--module={path.stem}" for name in ("scripts", "benchmarks") for path in ROOT.glob(f"{name}/*.py")]
        run("-m", "mypy", "--config-file", ROOT / "pyproject.toml", *packages, *scripts, folder=ROOT / "benchmarks")
        chosen = [] if "--all" in rest else ["-m", "not slow"]
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # for each of two workers
        run("-m", "pytest", "-q", "-n", "2", "--dist", "loadfile", *chosen, *(word for word in rest if word != "--all"))
    elif command in ("bench", "gpu"):
        run(f"benchmarks/{command}.py", *rest)
    elif command == "pretrain":
        run("-c", "import bootstrap; bootstrap.load('--cpu'); from graft.practice import pretrain; pretrain.main()")
    else:
        run(f"scripts/{command}.py", *rest)


if __name__ == "__main__":
    main()
