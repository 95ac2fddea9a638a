"""What the latest run on a dataset has found about its items. Items are matched by content, and never by name."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..items import Item
from ..losses.history import History, Picture
from ..losses.outliers import Comparison, Verdict, compare
from ..sources.marked import extra_crops

HEADING = "Unusual loss"
_LEAST_SHARED = 0.5  # of the dataset's pictures or of the run's, whichever are fewer


class LossFile(NamedTuple):
    written_ns: int
    run: str
    path: Path


@dataclass(frozen=True)
class RunLosses:
    run: str
    comparison: Comparison
    contents: Mapping[str, str]  # the digest of each item's file, by the item's name

    def finding(self, item: Item) -> str:
        """A clause, or nothing."""
        verdict = self._verdict(item)
        return f"in the run {self.run}, {verdict.reason}" if verdict and verdict.reason else ""

    def least_typical(self, items: Mapping[str, Item]) -> list[str]:
        """Their ids, from the highest score down."""
        ids: dict[Picture, list[str]] = {picture: [] for picture in self.comparison.least_typical}
        for item_id, item in items.items():
            for picture in ids.keys() & self._pictures(item):
                ids[picture].append(item_id)
        return list(dict.fromkeys(chain.from_iterable(ids.values())))

    def curves(self, item: Item) -> dict[str, object] | None:
        """`Losses` in web/gallery/types.ts."""
        verdict = self._verdict(item)
        if verdict is None:
            return None
        steps = self.comparison.steps
        low, high = self.comparison.usual
        curves = {"own": verdict.losses, "low": low, "high": high}
        return {"run": self.run} | {name: _curve(steps, losses) for name, losses in curves.items()}

    def _verdict(self, item: Item) -> Verdict | None:
        """That of the item or of one of its extra crops, whichever stands out most."""
        verdicts = map(self.comparison.verdicts.get, self._pictures(item))
        return max(filter(None, verdicts), key=lambda verdict: verdict.score, default=None)

    def _pictures(self, item: Item) -> list[Picture]:
        content = self.contents.get(item.name, "")
        return [Picture.of(part, content) for part in (item, *extra_crops(item))]


def existing(paths: Mapping[str, Path]) -> list[LossFile]:
    """Of the paths by their runs' names, the files that are there. The newest comes first."""
    files = []
    for run, path in paths.items():
        with suppress(OSError):
            files.append(LossFile(path.stat().st_mtime_ns, run, path))
    return sorted(files, reverse=True)


def latest_run(files: list[LossFile], contents: Mapping[str, str]) -> RunLosses | None:
    """The first that is about this dataset, and was long enough. A stranger in another dataset may be none here."""
    shown = set(contents.values())
    for file in files:
        trained = _contents(file)
        shared = len(shown & trained)
        if shared and shared >= _LEAST_SHARED * min(len(shown), len(trained)):
            comparison = _comparison(file)
            if comparison:
                return RunLosses(file.run, comparison, contents)
    return None


@lru_cache(256)
def _contents(file: LossFile) -> frozenset[str]:
    return frozenset(picture.content for picture in History.read(file.path).pictures)


@lru_cache(8)
def _comparison(file: LossFile) -> Comparison | None:
    return compare(History.read(file.path))


def _curve(steps: np.ndarray, losses: np.ndarray) -> tuple[list[int], list[float]]:
    is_known = np.isfinite(losses)
    return steps[is_known].tolist(), losses[is_known].tolist()
