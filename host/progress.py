"""Talks to ComfyUI's editor: progress bars, messages, the Cancel button, and HTTP routes for the editor to call."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import comfy.model_management as management
import comfy.utils
from comfy_execution.utils import get_executing_context


def progress_bar() -> Callable[[int, int], None]:
    """A function of (done, total) that moves the running node's bar, and raises if the user has cancelled."""
    bar = comfy.utils.ProgressBar(1)

    def update(done: int, total: int) -> None:
        bar.update_absolute(done, total)
        management.throw_exception_if_processing_interrupted()

    return update


@contextmanager
def hidden_progress() -> Iterator[None]:
    """Bars that are made meanwhile only heed Cancel, so that they do not take turns with the node's own."""
    hook = comfy.utils.PROGRESS_BAR_HOOK
    comfy.utils.set_progress_bar_global_hook(lambda *_, **__: management.throw_exception_if_processing_interrupted())
    try:
        yield
    finally:
        comfy.utils.set_progress_bar_global_hook(hook)


def release_temporary_models() -> None:
    """Newer ComfyUI does this after each node, for such things as a language model's keys and values."""
    getattr(management, "cleanup_ephemeral_models", lambda: None)()


def cancel() -> None:
    """Stop the workflow as the Cancel button does."""
    raise management.InterruptProcessingException


def _server() -> Any:
    """ComfyUI's `PromptServer`, or None where no server has been made, as in tests and scripts."""
    server_class = getattr(sys.modules.get("server"), "PromptServer", None)
    return getattr(server_class, "instance", None)


def add_routes(routes: Iterable[Any]) -> None:
    """Add the routes of an aiohttp `RouteTableDef` to the server, if there is one."""
    server = _server()
    if not server:
        return
    for route in routes:
        register = server.routes.route(route.method, route.path)
        register(route.handler)


def running_node() -> str | None:
    """The id of the node that ComfyUI is executing."""
    context = get_executing_context()
    return context.node_id if context else None


def log(text: str) -> None:
    logging.info("Graft: %s", text)
