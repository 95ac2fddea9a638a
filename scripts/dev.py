"""Graft's development commands. Each does its own set-up in `.dev/`."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bootstrap import ROOT
from environment import (
    DEV,
    find_npm,
    install_pack,
    prepare,
    prepare_javascript_tools,
    require_javascript_tools,
    with_import_path,
)

COMMANDS = {
    "demo": "train the practice model on a real ComfyUI server, and write a before-and-after picture",
    "serve": "start ComfyUI with Graft, and open the editor",
    "lint": "check the format, lint and types of the Python and the JavaScript, and the order of imports",
    "test": "`lint` and the tests; --all adds the slow sweeps, and other arguments go to pytest",
    "bench": "time Graft beside other trainers; see `bench --help`",
    "gpu": "the tests and benchmarks that need a GPU, most important first; see `gpu --help`",
    "generate": "make the help pages, the templates and the table of families again, or those named",
    "pretrain": "make the practice model again (about 40 minutes)",
}
NEED_DEV_TOOLS = {"lint", "test", "bench", "gpu", "generate"}
NEED_JAVASCRIPT_TOOLS = {"lint", "test"}


def main() -> None:
    arguments = parse_arguments()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles PyTorch and ComfyUI again
    python = Path(sys.executable) if arguments.no_setup else set_up(arguments.command)
    match arguments.command:
        case "lint":
            lint(python)
        case "test":
            lint_and_test(python, arguments.rest)
        case "bench" | "gpu":
            run(python, f"benchmarks/{arguments.command}.py", *arguments.rest)
        case "pretrain":
            code = "import bootstrap; bootstrap.load('--cpu'); from graft.practice import pretrain; pretrain.main()"
            run(python, "-c", code)
        case _:
            run(python, f"scripts/{arguments.command}.py", *arguments.rest)


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"{name:10}{text}" for name, text in COMMANDS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--no-setup", action="store_true", help="install nothing: use this Python, with COMFYUI_DIR")
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("rest", nargs=argparse.REMAINDER, help="passed on")
    return parser.parse_args()


def set_up(command: str) -> Path:
    """Installs what a command needs, and returns the Python to run it with."""
    python = prepare(dev_tools=command in NEED_DEV_TOOLS)
    if command in NEED_JAVASCRIPT_TOOLS:
        prepare_javascript_tools(python)
    return python


def lint(python: Path) -> None:
    lint_quickly(python)
    check_python_types(python)


def lint_and_test(python: Path, arguments: list[str]) -> None:
    """mypy's first run takes a minute on one core, so it goes beside the tests. Either failure is the command's."""
    lint_quickly(python)
    with ThreadPoolExecutor() as pool:
        types = pool.submit(check_python_types, python)
        test(python, arguments)
        if types.exception():
            print("The tests have passed, but mypy has not. Its errors are above, or run `lint`.", file=sys.stderr)
        types.result()


def lint_quickly(python: Path) -> None:
    run(python, "-m", "ruff", "check")
    run(python, "-m", "ruff", "format", "--check")
    lint_javascript()
    check_import_order(python)


def parent_of_package() -> Path:
    """A checkout's folder need not be a valid package name, so tools that want a package get a link named `graft`."""
    return install_pack(DEV / "workspace")


def lint_javascript() -> None:
    """Biome and TypeScript. See `lint` in package.json."""
    npm = find_npm()
    require_javascript_tools()
    run(npm, "run", "--silent", "lint")


def check_import_order(python: Path) -> None:
    """Runs `lint-imports` on the contracts in pyproject.toml. import-linter cannot be run with `python -m`."""
    code = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    run(python, "-c", code, "--no-cache", "--no-logo", import_path=parent_of_package())


def check_python_types(python: Path) -> None:
    # `--package=graft` would also take in tests/, and all else in the checkout. `--package` includes subpackages.
    packages = [f"--package=graft.{path.parent.name}" for path in ROOT.glob("*/__init__.py")]
    packages.append("--package=modelled")
    modules = ["graft"]
    modules += [f"graft.{path.stem}" for path in ROOT.glob("*.py") if path.stem != "__init__"]
    modules += [path.stem for path in ROOT.glob("scripts/*.py")]
    modules += [path.stem for path in ROOT.glob("benchmarks/*.py")]
    targets = packages + [f"--module={name}" for name in modules]

    search_path = os.pathsep.join([str(parent_of_package()), str(ROOT / "scripts")])
    options = "--config-file", ROOT / "pyproject.toml"
    # mypy also searches the folder that it runs in. In the root, it would take Graft's nodes/ for ComfyUI's nodes.py.
    run(python, "-m", "mypy", *options, *targets, folder=ROOT / "benchmarks", MYPYPATH=search_path)


def test(python: Path, arguments: list[str]) -> None:
    selection = [] if "--all" in arguments else ["-m", "not slow"]
    pytest_arguments = [argument for argument in arguments if argument != "--all"]
    # Three workers keep two cores busy while tests wait for servers and disks. tests/conftest.py orders the files.
    workers = "-n", "3", "--dist", "loadfile", "--no-loadscope-reorder"
    threads = os.environ.get("OMP_NUM_THREADS", "1")
    run(python, "-m", "pytest", "-q", *workers, *selection, *pytest_arguments, OMP_NUM_THREADS=threads)


def run(*command: str | Path, folder: Path = ROOT, import_path: Path = ROOT / "scripts", **variables: str) -> None:
    """Runs a program with these environment variables added, and exits with its status if it fails."""
    status = subprocess.run(command, cwd=folder, env=with_import_path(import_path) | variables).returncode
    if status != 0:
        sys.exit(status)


if __name__ == "__main__":
    main()
