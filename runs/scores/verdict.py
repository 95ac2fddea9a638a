"""What stored scores say: which checkpoints copy or have lost variety, and which one wins."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, Self

from .sheets import Kind, Picture, Row, Sheet

type Flag = Literal["copying", "alike"]

COPY = 0.5  # the nearness from which a sample is a copy: half as far from a training picture as those are apart
_COPYING_SHARE = 0.25  # of a checkpoint's samples
_ALIKE_SHARE = 0.5  # of the highest variety up to that step
_FLAGGED: dict[Flag, str] = {
    "copying": "Samples copy training pictures",
    "alike": "Samples have lost over half of their variety",
}


@dataclass(frozen=True)
class ShownSample:
    """`ScoredSample` in web/views/types.ts."""

    picture: Picture
    nearest: Picture | None
    score: float | None
    likeness: float | None
    nearness: float | None
    is_copy: bool


@dataclass(frozen=True)
class Standing:
    """`Standing` in web/views/types.ts: one step's means."""

    step: int
    score: float | None
    likeness: float | None
    nearness: float | None  # the highest
    variety: float | None
    flags: list[Flag]
    merit: float | None  # what steps are ranked by. Higher is better.
    samples: list[ShownSample]

    def rank(self) -> tuple[bool, bool, float]:
        assert self.merit is not None
        return "copying" not in self.flags, "alike" not in self.flags, self.merit


@dataclass(frozen=True)
class Verdict:
    """`Verdict` in web/views/types.ts."""

    kind: Kind
    standings: list[Standing]
    winner: int | None
    findings: list[str]  # sentences that name no file
    notes: list[str]

    def private(self) -> Self:
        """Only the figures. A sample may be a copy of a training picture, so samples go too."""
        return replace(self, standings=[replace(standing, samples=[]) for standing in self.standings], notes=[])

    def files(self) -> set[str]:
        samples = (sample for standing in self.standings for sample in standing.samples)
        return {picture.file for sample in samples for picture in (sample.picture, sample.nearest) if picture}


def judge(sheet: Sheet, kept: Container[int]) -> Verdict:
    """Only a step whose checkpoint is `kept` can win."""
    standings = [_standing(sheet, row) for row in sheet.rows]
    candidates = [standing for standing in standings if standing.step in kept and standing.merit is not None]
    winner = max(candidates, key=Standing.rank, default=None)
    findings = _findings(sheet, standings, winner)
    return Verdict(sheet.kind, standings, winner.step if winner else None, findings, sheet.notes)


def _standing(sheet: Sheet, row: Row) -> Standing:
    samples = [
        ShownSample(one.picture, one.nearest, one.score, one.likeness, one.nearness, (one.nearness or 0) >= COPY)
        for one in row.samples
    ]
    flags: list[Flag] = []
    if fmean(sample.is_copy for sample in samples) >= _COPYING_SHARE:
        flags.append("copying")
    most_variety = max(other.variety or 0 for other in sheet.rows if other.step <= row.step)
    if row.variety is not None and row.variety < _ALIKE_SHARE * most_variety:
        flags.append("alike")

    score = _mean(sample.score for sample in samples)
    likeness = _mean(sample.likeness for sample in samples)
    nearness = max((sample.nearness for sample in samples if sample.nearness is not None), default=None)
    has_scores = any(sample.score is not None for other in sheet.rows for sample in other.samples)
    signed_score = -score if score is not None and sheet.lower_is_better else score
    merit = signed_score if has_scores else likeness
    return Standing(row.step, score, likeness, nearness, row.variety, flags, merit, samples)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _findings(sheet: Sheet, standings: Sequence[Standing], winner: Standing | None) -> list[str]:
    findings = []
    if winner:
        findings.append(_about_the_winner(winner, standings))
        alone = next((standing.merit for standing in standings if standing.step == 0), None)
        if alone is not None and winner.merit is not None and alone >= winner.merit:
            findings.append("It does no better than the model before training.")
    for flag, sentence in _FLAGGED.items():
        steps = [standing.step for standing in standings if flag in standing.flags]
        if steps:
            findings.append(f"{sentence}, first at step {steps[0]:,}.")
    if sheet.own_likeness is not None:
        findings.append(f"The training pictures' likeness to each other is {sheet.own_likeness:.2f}.")
    return findings


def _about_the_winner(winner: Standing, standings: Sequence[Standing]) -> str:
    assert winner.merit is not None
    best = "the highest likeness" if winner.score is None else "the best score"
    if "copying" in winner.flags:
        return f"Step {winner.step:,} has {best}, but every checkpoint copies. Train fewer steps, or on more pictures."
    is_outdone = any(other.merit > winner.merit for other in standings if other.step and other.merit is not None)
    among = " of the usable checkpoints" if is_outdone else ""
    return f"Step {winner.step:,} has {best}{among}."
