"""Looks at the pixels of every cut once, in the same pass in which they are decoded for another use."""

from collections.abc import Collection, Generator
from contextlib import closing
from dataclasses import dataclass, replace

from ..cache import Cache
from ..keys import pixels_key
from ..media.cuts import Cut, Progress, Unusable
from ..media.decode import Decoded, decode_cuts
from ..media.plan import Plan
from .traits import THUMBNAIL_SIDE, Traits, measure_traits
from .twins import find_twins

_QUESTION = f"traits {THUMBNAIL_SIDE}"  # stored in the cache's index


@dataclass(frozen=True)
class Findings:
    plan: Plan  # without the cuts that could not be decoded
    traits: dict[Cut, Traits]
    twins: list[list[Cut]]


class Survey:
    """Some damage does not show in a file's header. What has been measured is remembered in the cache's index."""

    def __init__(self, plan: Plan, cache: Cache) -> None:
        self._plan = plan
        self._cache = cache
        self._keys = {cut: pixels_key(cut) for cut in plan.cuts}
        self._failures: dict[str, str] = {}  # by key

    def decode(self, wanted: Collection[Cut], progress: Progress) -> Generator[tuple[Cut, Decoded], None, None]:
        """The `wanted` cuts that can be decoded, the pictures in their order. All others are measured meanwhile."""
        queue = dict.fromkeys(wanted)
        queued_keys = set(map(pixels_key, wanted))
        for cut, key in self._keys.items():
            if not (key in queued_keys or key in self._failures or self._cache.recall(_QUESTION, key)):
                queue[cut] = None
                queued_keys.add(key)

        with closing(decode_cuts(list(queue))) as results:
            for done, (cut, result) in enumerate(results, 1):
                if isinstance(result, Unusable):
                    self._failures[pixels_key(cut)] = str(result)
                else:
                    self._cache.record(_QUESTION, pixels_key(cut), measure_traits(result))
                    if cut in wanted:
                        yield cut, result
                progress(done, len(queue))

    def findings(self) -> Findings:
        """Call this after `decode`. Raises ValueError if no cut is left."""
        plan = self._plan.without(
            {cut: self._failures[key] for cut, key in self._keys.items() if key in self._failures}
        )
        traits = {cut: Traits(*self._cache.recall(_QUESTION, self._keys[cut])) for cut in plan.cuts}
        return _with_twins_held_out(Findings(plan, traits, find_twins(plan.cuts, traits, self._cache)))


def _with_twins_held_out(findings: Findings) -> Findings:
    """Where a settings file's random split holds out a picture, its twins go with it."""
    held_out = {cut.item.name for cut in findings.plan.cuts if cut.item.rules.split_off}
    for twins in findings.twins:
        names = [cut.item.name for cut in twins]
        if not held_out.isdisjoint(names):
            held_out.update(names)
    if not held_out:
        return findings

    items = {cut.item: cut.item for cut in findings.plan.cuts}
    for item in items:
        if item.name in held_out and item.options.role == "train":
            items[item] = replace(item, options=item.options.held_out())
    moved = {cut: replace(cut, item=items[cut.item]) for cut in findings.plan.cuts}
    return Findings(
        replace(findings.plan, cuts=tuple(moved.values())),
        {moved[cut]: traits for cut, traits in findings.traits.items()},
        [[moved[cut] for cut in twins] for twins in findings.twins],
    )
