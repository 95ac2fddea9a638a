"""A run's visits to its pictures, and the file that holds them. A visit is one picture in one step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ...storage import pack, retrying, unpack, write_whole
from ..cache import key_of
from ..items import Item

FORMAT_VERSION = 1
CHANNEL_GROUPS = 16
MOST_VISITS = 200_000  # 10 MB

# The names are stored.
VISIT = np.dtype(
    [
        ("step", np.int32),
        ("picture", np.int32),  # its position in `pictures`
        ("sigma", np.float32),
        ("size", np.float32),  # the latent's number of values
        ("loss", np.float32),  # the mean squared error
        ("bias", np.float16, CHANNEL_GROUPS),  # the mean error by channel, over the root of the loss
    ]
)


class Picture(NamedTuple):
    """Two digests, which hold under any file name."""

    content: str
    edits: str  # of its captions, its crop and its trim

    @staticmethod
    def of(item: Item, content: str) -> "Picture":
        return Picture(content, key_of(item.captions, item.marks.crop, item.marks.trim))


@dataclass
class History:
    pictures: Sequence[Picture]
    visits: np.ndarray = field(default_factory=lambda: np.empty(0, VISIT))
    stride: int = 1  # a long run keeps only every so-manyth step

    def add(self, visits: np.ndarray) -> None:
        self.visits = np.concatenate([self.visits, visits[visits["step"] % self.stride == 0]])
        while len(self.visits) > MOST_VISITS:
            self.stride *= 2
            self.visits = self.visits[self.visits["step"] % self.stride == 0]

    def continued(self, pictures: Sequence[Picture], step: int) -> "History":
        """For a run that goes on from this step with these pictures."""
        positions = {picture: position for position, picture in enumerate(pictures)}
        moved = np.array([positions.get(picture, -1) for picture in self.pictures])
        is_done = self.visits["step"] <= step
        visits = self.visits[is_done]
        old_positions = visits["picture"]
        new_positions = moved[old_positions]
        visits["picture"] = new_positions
        is_kept = new_positions >= 0
        return History(pictures, visits[is_kept], self.stride)

    def write(self, path: Path) -> None:
        content = {
            "pictures": [" ".join(picture) for picture in self.pictures],
            "visits": {name: torch.from_numpy(self.visits[name].copy()) for name in VISIT.names or ()},
            "stride": self.stride,
        }
        write_whole(path, pack(content, FORMAT_VERSION), durable=False)

    @staticmethod
    def read(path: Path) -> "History":
        """An empty one if the file is missing, damaged or of another version: no run depends on it."""
        try:
            content = unpack(retrying(path.read_bytes), FORMAT_VERSION)
        except (OSError, ValueError):
            return History([])
        visits = np.empty(len(content["visits"]["step"]), VISIT)
        for name, column in content["visits"].items():
            visits[name] = column.numpy()
        return History([Picture(*text.split()) for text in content["pictures"]], visits, content["stride"])
