"""Says in words what will be trained, and what will not."""

from collections import Counter

from .items import list_some
from .media.cuts import Cutter


def bucket_name(bucket: tuple[int, int, int]) -> str:
    width, height, frames = bucket
    return f"{width}x{height}" + (f", {frames} frames" if frames > 1 else "")


def summary(cutter: Cutter, most: int) -> str:
    """With at most this many lines in each list."""
    cuts, items = cutter.cuts, list(dict.fromkeys(cut.item for cut in cutter.cuts))
    buckets = Counter(cut.bucket for cut in cuts)
    groups = Counter(
        (c.item.name.rpartition("/")[0] or "Pictures", c.item.options.role, c.item.options.repeats) for c in cuts
    )
    sections = {
        "Repeats": [f"{folder}: {count} x {repeats}, {role}" for (folder, role, repeats), count in groups.items()],
        "Buckets": [f"{bucket_name(bucket)}: {count}" for bucket, count in buckets.most_common()],
        "Skipped": [f"{skip.name}: {skip.reason}" for skip in dict.fromkeys(cutter.skipped)],
        "No caption": [
            f"{item.name}: "
            + ("the class words stand in" if item.options.class_words else "none was found, or it is empty")
            for item in items
            if not item.caption.strip()
        ],
        "Notes": list(dict.fromkeys(cutter.notes)),
    }
    epoch = sum(cut.item.options.repeats for cut in cuts if cut.item.options.role == "train")
    masked, controlled = sum(bool(item.mask) for item in items), sum(bool(item.controls) for item in items)
    head = f"{len(cuts)} samples, {epoch} in an epoch. {masked} with a mask file, {controlled} with control pictures."
    return "\n\n".join(
        [head, *(f"{title} ({len(lines)})\n{list_some(lines, most)}" for title, lines in sections.items() if lines)]
    )
