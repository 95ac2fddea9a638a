"""The text report on a dataset. Its problems come first, then how it was read, then what will be trained on."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ..captions.songs import has_words
from ..items import Dataset, Skip, Use, abridge
from ..media.cuts import Bucket, Cut
from .account import account
from .problems import Overflow, find_problems
from .survey import Findings

_USES: tuple[Use, ...] = ("sample", "caption", "lyrics file", "soundtrack", "mask", "control", "table", "marks file")


def report(dataset: Dataset, findings: Findings, overflow: Overflow, max_lines: int) -> str:
    """The totals, then a section for each topic with at most `max_lines` entries."""
    plan = findings.plan
    uses = account(dataset, plan)
    unused = [use for use in uses.values() if isinstance(use, Skip)]
    problems = {
        "Warnings": [*dataset.warnings, *plan.warnings],
        "Skipped": [skip.message for skip in unused if not skip.expected],
        **find_problems(findings, overflow),
    }
    sections = {
        **problems,
        "How it was read": list(dict.fromkeys((*dataset.notes, *plan.notes))),
        "Repeats": _repeats(plan.cuts),
        "Buckets": _buckets(plan.cuts),
        "Other files, not used": [skip.message for skip in unused if skip.expected],
    }
    paragraphs = [_totals(findings, uses, problems)]
    for title, lines in sections.items():
        if lines:
            paragraphs.append(f"{title} ({len(lines)})\n{abridge(lines, max_lines)}")
    return "\n\n".join(paragraphs)


def bucket_name(bucket: Bucket) -> str:
    width, height, frames = bucket
    if not width:  # audio, whose length is in nanoseconds
        return f"{frames / 1e9:.1f} seconds"
    if frames > 1:
        return f"{width}x{height}, {frames} frames"
    return f"{width}x{height}"


def _totals(findings: Findings, uses: Mapping[str, Use | Skip], problems: Mapping[str, Sequence[str]]) -> str:
    cuts = findings.plan.cuts
    kinds = [f"{title.lower()} {len(lines)}" for title, lines in problems.items() if lines]
    verdict = f"Problems: {', '.join(kinds)}." if kinds else "No problems."
    epoch = sum(cut.item.options.repeats for cut in cuts if cut.item.options.role == "train")
    counts = Counter(None if isinstance(use, Skip) else use for use in uses.values())
    files = [f"{counts['sample']} trained on or scored"]
    files += [_counted(counts[use], use) for use in _USES[1:] if counts[use]]
    if counts[None]:
        files.append(f"{counts[None]} not used")
    samples = f"{_counted(len(cuts), 'sample')}, {epoch} in an epoch.{_sound_totals(findings)}"
    return f"{verdict}\n{samples}\nFiles: {', '.join(files)}."


def _sound_totals(findings: Findings) -> str:
    """A sentence with a space before it, or nothing if no sound was decoded."""
    heard = [cut for cut in findings.plan.cuts if cut.has_sound]
    if not heard:
        return ""
    if heard[0].excerpt:
        minutes, seconds = divmod(round(sum(cut.span[1] for cut in heard)), 60)
        sung = sum(has_words(cut.item.song.lyrics) for cut in heard)
        return f" Audio: {minutes} min {seconds} s. With lyrics: {sung} of {len(heard)}."
    clips = sum(cut.frames > 1 for cut in findings.plan.cuts)
    return f" Clips with sound: {sum(not findings.traits[cut].sound_fault for cut in heard)} of {clips}."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _repeats(cuts: Sequence[Cut]) -> list[str]:
    counts: Counter[tuple[str, str, int]] = Counter()
    for cut in cuts:
        folder = cut.item.folder_name or "Pictures"
        options = cut.item.options
        counts[folder, options.role, options.repeats] += 1
    return [f"{folder}: {count} x {repeats}, {role}" for (folder, role, repeats), count in counts.items()]


def _buckets(cuts: Sequence[Cut]) -> list[str]:
    counts = Counter(bucket_name(cut.bucket) for cut in cuts)
    return [f"{name}: {count}" for name, count in counts.most_common()]
