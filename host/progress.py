"""The editor: progress, messages, its Cancel button, and routes for it to call."""

import logging
import sys
from collections.abc import Callable, Iterable
from typing import Any

import comfy.model_management as management
import comfy.utils
from comfy_execution.utils import get_executing_context


def progress_bar() -> Callable[[int, int], None]:
    """A function of (done, total), which raises if the user has cancelled."""
    bar = comfy.utils.ProgressBar(1)

    def update(done: int, total: int) -> None:
        bar.update_absolute(done, total)
        management.throw_exception_if_processing_interrupted()

    return update


def cancel() -> None:
    raise management.InterruptProcessingException


def _server() -> Any:
    return getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None)


def add_routes(routes: Iterable[Any]) -> None:
    for route in routes if _server() else ():
        _server().routes.route(route.method, route.path)(route.handler)


def running_node() -> str | None:
    return (running := get_executing_context()) and running.node_id


def log(text: str) -> None:
    logging.info("Graft: %s", text)


def say(text: str) -> None:
    """Write to the log, and under the running node if there is an editor."""
    log(text)
    if _server() and (node := running_node()):
        _server().send_progress_text(text, node)
