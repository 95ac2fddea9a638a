"""ComfyUI's own executor, with no web server."""

import ast
import asyncio
import importlib
import inspect
import subprocess
import sys
import uuid
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from tqdm import tqdm


@dataclass(frozen=True)
class Ending:
    """Of a workflow that did not finish."""

    message: str
    stopped: bool = False


class _WithoutServer(SourceFileLoader):
    """Loads main.py up to where it starts the server, which would also empty the temp folder of one beside this."""

    def get_code(self, name: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path), self.path)
        starts = [isinstance(part, ast.If) and "start_comfyui(" in ast.unparse(part) for part in tree.body]
        if not any(starts):
            raise ValueError(f"{self.path} no longer calls start_comfyui as Graft knows it. Update Graft.")
        del tree.body[starts.index(True) :]
        return self.source_to_code(tree, self.path)


def run_main(folder: Path, flags: list[str]) -> Any:
    """As `python main.py` does. Only under that name does it choose the card, the allocator and ROCm's settings."""
    sys.path.insert(0, str(folder))
    sys.argv = ["main.py", *flags]
    main = sys.modules["main"] = ModuleType("__main__")
    main.__file__ = str(folder / "main.py")
    _WithoutServer("__main__", main.__file__).exec_module(main)
    return main


def _has_accelerator() -> bool:
    """Asked of another process, since PyTorch must not load here before ComfyUI has set its environment."""
    question = "import sys, torch; sys.exit(not torch.accelerator.is_available())"
    return subprocess.run([sys.executable, "-c", question], capture_output=True).returncode == 0


def make_server(main: Any, loop: asyncio.AbstractEventLoop) -> Any:
    """It is never started. Nodes look for it."""
    if "asset_manager" not in inspect.signature(main.server.PromptServer).parameters:
        return main.server.PromptServer(loop)
    # From ComfyUI 0.42. The other kind of manager needs the database, which a running server holds.
    return main.server.PromptServer(loop, importlib.import_module("app.assets.manager").NoAssets(main.args))


class Headless:
    def __init__(self, folder: Path, flags: list[str], quiet: bool, other_packs: bool = True) -> None:
        flags = [*flags, *["--verbose", "ERROR"] * quiet]
        if "--cpu" not in flags and not _has_accelerator():
            flags.append("--cpu")
        self._main = main = run_main(folder, flags)
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        server = make_server(main, self._loop)
        server.send_sync = lambda *args, **kwargs: None  # nobody listens, and nothing would empty its queue
        self._loop.run_until_complete(self._load_nodes(other_packs and not main.args.disable_all_custom_nodes))
        self._executor = main.execution.PromptExecutor(
            server, main.execution.CacheType.CLASSIC, {"ram": 0, "ram_inactive": 0}
        )
        self.device = main.comfy.model_management.get_torch_device()
        self.saved: list[Path] = []
        self.shown: dict[str, Any] = {}  # by each output node of the latest workflow
        self._bar: Any = None
        self._quiet = quiet
        main.comfy.utils.set_progress_bar_global_hook(self._progress)

    async def _load_nodes(self, other_packs: bool) -> None:
        """The command's own Graft counts, whichever one custom_nodes may hold."""
        from .. import comfy_entrypoint

        await self._main.nodes.init_extra_nodes(init_custom_nodes=other_packs, init_api_nodes=False)
        try:
            extension = await comfy_entrypoint()
        except RuntimeError as unsupported:
            raise ValueError(unsupported) from None
        await extension.on_load()
        for node in await extension.get_node_list():
            self._main.nodes.NODE_CLASS_MAPPINGS[node.GET_SCHEMA().node_id] = node

    def _progress(self, value: int, total: int, *preview: Any, **where: Any) -> None:
        if self._bar is None or self._bar.total != total or value < self._bar.n:
            self._close_bar()
            self._bar = tqdm(
                total=total, initial=value, disable=self._quiet, mininterval=0.2 if sys.stderr.isatty() else 30
            )
        self._bar.update(value - self._bar.n)
        if value >= total:
            self._close_bar()
        self._main.comfy.model_management.throw_exception_if_processing_interrupted()

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def inputs_of(self, kind: str) -> dict[str, Any]:
        """The type of each input of a class of node."""
        if kind not in self._main.nodes.NODE_CLASS_MAPPINGS:
            raise ValueError(f"The workflow has a {kind} node, which this ComfyUI does not.")
        inputs = self._main.nodes.NODE_CLASS_MAPPINGS[kind].INPUT_TYPES()
        return {name: spec[0] for part in ("required", "optional") for name, spec in inputs.get(part, {}).items()}

    def validate(self, graph: dict[str, Any]) -> list[str]:
        """The output nodes. Unlike the server, it takes no workflow that is only partly valid."""
        valid, error, outputs, faults = self._loop.run_until_complete(
            self._main.execution.validate_prompt("", graph, None)
        )
        lines = [
            f"{fault['class_type']} {key}: {e['message']}: {e['details']}"
            for key, fault in faults.items()
            for e in fault["errors"]
        ]
        if lines or not valid:
            raise ValueError("\n".join(["The workflow cannot run.", *(lines or [error["message"]])]))
        return list(outputs)

    def interrupt(self) -> None:
        self._main.nodes.interrupt_processing(True)

    def execute(self, graph: dict[str, Any], outputs: list[str]) -> Ending | None:
        self._executor.execute(graph, uuid.uuid4().hex, {}, outputs)
        self._close_bar()
        event, details = self._executor.status_messages[-1]
        if event == "execution_interrupted":
            return Ending("Stopped. Run the same command to continue.", stopped=True)
        if not self._executor.success:
            return Ending(f"{details['node_type']} failed: {details['exception_message'].strip()}")
        root = Path(self._main.folder_paths.get_output_directory())
        shown = self.shown = self._executor.history_result["outputs"]
        pictures = [
            Path(i["subfolder"], i["filename"])
            for ui in shown.values()
            for i in ui.get("images", ())
            if i["type"] == "output"
        ]
        adapters = [
            name
            for key, ui in shown.items()
            if graph.get(key, {}).get("class_type") == "GraftTrainLora"
            for name in ui["text"]
        ]
        self.saved = list(dict.fromkeys([*self.saved, *(root / name for name in (*adapters, *pictures))]))
        return None
