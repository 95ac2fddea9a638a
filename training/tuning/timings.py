"""Remembers what was timed on this machine.

Timings decide how a run rounds. Taken anew, a close one could fall either way, and a seed would not fix the file.
"""

import json
from collections.abc import Callable

import torch

from ...host import device as host_device
from ...host import folders
from ...storage import digest, write_whole


def remembered(device: torch.device, question: object, measure: Callable[[], float]) -> float:
    """What `measure` gave when this was first asked, on this kind of device and with this PyTorch."""
    machine = host_device.model_name(device), torch.__version__
    path = folders.timings() / f"{digest(repr((machine, question)))[:32]}.json"
    try:
        return float(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        value = measure()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, json.dumps(value).encode(), durable=False)
    return value
