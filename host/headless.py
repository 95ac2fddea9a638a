"""ComfyUI's own executor, with no web server. This module imports neither ComfyUI nor PyTorch until it is started."""

import ast
import asyncio
import importlib
import inspect
import subprocess
import sys
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from tqdm import tqdm

type Graph = Mapping[str, Mapping[str, object]]  # a workflow in API format


@dataclass(frozen=True)
class Failure:
    """Why a workflow did not finish."""

    message: str
    stopped: bool = False  # by the user


class _WithoutServer(SourceFileLoader):
    """Loads main.py up to where it starts the server, which would also empty the temp folder of one beside this."""

    only_folders = False  # then it ends as soon as it has set ComfyUI's folders

    def get_code(self, name: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path), self.path)
        for index, statement in enumerate(tree.body):
            has_folders = index > 0 and ast.unparse(tree.body[index - 1]) == "apply_custom_paths()"
            starts_server = isinstance(statement, ast.If) and "start_comfyui(" in ast.unparse(statement)
            if starts_server or (self.only_folders and has_folders):
                del tree.body[index:]
                return self.source_to_code(tree, self.path)
        raise ValueError(f"{self.path} no longer calls start_comfyui as Graft knows it. Update Graft.")


def run_main(folder: Path, flags: list[str], only_folders: bool = False) -> ModuleType:
    """As `python main.py` does. Only under that name does it choose the GPU, the allocator and ROCm's settings."""
    sys.path.insert(0, str(folder))
    sys.argv = ["main.py", *flags]
    main = sys.modules["main"] = ModuleType("__main__")
    main.__file__ = str(folder / "main.py")
    loader = _WithoutServer("__main__", main.__file__)
    loader.only_folders = only_folders
    loader.exec_module(main)
    return main


def make_server(main: ModuleType, loop: asyncio.AbstractEventLoop) -> Any:
    """It is never started. Nodes look for it."""
    if "asset_manager" not in inspect.signature(main.server.PromptServer).parameters:
        return main.server.PromptServer(loop)
    # From ComfyUI 0.42. The other kind of manager needs the database, which a running server holds.
    no_assets = importlib.import_module("app.assets.manager").NoAssets(main.args)
    return main.server.PromptServer(loop, no_assets)


def _has_accelerator() -> bool:
    """Asked of another process, since PyTorch must not load here before ComfyUI has set its environment."""
    question = "import sys, torch; sys.exit(not torch.accelerator.is_available())"
    return subprocess.run([sys.executable, "-c", question], capture_output=True).returncode == 0


class _TerminalProgress:
    """Shows the nodes' progress as one bar after another."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: tqdm | None = None

    def update(self, value: int, total: int) -> None:
        if self._bar is None or self._bar.total != total or value < self._bar.n:
            self.close()
            interval = 0.2 if sys.stderr.isatty() else 30  # a log file gets a line each time
            self._bar = tqdm(total=total, initial=value, disable=self._quiet, mininterval=interval)
        self._bar.update(value - self._bar.n)
        if value >= total:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


class Headless:
    def __init__(
        self,
        folder: Path,
        flags: list[str],
        entrypoint: Callable[[], Awaitable[Any]],
        quiet: bool,
        other_packs: bool = True,
    ) -> None:
        """`entrypoint` is the command's own Graft, which counts whichever one custom_nodes may hold."""
        flags = [*flags, "--verbose", "ERROR"] if quiet else [*flags]
        if "--cpu" not in flags and not _has_accelerator():
            flags.append("--cpu")
        self._main = main = run_main(folder, flags)
        self.device = main.comfy.model_management.get_torch_device()

        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        server = make_server(main, self._loop)
        server.send_sync = lambda *args, **kwargs: None  # nobody listens, and nothing would empty its queue
        self._loop.run_until_complete(self._load_nodes(entrypoint, other_packs))
        cache_options = {"ram": 0, "ram_inactive": 0}
        self._executor = main.execution.PromptExecutor(server, main.execution.CacheType.CLASSIC, cache_options)

        self.saved: list[Path] = []  # the adapters and pictures of all workflows so far
        self.shown: dict[str, Any] = {}  # what each output node of the latest workflow shows
        self._progress = _TerminalProgress(quiet)
        main.comfy.utils.set_progress_bar_global_hook(self._on_progress)

    def register(self, nodes: Iterable[Any]) -> None:
        """Node classes, in place of any that have the same ids."""
        for node in nodes:
            self._main.nodes.NODE_CLASS_MAPPINGS[node.GET_SCHEMA().node_id] = node

    def inputs_of(self, class_type: str) -> dict[str, object]:
        """The type of each input of a class of node."""
        node = self._main.nodes.NODE_CLASS_MAPPINGS.get(class_type)
        if node is None:
            raise ValueError(f"The workflow has a {class_type} node, which this ComfyUI does not.")
        inputs = node.INPUT_TYPES()
        specs = inputs.get("required", {}) | inputs.get("optional", {})
        return {name: spec[0] for name, spec in specs.items()}

    def validate(self, graph: Graph) -> list[str]:
        """The output nodes. Unlike the server, this takes no workflow that is only partly valid."""
        validation = self._main.execution.validate_prompt("", graph, None)
        is_valid, error, outputs, node_errors = self._loop.run_until_complete(validation)
        lines = [
            f"{node['class_type']} {key}: {problem['message']}: {problem['details']}"
            for key, node in node_errors.items()
            for problem in node["errors"]
        ]
        if lines or not is_valid:
            raise ValueError("\n".join(["The workflow cannot run.", *(lines or [error["message"]])]))
        return list(outputs)

    def interrupt(self) -> None:
        self._main.nodes.interrupt_processing(True)

    def execute(self, graph: Graph, outputs: list[str]) -> Failure | None:
        # Newer ComfyUI returns the outcome, and older keeps it on the executor.
        outcome = self._executor.execute(graph, uuid.uuid4().hex, {}, outputs) or self._executor
        self._progress.close()
        event, details = outcome.status_messages[-1]
        if event == "execution_interrupted":
            return Failure("Stopped. Run the same command to continue.", stopped=True)
        if not outcome.success:
            return Failure(f"{details['node_type']} failed: {details['exception_message'].strip()}")
        self.shown = outcome.history_result["outputs"]
        root = Path(self._main.folder_paths.get_output_directory())
        self.saved = list(dict.fromkeys([*self.saved, *(root / name for name in self._saved_names(graph))]))
        return None

    def _saved_names(self, graph: Graph) -> Iterator[Path]:
        """Below the output folder: the adapters, and then the pictures."""
        for key, shown in self.shown.items():
            if graph.get(key, {}).get("class_type") in ("GraftTrainLora", "GraftExportAdapter"):
                yield from map(Path, shown["text"])
        for shown in self.shown.values():
            for image in shown.get("images", ()):
                if image["type"] == "output":
                    yield Path(image["subfolder"], image["filename"])

    async def _load_nodes(self, entrypoint: Callable[[], Awaitable[Any]], other_packs: bool) -> None:
        custom_nodes = other_packs and not self._main.args.disable_all_custom_nodes
        await self._main.nodes.init_extra_nodes(init_custom_nodes=custom_nodes, init_api_nodes=False)
        try:
            extension = await entrypoint()
        except RuntimeError as unsupported:
            raise ValueError(unsupported) from None
        await extension.on_load()
        self.register(await extension.get_node_list())

    def _on_progress(self, value: int, total: int, *preview: object, **where: object) -> None:
        self._progress.update(value, total)
        self._main.comfy.model_management.throw_exception_if_processing_interrupted()
