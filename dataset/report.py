"""The text report on a dataset: what will be trained on, and what will not."""

from collections import Counter
from collections.abc import Sequence

from .items import Item, abridge
from .media.cuts import Bucket, Cut
from .media.plan import Plan


def summary(plan: Plan, max_lines: int) -> str:
    """A line of totals, then a section for each topic with at most `max_lines` entries."""
    items = list(dict.fromkeys(cut.item for cut in plan.cuts))
    sections = {
        "Repeats": _repeats(plan.cuts),
        "Buckets": _buckets(plan.cuts),
        "Skipped": [skip.message for skip in dict.fromkeys(plan.skipped)],
        "No caption": _missing_captions(items),
        "Notes": list(dict.fromkeys(plan.notes)),
    }
    paragraphs = [_totals(plan.cuts, items)]
    for title, lines in sections.items():
        if lines:
            paragraphs.append(f"{title} ({len(lines)})\n{abridge(lines, max_lines)}")
    return "\n\n".join(paragraphs)


def bucket_name(bucket: Bucket) -> str:
    width, height, frames = bucket
    if frames > 1:
        return f"{width}x{height}, {frames} frames"
    return f"{width}x{height}"


def _totals(cuts: Sequence[Cut], items: Sequence[Item]) -> str:
    epoch = sum(cut.item.options.repeats for cut in cuts if cut.item.options.role == "train")
    masked = sum(1 for item in items if item.mask)
    controlled = sum(1 for item in items if item.controls)
    return f"{len(cuts)} samples, {epoch} in an epoch. {masked} with a mask file, {controlled} with control pictures."


def _repeats(cuts: Sequence[Cut]) -> list[str]:
    counts: Counter[tuple[str, str, int]] = Counter()
    for cut in cuts:
        folder = cut.item.folder_name or "Pictures"
        options = cut.item.options
        counts[folder, options.role, options.repeats] += 1
    return [f"{folder}: {count} x {repeats}, {role}" for (folder, role, repeats), count in counts.items()]


def _buckets(cuts: Sequence[Cut]) -> list[str]:
    counts = Counter(cut.bucket for cut in cuts)
    return [f"{bucket_name(bucket)}: {count}" for bucket, count in counts.most_common()]


def _missing_captions(items: Sequence[Item]) -> list[str]:
    lines = []
    for item in items:
        if not item.caption.strip():
            remark = "the class words stand in" if item.options.class_words else "none was found, or it is empty"
            lines.append(f"{item.name}: {remark}")
    return lines
