"""`graft inspect`: describes an adapter file or a run, without ComfyUI."""

import json
import math
from collections import Counter
from pathlib import Path

from ..adapters.shapes import algorithm_of, ranks_of
from ..runs import metrics
from ..runs.folder import RunFolder
from ..storage import header

# The metadata to show, by label.
_METADATA = {
    "Base model": "ss_base_model_version",
    "Trigger": "modelspec.trigger_phrase",
    "Resolution": "ss_resolution",
    "Pictures": "ss_num_train_images",
    "Steps": "ss_steps",
    "Learning rate": "ss_learning_rate",
    "Settings": "graft_settings",
}


def describe(path: Path) -> str:
    facts = _run_facts(RunFolder(path.resolve())) if path.is_dir() else _adapter_facts(path)
    lines = [f"{label}: {value}" for label, value in facts.items() if value not in (None, "")]
    return "\n".join(_printable(line) for line in lines)


def _printable(line: str) -> str:
    """A downloaded file's metadata could hold escape sequences, which a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in line)


def _adapter_facts(path: Path) -> dict[str, object]:
    with path.open("rb") as file:
        tensors = header(file)
    metadata = tensors.pop("__metadata__", {})
    if not tensors or not all(isinstance(entry, dict) and "shape" in entry for entry in tensors.values()):
        raise ValueError(f"{path} is no safetensors file.")

    shapes = {key: entry["shape"] for key, entry in tensors.items()}
    values = sum(math.prod(shape) for shape in shapes.values())
    dtypes = Counter(entry["dtype"] for entry in tensors.values())
    return {
        "Algorithm": algorithm_of(shapes) or "not an adapter",
        "Tensors": f"{len(tensors):,}, with {values:,} values",
        "Ranks": ", ".join(f"{rank} on {count} layers" for rank, count in sorted(ranks_of(shapes).items())),
        "Dtype": dtypes.most_common(1)[0][0],
        **{label: metadata.get(key) for label, key in _METADATA.items()},
    }


def _run_facts(folder: RunFolder) -> dict[str, object]:
    if not folder.holds_a_run():
        raise ValueError(f"{folder.path} is no run folder. Those are under ComfyUI's output/graft.")

    settings = folder.settings()
    records = metrics.read_records(folder)
    latest = {}  # the last value of each field
    for record in records:
        latest.update(record)
    return {
        "Run": folder.name,
        "Steps": f"{latest.get('step', 0):,} of {settings['steps']:,}",
        "Resumes from": max(folder.states(), default=0),
        "Checkpoints": ", ".join(map(str, folder.checkpoints())),
        "Best": metrics.best_checkpoint(folder, records),
        "Plan": latest.get("summary"),
        "Last message": latest.get("note"),
        "Settings": json.dumps(settings["identity"], ensure_ascii=False),
    }
