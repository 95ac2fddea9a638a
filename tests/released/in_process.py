"""Runs API workflows on ComfyUI's own executor, in this process and on the CPU.

It reaches Graft only as ComfyUI does, so it works with any release.
"""

import asyncio
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import comfy.model_management as management
import exact_models
import execution
import nodes

import graft


class Cancelled(Exception):
    """The workflow was stopped, as by the editor's Cancel button."""


async def _graft_nodes():
    extension = await graft.comfy_entrypoint()
    return {node.GET_SCHEMA().node_id: node for node in await extension.get_node_list()}


def _loading_once(loader):
    """Loading the practice model takes longer than a run on it."""
    load = cache(loader.execute)

    class Loader(loader):
        @classmethod
        def execute(cls):
            return load()

    return Loader


@contextmanager
def installed(**more_nodes):
    """Gives ComfyUI Graft's nodes, and takes any card from it."""
    added = asyncio.run(_graft_nodes()) | exact_models.NODE_CLASS_MAPPINGS | more_nodes
    added["GraftPracticeModel"] = _loading_once(added["GraftPracticeModel"])
    with (
        patch.dict(nodes.NODE_CLASS_MAPPINGS, added),
        patch.object(management, "cpu_state", management.CPUState.CPU),
    ):
        try:
            yield
        finally:
            management.unload_all_models()


def validate(graph):
    """The ids of the output nodes. Raises if ComfyUI would refuse any of them."""
    valid, error, outputs, faults = asyncio.run(execution.validate_prompt("test", graph, None))
    if faults or not valid:
        raise ValueError(f"ComfyUI refused the workflow: {faults or error}")
    return outputs


def run(graph):
    """What each output node shows. No result is taken from an earlier workflow."""
    server = SimpleNamespace(client_id=None, last_node_id=None, send_sync=lambda *message: None)
    executor = execution.PromptExecutor(server, execution.CacheType.CLASSIC, {"ram": 0, "ram_inactive": 0})
    outcome = executor.execute(graph, "test", {}, validate(graph)) or executor  # as this ComfyUI has it
    event, details = outcome.status_messages[-1]
    if event == "execution_interrupted":
        raise Cancelled
    if event == "execution_error":
        trace = "".join(details["traceback"])
        raise RuntimeError(f"{trace}{details['node_type']}: {details['exception_message']}")
    return outcome.history_result["outputs"]
