"""Runs workflows on ComfyUI's own executor, in this process and with no server."""

import copy
import types
import uuid
from unittest.mock import patch

import annotators
import execution
import nodes

from graft.nodes import load_nodes


class Cancelled(Exception):
    pass


class Executor:
    """A new one is as good as a restart. `others` are more node classes, by their ids."""

    def __init__(self, cache="RAM_PRESSURE", **others):
        server = types.SimpleNamespace(client_id=None, last_node_id=None, send_sync=lambda *_: None)
        options = {"lru": 1000, "ram": 0, "ram_inactive": 0}
        self._executor = execution.PromptExecutor(server, execution.CacheType[cache], options)
        own = {node.GET_SCHEMA().node_id: node for node in load_nodes()}
        self._classes = own | annotators.NODE_CLASS_MAPPINGS | others

    def run(self, graph):
        """What each node shows, also through a node that it has expanded to."""
        outputs = [key for key, node in graph.items() if getattr(self._classes[node["class_type"]], "OUTPUT_NODE", 0)]
        with patch.dict(nodes.NODE_CLASS_MAPPINGS, self._classes):
            outcome = self._executor.execute(copy.deepcopy(graph), uuid.uuid4().hex, {}, outputs) or self._executor
        event, details = outcome.status_messages[-1]
        if event == "execution_interrupted":
            raise Cancelled
        if event == "execution_error":
            raise RuntimeError(details["exception_message"] + "".join(details["traceback"][-3:]))
        history = outcome.history_result
        return {history["meta"][key]["display_node"]: shown for key, shown in history["outputs"].items()}
