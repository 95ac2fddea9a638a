"""Keeps what a release leaves on a user's disk, for the tests in tests/released/.

    python scripts/release_fixtures.py COMMIT

The commit's own code makes all of it, in tests/released/<its version>/:

    given/       the datasets and the adapter that the runs read, as in ComfyUI's base folder
    workflows/   each run's API workflow
    stopped/     ComfyUI's output folder, with each run cancelled halfway
    finished/    the same, with each run trained to its end without a break
    longer/      the files and metrics that the finished runs reach with half as many steps again
    templates/   the editor's templates
    exported/    what the editor exports from each template, and the practice workflow

It needs the Python of the tests, and Chromium.
"""

import argparse
import importlib
import json
import os
import runpy
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import editor
import harness
from bootstrap import COMFYUI, ROOT
from environment import extract
from harness import Graph
from release_inputs import write_given
from release_workflows import workflows
from safetensors.torch import load_file

RELEASED = ROOT / "tests" / "released"

EXPORT = """async (workflow) => {
    await app.loadGraphData(workflow);
    await new Promise((resolve) => setTimeout(resolve, 700));
    return (await app.graphToPrompt()).output;
}"""


def write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content) + "\n", "utf-8", newline="\n")


@contextmanager
def cancelling_halfway(output: Path, graph: Graph) -> Iterator[None]:
    """Presses Cancel when Train LoRA's progress bar is half full."""
    import comfy.model_management
    import comfy.utils

    train = graph["train"]["inputs"]
    metrics = output / "graft" / train["name"] / "metrics.jsonl"

    def update(bar: Any, done: int, total: int | None = None, preview: Any = None) -> None:
        is_training = metrics.exists() and total == train["steps"]
        if is_training and done == train["steps"] // 2:
            comfy.model_management.interrupt_current_processing()

    with patch.object(comfy.utils.ProgressBar, "update_absolute", update):
        yield


def keep(output: Path, place: Path, *left_out: str) -> None:
    """A report inlines a chart library, and is written anew at each checkpoint."""
    shutil.copytree(output, place, ignore=shutil.ignore_patterns(".*", "report.html", *left_out))


def require_learning(loras: Path) -> None:
    """A tensor that is still zero would make its test pass whatever the code does."""
    for path in loras.iterdir():
        for key, tensor in load_file(path).items():
            if not (key.endswith(".alpha") or tensor.any()):
                raise RuntimeError(f"The run {path.stem} has learnt nothing in {key}.")


def make_runs(release: Path, base: Path, target: Path) -> None:
    write_given(target / "given", release)
    shutil.copytree(target / "given", base)
    graphs = workflows()
    for name, graph in graphs.items():
        write_json(target / "workflows" / f"{name}.json", graph)

    # From here on, `graft` is the release.
    runpy.run_path(str(release / "scripts" / "bootstrap.py"))["load"]("--base-directory", str(base))
    sys.path.append(str(RELEASED))
    comfyui = importlib.import_module("in_process")
    output = base / "output"

    with comfyui.installed():
        for name, graph in graphs.items():
            with cancelling_halfway(output, graph), suppress(comfyui.Cancelled):
                comfyui.run(graph)
                raise RuntimeError(f"The run {name} was not cancelled.")
        keep(output, target / "stopped")
        shutil.rmtree(output)

        for graph in graphs.values():
            comfyui.run(graph)
        require_learning(output / "loras")
        keep(output, target / "finished")
        for published in ("loras", "embeddings"):
            shutil.rmtree(output / published)

        for graph in graphs.values():
            graph["train"]["inputs"]["steps"] += graph["train"]["inputs"]["steps"] // 2
            comfyui.run(graph)
        keep(output, target / "longer", "settings.json", "checkpoints", "resume", "previews")
        for of_checkpoints in (target / "longer").glob("graft/*/embeddings"):
            shutil.rmtree(of_checkpoints)


def export_templates(release: Path, base: Path, target: Path) -> None:
    shutil.copytree(release / "example_workflows", target / "templates", ignore=shutil.ignore_patterns("*.jpg"))
    shutil.copytree(release, base / "custom_nodes" / "graft")
    with (
        patch.object(harness, "install_pack"),  # it would put this checkout in the release's place
        harness.Server(base) as server,
        editor.browser() as chromium,
    ):
        page = editor.open_editor(chromium, server)
        for path in sorted((target / "templates").glob("*.json")):
            graph = page.evaluate(EXPORT, json.loads(path.read_bytes()))
            write_json(target / "exported" / path.name, graph)
    shutil.copy(release / "practice" / "workflow.json", target / "exported")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit", help="the commit or tag of the release")
    commit = parser.parse_args().commit
    os.environ["COMFYUI_DIR"] = str(COMFYUI)  # the release has no ComfyUI of its own

    with tempfile.TemporaryDirectory(prefix="graft-release-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        release = folder / "release"
        extract(commit, release)
        version = tomllib.loads((release / "pyproject.toml").read_text("utf-8"))["project"]["version"]
        target = RELEASED / version
        if target.exists():
            sys.exit(f"{target} exists. A release's fixtures are made once; delete them to make them again.")

        make_runs(release, folder / "runs", folder / "made")
        export_templates(release, folder / "editor", folder / "made")
        shutil.copytree(folder / "made", target)

    size = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
    print(f"Wrote {size / 1e6:.2f} MB to {target}.")


if __name__ == "__main__":
    main()
