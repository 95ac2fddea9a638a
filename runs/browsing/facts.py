"""What a run really used, from its settings.json, its metrics and the header of its latest checkpoint."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ...adapters.shapes import algorithm_of, ranks_of
from ...storage import header
from ...training.unused import unused_settings
from .. import metrics
from ..folder import RunFolder, StoredSettings
from ..identity import ADDED_SETTINGS, Identity
from .access import DAMAGE, is_own_file, own_files
from .progress import Progress

_RECORDS_BEFORE_SUMMARY = 20  # at most
_RATE_IN_SUMMARY = re.compile(r", [^,]+ at (\d[\d.e+-]*)\.(?: |$)")


@dataclass(frozen=True)
class Facts:
    identity: Identity
    reading: int | None  # fingerprints can only be compared between runs that share this
    unused: frozenset[str]
    steps: int
    gpus: int
    model: str
    model_file: str | None
    triggers: list[str]
    learning_rate: float | None
    file_algorithm: str | None  # these two as its latest checkpoint has them
    file_ranks: list[int]
    resolution: str | None
    adapter_files: dict[str, str]  # the names of the continued file and the helper, by their keys in the identity


def facts_of(folder: RunFolder, progress: Progress) -> Facts:
    settings = folder.settings()
    identity = ADDED_SETTINGS | settings["identity"]
    if identity["search"]:
        identity |= progress.chosen
    tensors = _latest_header(folder)
    metadata = tensors.pop("__metadata__", {})
    shapes = {key: entry["shape"] for key, entry in tensors.items()}
    phrase = metadata.get("modelspec.trigger_phrase")
    return Facts(
        identity=identity,
        reading=settings.get("reading"),
        unused=frozenset(settings.get("unused", unused_settings(identity))),
        steps=settings["steps"],
        gpus=settings["ranks"],
        model=model_name(folder, settings),
        model_file=settings.get("model_file"),
        triggers=list(filter(None, settings.get("triggers") or [phrase])),
        learning_rate=_learning_rate(metadata, progress.summary),
        file_algorithm=algorithm_of(shapes),
        file_ranks=sorted(ranks_of(shapes)),
        resolution=metadata.get("modelspec.resolution"),
        adapter_files=_adapter_files(folder),
    )


def model_name(folder: RunFolder, settings: StoredSettings) -> str:
    """Release 0.1.0 named the model only in its summary, as in "Flux on cuda:0 in bfloat16"."""
    if "model" in settings:
        return str(settings["model"])
    first = islice(metrics.read(folder.metrics), _RECORDS_BEFORE_SUMMARY)
    return next((record["summary"].partition(" on ")[0] for record, _ in first if "summary" in record), "")


def saved_workflow(folder: RunFolder) -> dict[str, Any] | None:
    """None for a run of release 0.1.0, which saved none."""
    with suppress(OSError, ValueError):
        saved = json.loads(folder.workflow.read_bytes()) if is_own_file(folder, folder.workflow) else None
        return saved if isinstance(saved, dict) else None
    return None


def _latest_header(folder: RunFolder) -> dict[str, Any]:
    for path in reversed(own_files(folder, folder.checkpoints()).values()):
        with suppress(OSError), path.open("rb") as file:
            entries = header(file)
            if entries:
                return entries
    return {}


def _learning_rate(metadata: dict[str, str], summary: str) -> float | None:
    """Before the first checkpoint, only the summary has it."""
    if "ss_learning_rate" in metadata:
        return float(metadata["ss_learning_rate"])
    match = _RATE_IN_SUMMARY.search(summary)
    return float(match[1]) if match else None


def _adapter_files(folder: RunFolder) -> dict[str, str]:
    """The identity has only their digests, so their names come from the workflow's Adapter Settings."""
    saved = saved_workflow(folder) or {}
    try:
        settings_node, _ = saved["prompt"][str(saved["node"])]["inputs"]["adapter"]
        inputs = saved["prompt"][settings_node]["inputs"]
        return {
            f"adapter.{key}": inputs[key] for key in ("continue_from", "helper") if isinstance(inputs.get(key), str)
        }
    except DAMAGE:
        return {}
