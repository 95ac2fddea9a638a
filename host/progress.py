"""Tells the editor how a node is getting on, and hears its Cancel button."""

import logging
import sys
from collections.abc import Callable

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


def say(text: str) -> None:
    """Write to the log, and under the running node if there is an editor."""
    logging.info("Graft: %s", text)
    server = getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None)
    if server and (running := get_executing_context()):
        server.send_progress_text(text, running.node_id)
