"""Scores the user's own samples, and stores them in the runs that they came from."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ...dataset.items import first_names
from ...sampling.media import small_webp
from ...sampling.scoring.measures import Match, Measures, measure
from ...sampling.scoring.reference import Reference
from ..choosing import MODEL_ALONE, checkpoint_label
from ..folder import RunFolder
from .given import GivenSample
from .sheets import Row, Sample, Sheet, store_picture, with_match, write_sheet
from .verdict import Verdict, judge

type _Checkpoint = tuple[RunFolder, int]


@dataclass(frozen=True)
class Outcome:
    winner: str  # its label
    verdicts: dict[RunFolder, Verdict]


def score_samples(
    given: Sequence[GivenSample],
    reference: Reference | None,
    lower_is_better: bool,
    progress: Callable[[int, int], None],
) -> Outcome:
    """Each run's earlier scores of samples are replaced."""
    groups: defaultdict[_Checkpoint, list[GivenSample]] = defaultdict(list)
    for sample in sorted(given, key=lambda sample: sample.step):
        groups[sample.folder, sample.step].append(sample)

    measured: dict[_Checkpoint, Measures] = {}
    if reference:
        for checkpoint, samples in groups.items():
            measured[checkpoint] = measure(reference, [sample.frames for sample in samples])
            progress(len(measured), len(groups))

    notes = [*_notes(groups, lower_is_better), *(reference.notes if reference else ())]
    verdicts: dict[RunFolder, Verdict] = {}
    for folder in dict.fromkeys(folder for folder, _ in groups):
        if not folder.holds_a_run():
            raise ValueError(f"The run {folder.name} was deleted while its samples were being scored.")
        rows = [_row(samples, measured.get(key)) for key, samples in groups.items() if key[0] == folder]
        own_likeness = reference.own_likeness if reference else None
        sheet = Sheet("samples", rows, own_likeness=own_likeness, lower_is_better=lower_is_better, notes=notes)
        write_sheet(folder, sheet)
        verdicts[folder] = judge(sheet, folder.checkpoints())
    return Outcome(_winner(verdicts, groups), verdicts)


def check_one_can_win(given: Sequence[GivenSample], has_scores: bool) -> None:
    trained = [sample for sample in given if sample.step != MODEL_ALONE]
    if not trained:
        raise ValueError("`labels` has only the model alone. Choose checkpoints too in Load Run Checkpoint.")
    if has_scores and all(sample.score is None for sample in trained):
        raise ValueError("`scores` has no finite number for any checkpoint. Look at the node that gives them.")


def _row(given: Sequence[GivenSample], measures: Measures | None) -> Row:
    matches: Sequence[Match | None] = measures.matches if measures else [None] * len(given)
    samples = []
    for number, (one, match) in enumerate(zip(given, matches, strict=True), 1):
        frame = one.frames[match.frame if match else len(one.frames) // 2]
        sample = Sample(store_picture(one.folder, "sample", small_webp(frame), f"Sample {number}"), one.score)
        samples.append(with_match(one.folder, sample, match) if match else sample)
    return Row(given[0].step, samples, measures.variety if measures else None)


def _winner(verdicts: Mapping[RunFolder, Verdict], groups: Mapping[_Checkpoint, Sequence[GivenSample]]) -> str:
    """The best of the runs' winners. If there are scores, a run that has none is out."""
    has_scores = any(sample.score is not None for samples in groups.values() for sample in samples)
    ranks = {
        checkpoint_label(folder, standing.step): standing.rank()
        for folder, verdict in verdicts.items()
        for standing in verdict.standings
        if standing.step == verdict.winner and (standing.score is not None) == has_scores
    }
    if not ranks:
        raise ValueError("The checkpoints were deleted while their samples were being scored.")
    return max(ranks, key=ranks.__getitem__)


def _notes(groups: Mapping[_Checkpoint, Sequence[GivenSample]], lower_is_better: bool) -> list[str]:
    unscored = [
        f"sample {number} of {checkpoint_label(*checkpoint)}"
        for checkpoint, samples in groups.items()
        for number, sample in enumerate(samples, 1)
        if sample.score is None
    ]
    has_scores = len(unscored) < sum(map(len, groups.values()))
    notes = []
    if has_scores and unscored:
        notes.append(f"Means leave out the scores that are not finite: {first_names(unscored, 4)}.")
    if lower_is_better and not has_scores:
        notes.append("`lower_is_better` is not used, since it is for `scores`.")
    if len(set(map(len, groups.values()))) > 1:
        notes.append("The checkpoints have different numbers of samples. Give each the same prompts and seeds.")
    return notes
