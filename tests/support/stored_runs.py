"""Run folders of any length and number, written without training. They start from a run of release 0.1.0."""

import json
import math
import random
import shutil

from bootstrap import ROOT

RELEASE = ROOT / "tests/released/0.1.0"
_MODEL = RELEASE / "finished/graft/validation_previews"
_PICTURE = min(_MODEL.glob("previews/*.png"))
_CHECKPOINT = max(_MODEL.glob("checkpoints/*"))
SUMMARY = "Practice on cpu in float32: 1 layers, 256 trained values, AdamW at 0.0011."


def restore(base, state, *names):
    """Copies these runs of the release, or all of them, with their adapters. `state` is finished or stopped."""
    for run in (RELEASE / state / "graft").iterdir():
        if not names or run.name in names:
            shutil.copytree(run, base / "output/graft" / run.name)
    for adapter in (RELEASE / state).glob("loras/*"):
        if not names or adapter.stem in names:
            (base / "output/loras").mkdir(exist_ok=True)
            shutil.copy(adapter, base / "output/loras")


def losses(first, last):
    noise = random.Random(first)
    return [
        {"step": step, "loss": 0.2 + math.exp(-step / 1000) + noise.random() / 10, "seconds": 0.0512}
        for step in range(first, last + 1)
    ]


def append(path, records):
    with (path / "metrics.jsonl").open("ab") as file:
        file.write("".join(json.dumps(record) + "\n" for record in records).encode())


def write(base, name, steps=20, save_every=10, ending=None, identity=(), **settings):
    """Each checkpoint has a score and three previews, and the last ten are kept.

    `ending` has its last records. By default it is finished, and with an empty list it has crashed.
    """
    path = base / "output/graft" / name
    for folder in ("checkpoints", "resume", "previews"):
        (path / folder).mkdir(parents=True)
    stored = json.loads((_MODEL / "settings.json").read_bytes()) | {"name": name, "steps": steps} | settings
    stored["identity"] |= dict(identity)
    (path / "settings.json").write_text(json.dumps(stored), "utf-8")

    records = [{"step": 0, "version": 1}, {"step": 0, "opened": 1e9}, {"step": 0, "steps": steps, "summary": SUMMARY}]
    picture = _PICTURE.read_bytes()
    for step in range(0, steps + 1, save_every):
        previews = [{"file": f"{step:06}_{number}_ad53725e.png", "prompt": "a toadstool on sky"} for number in range(3)]
        records += losses(max(1, step - save_every + 1), step)
        records += [{"step": step, "validation": 0.2 + math.exp(-step / 1000)}, {"step": step, "previews": previews}]
        for preview in previews:
            (path / "previews" / preview["file"]).write_bytes(picture)
        if step > max(0, steps - 10 * save_every):
            shutil.copyfile(_CHECKPOINT, path / f"checkpoints/{name}_{step:06}.safetensors")
            (path / f"resume/{step:06}.safetensors").write_bytes(bytes(1000))
    ending = [{"finished": steps}] if ending is None else ending
    append(path, records + [{"step": steps} | record for record in ending])
    return path
