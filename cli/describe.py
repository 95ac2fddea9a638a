"""Describes an adapter file or a run, with no ComfyUI."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

from ..runs import metrics
from ..runs.folder import RunFolder
from ..storage import header

# By a part of their keys; the first that fits counts.
_KINDS = {"dora_scale": "DoRA", "hada_": "LoHa", "lokr_": "LoKr", "oft_blocks": "OFT", "lora": "LoRA"}
_SHOWN = {
    "Base model": "ss_base_model_version",
    "Trigger": "modelspec.trigger_phrase",
    "Resolution": "ss_resolution",
    "Pictures": "ss_num_train_images",
    "Steps": "ss_steps",
    "Learning rate": "ss_learning_rate",
    "Settings": "graft_settings",
}


def _adapter(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        tensors = header(file)
    about = tensors.pop("__metadata__", {})
    if not tensors or not all(isinstance(entry, dict) and "shape" in entry for entry in tensors.values()):
        raise ValueError(f"{path} is no safetensors file.")
    kind, shapes = next(
        (
            (name, [t["shape"] for k, t in tensors.items() if part in k])
            for part, name in _KINDS.items()
            if any(part in k for k in tensors)
        ),
        ("not an adapter", []),
    )
    firsts = ("lora_down", "lora_A", "lora.down", "hada_w1_b", "lokr_w2_b")
    ranks = Counter(entry["shape"][0] for key, entry in tensors.items() if any(part in key for part in firsts))
    return {
        "Algorithm": "BOFT" if kind == "OFT" and len(shapes[0]) == 4 else kind,
        "Tensors": f"{len(tensors):,}, with {sum(math.prod(entry['shape']) for entry in tensors.values()):,} values",
        "Ranks": ", ".join(f"{rank} on {count} layers" for rank, count in sorted(ranks.items())),
        "Dtype": Counter(entry["dtype"] for entry in tensors.values()).most_common(1)[0][0],
        **{label: about.get(key) for label, key in _SHOWN.items()},
    }


def _run(folder: RunFolder) -> dict[str, Any]:
    if not (settings := folder.settings()):
        raise ValueError(f"{folder.path} is no run folder. Those are under ComfyUI's output/graft.")
    records = [record for record, _ in metrics.read(folder.metrics)]
    latest = {key: value for record in records for key, value in record.items()}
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


def describe(path: Path) -> str:
    facts = _run(RunFolder(path.resolve())) if path.is_dir() else _adapter(path)
    lines = (f"{label}: {value}" for label, value in facts.items() if value not in (None, ""))
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)  # a terminal obeys escapes
